"""Collects the outputs of a distributed evaluation, with no collective.

with muster.open("val", metrics={"auc": "auroc(score, label)"}) as out:
    for batch in out.iterate(loader):
        out.push(score=model(batch["x"]), label=batch["y"])
print(out.result()["auc"])
"""

import importlib

# A process has one libssl.so.3: the first that is loaded. Any release serves libworker, while
# Python's modules may need their own, newer one. So theirs is loaded before the extension.
import ssl as _ssl  # noqa: F401
from types import ModuleType

from muster import metrics
from muster._api.dataset import Dataset
from muster._api.opening import open
from muster._api.serving import serve
from muster._base.errors import (
    Conflict,
    Denied,
    Disconnected,
    Error,
    Incomplete,
    Invalid,
    MetricError,
    Mismatch,
    MusterWarning,
    NotFound,
    Superseded,
    Timeout,
    Unsupported,
)
from muster._convert.values import Json
from muster._native import VERSION as __version__
from muster._results.result import Metric, Result
from muster._results.table import DictColumn, Table

__all__ = [
    "Conflict",
    "Dataset",
    "Denied",
    "DictColumn",
    "Disconnected",
    "Error",
    "Incomplete",
    "Invalid",
    "Json",
    "Metric",
    "MetricError",
    "Mismatch",
    "MusterWarning",
    "NotFound",
    "Result",
    "Superseded",
    "Table",
    "Timeout",
    "Unsupported",
    "__version__",
    "metrics",
    "open",
    "serve",
]


def __getattr__(name: str) -> ModuleType:
    """Imports and returns a submodule such as `muster.lightning` on first use.

    They are not imported earlier, since they import their frameworks.
    """
    if name in ("adapter", "huggingface", "lightning", "torchmetrics"):
        return importlib.import_module(f"muster.{name}")
    raise AttributeError(f"module 'muster' has no attribute {name!r}")
