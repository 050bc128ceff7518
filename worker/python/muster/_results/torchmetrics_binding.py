"""Makes torchmetrics' metrics and collections into functions of the table."""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torchmetrics

from muster._base.errors import Invalid, NotFound, describe_unknown_name
from muster._base.optional import refuse_if_old
from muster._results.batch_totals import batch_total_error
from muster._results.metric_table import is_repeated
from muster._results.table import Table

AnyMetric = torchmetrics.Metric | torchmetrics.MetricCollection

# The parameters of `update` whose values are each row's own, even if a push gave one for all.
_ROW_PARAMETERS = ("preds", "target", "indexes")


def bind(
    metric: AnyMetric, columns: Mapping[str, str] | None = None, /, **named: str
) -> "BoundMetric":
    """A metric or collection as a function of the table. The original is left as it is.

    Each parameter of its `update` takes the column named here, or else the one of its own name.
    """
    # Not at the import, since Lightning imports torchmetrics for programs that never use it.
    refuse_if_old("torchmetrics", "muster.torchmetrics")
    if not isinstance(metric, AnyMetric):
        raise Invalid(f"bind takes an instance of a torchmetrics metric, not {metric!r}")
    return BoundMetric(_unsynced_copy(metric), {**(columns or {}), **named})


class BoundMetric:
    """A function of the table, which updates a new copy of a metric with all the rows."""

    def __init__(self, metric: AnyMetric, columns: dict[str, str]) -> None:
        """Wraps a torchmetrics metric as a function of the table.

        `columns` maps parameters of the metric's `update` to column names. Raises Invalid for a
        parameter that `update` does not have.
        """
        self.__name__ = type(metric).__name__
        self.metric, self.columns = metric, columns
        self._parameters = {parameter.name: parameter for parameter in _update_parameters(metric)}
        for name in columns:
            if self._parameters and name not in self._parameters:
                raise Invalid(
                    describe_unknown_name(f"{self.__name__} parameter", name, self._parameters)
                )

    def __call__(self, table: Table) -> Any:
        """Computes the metric on a new copy, from all the table's rows. NaN if there are none."""
        if not len(table):
            return math.nan
        metric = copy.deepcopy(self.metric)
        columns = self._columns_by_parameter(table)
        arguments = {name: _read_argument(table, name, column) for name, column in columns.items()}
        for name, column in columns.items():
            if is_repeated(table, column) and _adds_up(metric, name, arguments[name]):
                raise batch_total_error(column)
        with torch.no_grad():
            for batch in _update_calls(arguments, len(table)):
                metric.update(**batch)
            return metric.compute()

    def _columns_by_parameter(self, table: Table) -> dict[str, str]:
        """Maps each parameter of `update` to its bound column, or else to the one of its name.

        Raises NotFound if a required parameter has none.
        """
        columns = {name: name for name in self._parameters if name in table} | self.columns
        for name, parameter in self._parameters.items():
            if name not in columns and parameter.default is parameter.empty:
                raise NotFound(
                    f"{self.__name__} needs {name!r}, but the columns are {table.keys()}; push one "
                    f"of that name, or give muster.torchmetrics.bind(metric, {name}=COLUMN)"
                )
        return columns


def _unsynced_copy(metric: AnyMetric) -> AnyMetric:
    """Returns a reset copy of a metric, on the CPU, which does not sync with other ranks."""
    groups: dict[int, Any] = {
        id(getattr(part, "process_group", None)): None for part in metric.modules()
    }
    unsynced = copy.deepcopy(metric, groups)  # a process group cannot be copied, so it becomes None
    unsynced.reset()
    for part in unsynced.modules():
        if isinstance(part, torchmetrics.Metric):
            part.sync_on_compute = part._to_sync = part.dist_sync_on_step = False
    return unsynced.cpu()


def _update_parameters(module: torch.nn.Module) -> Iterator[inspect.Parameter]:
    """The parameters of a metric's `update`; for a collection or wrapper, its members'."""
    own = (
        inspect.signature(module.update).parameters.values()
        if isinstance(module, torchmetrics.Metric)
        else ()
    )
    named = [p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield from named
    for child in () if named else module.children():
        yield from _update_parameters(child)


def _adds_up(metric: AnyMetric, parameter: str, values: Any) -> bool:
    """Whether a metric's value depends on how often each of a parameter's values is counted.

    That is so for the values of a sum, and for weights that are not all the same.
    """
    if parameter == "weight":
        return not torch.is_tensor(values) or len(values.unique()) > 1
    sums = (isinstance(part, torchmetrics.SumMetric) for part in metric.modules())
    return parameter == "value" and any(sums)


def _read_argument(table: Table, parameter: str, column: str) -> Any:
    """Fetches a column to pass as `parameter` of a torchmetrics metric's `update`.

    Returns tensors, dicts of tensors, or strings.
    """
    try:
        values = Table.torch(table, column) if parameter in _ROW_PARAMETERS else table.torch(column)
    except Invalid:  # text
        return table[column]
    if parameter == "weight" and torch.is_tensor(values):
        return values.as_subclass(torch.Tensor)  # a mean may add up weights that are all the same
    if not isinstance(values, list) or not isinstance(values[0], dict):
        return values
    # A key that only some rows have is None in the rest, and metrics look for it with `in`.
    return [{key: item for key, item in row.items() if item is not None} for row in values]


def _update_calls(arguments: dict[str, Any], rows: int) -> Iterator[dict[str, Any]]:
    """Yields the keywords of each `update`: all rows at once or, if any are ragged, one by one."""
    ragged = [n for n, v in arguments.items() if isinstance(v, list) and torch.is_tensor(v[0])]
    if not ragged:
        yield arguments
        return
    for row in range(rows):
        yield {n: v[row][None] if n in ragged else v[row : row + 1] for n, v in arguments.items()}


def bind_all(metrics: Any) -> Any:
    """Returns a `metrics` argument with each torchmetrics object made a function of the table.

    A lone MetricCollection becomes a dict of its members.
    """
    if isinstance(metrics, AnyMetric):
        metrics = bind(metrics)
    if isinstance(metrics, BoundMetric) and isinstance(
        metrics.metric, torchmetrics.MetricCollection
    ):
        return {name: _bind_member(metrics, member) for name, member in metrics.metric.items()}
    if isinstance(metrics, Mapping):
        return {name: bind(m) if isinstance(m, AnyMetric) else m for name, m in metrics.items()}
    if isinstance(metrics, list | tuple):
        return [bind(m) if isinstance(m, AnyMetric) else m for m in metrics]
    return metrics


def _bind_member(collection: BoundMetric, member: torchmetrics.Metric) -> BoundMetric:
    """Makes one metric of a MetricCollection into a function of the table.

    It gets those of the collection's columns that its own `update` has parameters for.
    """
    wanted = {parameter.name for parameter in _update_parameters(member)}
    return bind(member, {n: column for n, column in collection.columns.items() if n in wanted})
