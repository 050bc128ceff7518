"""Makes torchmetrics' metrics and collections into functions of the table."""

import copy
import inspect
import math
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torchmetrics
from torchmetrics import wrappers
from torchmetrics.metric import CompositionalMetric

from muster._base.errors import Invalid, describe_unknown_name
from muster._base.optional import refuse_if_old
from muster._results.batch_totals import batch_total_error
from muster._results.table import Table
from muster._results.torchmetrics_batches import HALF_TYPES, Updates, update_parameters
from muster._results.torchmetrics_guesses import Guesses

AnyMetric = torchmetrics.Metric | torchmetrics.MetricCollection
_Bindable = AnyMetric | wrappers.MetricTracker  # so that a tracker is refused with its cure

# By the parameters of one call of `update`: a column's name, or a constant of any other type.
Arguments = dict[str, Any]

_HISTORY = (
    "keeps the values of earlier passes, but each dataset gets a new copy of its metrics; give the "
    "metric inside it, and keep the values that the results give"
)
_WHY_NOT_OF_ROWS = {
    wrappers.MetricTracker: _HISTORY,
    wrappers.MinMaxMetric: _HISTORY,
    wrappers.Running: "covers only the last few batches, which depend on the count of ranks; give "
    "the metric inside it, such as MeanMetric for RunningMean, which covers all the rows",
}


def bind(metric: AnyMetric, /, *calls: Mapping[str, Any] | None, **named: Any) -> "BoundMetric":
    """A metric or collection as a function of the table. The original is left as it is.

    Each parameter of its `update` takes the column named here, or else the one of its own name. A
    value that is not text is a constant. With several mappings, the metric is updated with each.
    """
    # Not at the import, since Lightning imports torchmetrics for programs that never use it.
    refuse_if_old("torchmetrics", "muster.torchmetrics")
    if not isinstance(metric, _Bindable):
        raise Invalid(f"bind takes an instance of a torchmetrics metric, not {metric!r}")
    for part in metric.modules():
        for kind, why in _WHY_NOT_OF_ROWS.items():
            if isinstance(part, kind):
                raise Invalid(f"torchmetrics' {type(part).__name__} {why}")
    if not all(isinstance(call, Mapping | None) for call in calls):
        raise Invalid(f"bind takes columns by parameter, as in preds='score', not {calls!r}")
    return BoundMetric(_unsynced_copy(metric), [{**(c or {}), **named} for c in calls or [None]])


class _Member(NamedTuple):
    """A metric that is updated by itself, such as one of a collection's, and with what."""

    metric: torchmetrics.Metric
    arguments: Arguments


class BoundMetric:
    """A function of the table, which updates a new copy of a metric with all the rows."""

    def __init__(self, metric: AnyMetric, calls: list[Arguments]) -> None:
        """Raises Invalid if any of `calls` names a parameter that the metric's `update` lacks."""
        self.__name__ = type(metric).__name__
        self.metric, self.calls = metric, calls
        known = update_parameters(metric)
        for name in (name for call in calls for name in call):
            if name not in known and not _takes_any_keyword(metric):
                raise Invalid(describe_unknown_name(f"{self.__name__} parameter", name, known))

    def __call__(self, table: Table) -> Any:
        """Computes the metric on a new copy, from all the table's rows. NaN if there are none."""
        if not len(table):
            return math.nan
        self.check_columns(table.keys())
        value = self._compute(table, by_row=False)
        # A number that was pushed for a batch is either a setting or the batch's total. Only a
        # setting gives the same value however the rows are batched.
        for member in self._members(self.metric, table):
            if column := Updates(table, *member).number_for_batch:
                try:
                    torch.testing.assert_close(
                        self._compute(table, by_row=True), value, rtol=1e-4, atol=0, equal_nan=True
                    )
                except AssertionError:
                    raise batch_total_error(column) from None
                break
        return value

    def check_columns(self, columns: list[str]) -> None:
        """Raises Invalid if a parameter that is required, or was bound, has none of the columns."""
        for call in self.calls:
            for name, parameter in update_parameters(self.metric).items():
                if name not in call and parameter.default is not parameter.empty:
                    continue
                path = call.get(name, name)
                if isinstance(path, str) and not any(
                    f"{path}.".startswith(f"{column}.") for column in columns
                ):
                    raise Invalid(
                        f"{self.__name__} needs {path!r}, but the columns are {columns}; push one "
                        f"of that name, or give muster.torchmetrics.bind(metric, {name}=COLUMN)"
                    )

    def _members(self, metric: AnyMetric, columns: Container[str]) -> Iterator[_Member]:
        """Yields each update to make of `metric`, which is this one or a copy, or of its parts."""
        named = {name: name for name in update_parameters(metric) if name in columns}
        for call in self.calls:
            # A composition may hold one metric twice, as p * r / (p + r) does.
            yield from {id(m.metric): m for m in _find_members(metric, named | call)}.values()

    def _compute(self, table: Table, by_row: bool) -> Any:
        """Updates a new copy of the metric, in batches or row by row, and returns its value.

        It begins again if the metric has guessed otherwise of some batch than of all the rows.
        """
        guesses = Guesses()
        while True:
            metric = copy.deepcopy(self.metric)
            guesses.watch(metric)
            # Some metrics draw samples, and must give the same value in any job.
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                for member in self._members(metric, table):
                    Updates(table, *member).run(by_row)
                if guesses.settle():
                    return metric.compute()


def _find_members(metric: Any, arguments: Arguments) -> Iterator[_Member]:
    """Yields the metrics of a collection, composition or set of tasks, or else the metric itself.

    Each has those of the arguments that it takes, since each may need its rows in another form.
    """
    if isinstance(metric, wrappers.MultitaskWrapper):
        metric._update_count = 1  # or `compute` would warn that it has had no update
        for task, inner in metric.task_metrics.items():
            columns = (f"{arguments[name]}.{task}" for name in update_parameters(metric))
            yield from _find_members(
                inner, dict(zip(update_parameters(inner), columns, strict=False))
            )
    elif isinstance(metric, torchmetrics.MetricCollection | CompositionalMetric):
        for inner in metric.children():
            yield from _find_members(inner, arguments)
    else:
        yield _Member(metric, _taken_by(metric, arguments))


def _takes_any_keyword(metric: torch.nn.Module) -> bool:
    """Whether a metric, or one inside it, has an `update` with **kwargs that it reads itself."""
    if inner := [part for part in metric.children() if isinstance(part, AnyMetric)]:
        return any(map(_takes_any_keyword, inner))
    is_own = (
        isinstance(metric, torchmetrics.Metric)
        and "torchmetrics." not in type(metric).update.__module__
    )
    parameters = inspect.signature(metric.update).parameters.values() if is_own else ()  # type: ignore[arg-type]
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _taken_by(metric: AnyMetric, arguments: Arguments) -> Arguments:
    """Those of the arguments that the metric's `update` takes."""
    wanted = arguments if _takes_any_keyword(metric) else update_parameters(metric)
    return {name: value for name, value in arguments.items() if name in wanted}


def _unsynced_copy(metric: Any) -> AnyMetric:
    """Returns a reset copy of a metric, on the CPU, which does not sync with other ranks.

    Its members share no state, and its networks have no weights of half precision.
    """
    groups: dict[int, Any] = {
        id(getattr(part, "process_group", None)): None for part in metric.modules()
    }
    # A process group cannot be copied, so it becomes None.
    unsynced: AnyMetric = copy.deepcopy(metric, groups)
    for part in unsynced.modules():
        if isinstance(part, torchmetrics.MetricCollection):
            # It would merge for good the members whose states are equal after one batch.
            part._enable_compute_groups = part._groups_checked = False
            part._groups = {}
        elif isinstance(part, torchmetrics.Metric):
            part.sync_on_compute = part._to_sync = part.dist_sync_on_step = False
        if isinstance(part, wrappers.BootStrapper):
            part.sampling_strategy = "poisson"  # the other resamples only within each batch
    unsynced.reset()
    for weights in (*unsynced.cpu().parameters(), *unsynced.buffers()):
        if weights.dtype in HALF_TYPES:
            weights.data = weights.data.float()
    return unsynced


def bind_all(metrics: Any) -> Any:
    """Returns a `metrics` argument with each torchmetrics object made a function of the table.

    A lone MetricCollection becomes a dict of its members.
    """
    if isinstance(metrics, Mapping):
        return {name: _bind_if_needed(metric) for name, metric in metrics.items()}
    if isinstance(metrics, list | tuple):
        return list(map(_bind_if_needed, metrics))
    lone = _bind_if_needed(metrics)
    if isinstance(lone, BoundMetric) and isinstance(lone.metric, torchmetrics.MetricCollection):
        return {
            name: BoundMetric(member, [_taken_by(member, call) for call in lone.calls])
            for name, member in lone.metric.items()
        }
    return lone


def _bind_if_needed(metric: Any) -> Any:
    """Makes a torchmetrics object a function of the table, and returns any other as it is."""
    return bind(metric) if isinstance(metric, _Bindable) else metric  # type: ignore[arg-type]
