"""torchmetrics' metrics and collections, run once over the assembled rows.

muster.open("val", {"auc": BinaryAUROC()})  # takes the columns "preds" and "target"
muster.open("val", {"auc": bind(BinaryAUROC(), preds="score", target="label")})
"""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

from muster._base.errors import Invalid, NotFound, not_found, require
from muster._results.table import Table

__all__ = ["bind"]

_torchmetrics = require("torchmetrics", "muster.torchmetrics")
_torch = require("torch", "muster.torchmetrics")
_KINDS = _torchmetrics.Metric, _torchmetrics.MetricCollection


def bind(metric: Any, columns: Mapping[str, str] | None = None, /, **named: str) -> "_Bound":
    """A metric or collection as a function of the table. The original is left as it is.

    Each parameter of its `update` takes the column named here, or else the one of its own name.
    """
    if not isinstance(metric, _KINDS):
        raise Invalid(f"bind takes an instance of a torchmetrics metric, not {metric!r}")
    return _Bound(_solitary_copy(metric), {**(columns or {}), **named})


class _Bound:
    def __init__(self, metric: Any, columns: dict[str, str]) -> None:
        self.__name__ = type(metric).__name__
        self.metric, self.columns = metric, columns
        self._parameters = {parameter.name: parameter for parameter in _parameters(metric)}
        for name in columns:
            if self._parameters and name not in self._parameters:
                raise Invalid(str(not_found(f"{self.__name__} parameter", name, self._parameters)))

    def __call__(self, table: Table) -> Any:
        if not len(table):
            return math.nan
        metric = copy.deepcopy(self.metric)
        arguments = {name: _argument(table, column) for name, column in self._match(table).items()}
        with _torch.no_grad():
            for batch in _batches(arguments, len(table)):
                metric.update(**batch)
            return metric.compute()

    def _match(self, table: Table) -> dict[str, str]:
        columns = {name: name for name in self._parameters if name in table} | self.columns
        for name, parameter in self._parameters.items():
            if name not in columns and parameter.default is parameter.empty:
                raise NotFound(
                    f"{self.__name__} needs {name!r}, but the columns are {table.keys()}; push one "
                    f"of that name, or give muster.torchmetrics.bind(metric, {name}=COLUMN)"
                )
        return columns


def _solitary_copy(metric: Any) -> Any:
    """An empty copy on the CPU, which talks to no other rank."""
    groups = {id(getattr(part, "process_group", None)): None for part in metric.modules()}
    alone = copy.deepcopy(metric, groups)  # a process group cannot be copied, so it becomes None
    alone.reset()
    for part in alone.modules():
        if isinstance(part, _torchmetrics.Metric):
            part.sync_on_compute = part._to_sync = part.dist_sync_on_step = False
    return alone.cpu()


def _parameters(module: Any) -> Iterator[inspect.Parameter]:
    """Those of `update`. A collection or a wrapper names none, and passes on what it is given."""
    is_metric = isinstance(module, _torchmetrics.Metric)
    own = inspect.signature(module.update).parameters.values() if is_metric else ()
    named = [p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield from named
    for child in () if named else module.children():
        yield from _parameters(child)


def _argument(table: Table, column: str) -> Any:
    try:
        values = table.torch(column)
    except Invalid:  # text
        return table[column]
    if not isinstance(values, list) or not isinstance(values[0], dict):
        return values
    # A key that only some rows have is None in the rest, and metrics look for it with `in`.
    return [{key: item for key, item in row.items() if item is not None} for row in values]


def _batches(arguments: dict[str, Any], rows: int) -> Iterator[dict[str, Any]]:
    """All the rows at once or, if a column's shapes vary and make no tensor, one at a time."""
    ragged = [n for n, v in arguments.items() if isinstance(v, list) and _torch.is_tensor(v[0])]
    if not ragged:
        yield arguments
        return
    for row in range(rows):
        yield {n: v[row][None] if n in ragged else v[row : row + 1] for n, v in arguments.items()}


def _bind_all(metrics: Any) -> Any:
    """Binds those among `muster.open`'s metrics. An unnamed collection stands for its members."""
    if isinstance(metrics, _KINDS):
        metrics = bind(metrics)
    if isinstance(metrics, _Bound) and isinstance(metrics.metric, _torchmetrics.MetricCollection):
        return {name: _member(metrics, member) for name, member in metrics.metric.items()}
    if isinstance(metrics, Mapping):
        return {name: bind(m) if isinstance(m, _KINDS) else m for name, m in metrics.items()}
    if isinstance(metrics, list | tuple):
        return [bind(m) if isinstance(m, _KINDS) else m for m in metrics]
    return metrics


def _member(collection: _Bound, member: Any) -> _Bound:
    wanted = {parameter.name for parameter in _parameters(member)}
    return bind(member, {n: column for n, column in collection.columns.items() if n in wanted})
