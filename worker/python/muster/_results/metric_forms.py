"""The forms that a metric may be given in: expressions, functions and torchmetrics."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from muster._base.arguments import check_name
from muster._base.errors import Invalid
from muster._results.promised import SAVE_METRIC
from muster._results.table import Table

Function = Callable[[Table], Any]
Metrics = Mapping[str, str | Function] | Sequence[str | Function] | str | Function


def split_metrics(metrics: Metrics | None) -> tuple[list[tuple[str, str]], dict[str, Function]]:
    """Returns the metrics as a list of (name, expression), and a dict of functions by name.

    Unnamed ones get default names. Raises Invalid for a bad metric, or a bad or repeated name.
    """
    metrics = bind_torchmetrics(metrics)
    if isinstance(metrics, Mapping):
        named = list(metrics.items())
    else:
        several = isinstance(metrics, Sequence) and not isinstance(metrics, str)
        listed: Any = metrics if several else [] if metrics is None else [metrics]
        named = [(_default_name(metric), metric) for metric in listed]
    for index, (name, metric) in enumerate(named):
        check_name(name, "metric")
        if name == SAVE_METRIC or name in dict(named[:index]):
            raise Invalid(f"the name {name!r} is taken; give the metrics as a dict of their names")
        if not callable(metric) and (not isinstance(metric, str) or "\0" in metric):
            raise Invalid(
                f"metric {name!r} must be text such as 'auroc(score, label)', or a function of the "
                f"table, not {metric!r}"
            )
    expressions = [(name, metric) for name, metric in named if isinstance(metric, str)]
    return expressions, {name: metric for name, metric in named if not isinstance(metric, str)}


def bind_torchmetrics(metrics: Any) -> Any:
    """Returns `metrics` with any torchmetrics objects replaced by functions of the table.

    It does not import that library unless the program has.
    """
    if not sys.modules.get("torchmetrics"):
        return metrics
    from muster._results.torchmetrics_binding import bind_all

    return bind_all(metrics)


def _default_name(metric: object) -> str:
    """A name for an unnamed metric: an expression's text before "(", or a callable's name."""
    if isinstance(metric, str):
        return metric.partition("(")[0].strip()
    return getattr(metric, "__name__", type(metric).__name__)
