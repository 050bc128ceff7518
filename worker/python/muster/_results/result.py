"""A dataset's metrics, and what is known of its rows."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muster import _native
from muster._base import deadlines as _waiting
from muster._base.errors import Invalid, MetricError, not_found, warn
from muster._convert import metric_json as _values
from muster._results.table import Table

Function = Callable[[Table], Any]
Metrics = Mapping[str, str | Function] | Sequence[str | Function] | str | Function

# Saving is promised as a metric is, so that a result waits for the file.
SAVE = "muster:save"
_PENDING = -10  # MUSTER_E_INCOMPLETE


def split_metrics(metrics: Metrics | None) -> tuple[list[tuple[str, str]], dict[str, Function]]:
    """The expressions and the functions, by name. Those given no name go by their own."""
    metrics = _with_torchmetrics_bound(metrics)
    if isinstance(metrics, Mapping):
        named = list(metrics.items())
    else:
        several = isinstance(metrics, Sequence) and not isinstance(metrics, str)
        listed: Any = metrics if several else [] if metrics is None else [metrics]
        named = [(_own_name(metric), metric) for metric in listed]
    for index, (name, metric) in enumerate(named):
        if not isinstance(name, str) or not name.isprintable():
            raise Invalid(f"a metric's name must be printable text, not {name!r}")
        if name == SAVE or name in dict(named[:index]):
            raise Invalid(f"the name {name!r} is taken; give the metrics as a dict of their names")
        if not callable(metric) and (not isinstance(metric, str) or "\0" in metric):
            raise Invalid(
                f"metric {name!r} must be text such as 'auroc(score, label)', or a function of the "
                f"table, not {metric!r}"
            )
    expressions = [(name, metric) for name, metric in named if isinstance(metric, str)]
    return expressions, {name: metric for name, metric in named if not isinstance(metric, str)}


def _with_torchmetrics_bound(metrics: Any) -> Any:
    if not sys.modules.get("torchmetrics"):
        return metrics
    from muster.torchmetrics import _bind_all

    return _bind_all(metrics)


def _own_name(metric: object) -> str:
    if isinstance(metric, str):
        return metric.partition("(")[0].strip()
    return getattr(metric, "__name__", type(metric).__name__)


@dataclass
class Metric:
    """All that is known of one metric."""

    name: str
    value: Any = math.nan  # a number or an array; for a curve, its parts
    parts: dict[str, Any] = field(default_factory=dict)  # other values, such as a threshold
    slices: dict[str, "Metric"] = field(default_factory=dict)  # for each value of `by=`
    note: str = ""  # why the value is NaN, or what was left out
    error: str | None = None  # why it failed
    rows_used: int | None = None  # not counted for a slice
    rows_ignored: int | None = None


def _metric_from(summary: "_native.MetricSummary") -> Metric:
    name = summary["name"]
    if summary["status"]:
        return Metric(name, error=summary["note"])
    whole = Metric(
        name,
        _values.loads(summary["json"]) if summary["json"] else summary["value"],
        note=summary["note"],
        rows_used=summary["rows_used"],
        rows_ignored=summary["rows_ignored"],
    )
    if summary["json"]:
        return whole
    for part, label, shape, doubles in summary["values"]:
        metric = whole if label is None else whole.slices.setdefault(label, Metric(name))
        array = np.frombuffer(bytearray(doubles)).reshape(shape)
        metric.parts[part] = array if shape else float(array)
    for metric in (whole, *whole.slices.values()):
        if metric.parts:
            metric.value = metric.parts.pop("", metric.parts)
    return whole


class Result(Mapping[str, Any]):
    """Maps each metric's name to its value. Every rank that asks gets the same bits."""

    def __init__(self, native: _native.Result, functions: Mapping[str, Function]) -> None:
        summary = native.summary()
        self.name = summary["name"]
        self.step = summary["step"]
        self.generation = summary["generation"]
        self.complete = summary["complete"]  # False labels a partial result
        self.problem = summary["problem"]  # why it is not complete
        self.rows = summary["rows"]
        self.duplicates = summary["duplicates"]  # copies that were removed
        self.conflicts = summary["conflicts"]  # of those, the ones that differed
        self.missing_ranks = summary["missing_ranks"]
        self.pending_ranks = summary["pending_ranks"]
        self.missing_ids = summary["missing_ids"]
        self.metrics = {m["name"]: _metric_from(m) for m in summary["metrics"] if m["name"] != SAVE}

        self._native, self._summary = native, summary
        # What the evaluator has not published, as on a partial result, runs here on demand.
        pending = {m["name"] for m in summary["metrics"] if m["status"] == _PENDING}
        self._deferred = {
            name: function
            for name, function in functions.items()
            if name in pending or not self.complete
        }
        for name in functions:
            unowned = (
                f"metric {name!r} was not computed, because rank 0 did not give it; give it there"
            )
            self.metrics.setdefault(name, Metric(name, error=unowned))

    def __getitem__(self, name: str) -> Any:
        if name not in self.metrics:
            raise not_found("metric", name, self.metrics)
        if name in self._deferred:
            self._compute_here(name)
        metric = self.metrics[name]
        if metric.error is not None:
            raise MetricError(metric.error)
        if metric.note and isinstance(metric.value, float) and math.isnan(metric.value):
            warn(f"metric {name!r} is NaN: {metric.note}")
        return metric.value

    def __contains__(self, name: object) -> bool:
        return name in self.metrics

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __bool__(self) -> bool:
        return True  # even with no metrics

    def __repr__(self) -> str:
        values = "".join(f", {name}={self._show(name)}" for name in self.metrics)
        label = "" if self.complete else "PARTIAL "
        return f"<muster.Result {label}{self.name!r} step {self.step}: {self.rows} rows{values}>"

    def table(self) -> Table:
        """The rows."""
        return Table(self._native, self._summary)

    def eval(self, metrics: Metrics, timeout: float | None = None) -> Any:
        """Computes further metrics on the same rows. A function runs in this process.

        One metric gives its value, and a dict or list of them gives a Result.
        """
        metrics = _with_torchmetrics_bound(metrics)  # a collection is several
        expressions, functions = split_metrics(metrics)
        timeout_ms = _waiting.milliseconds(_waiting.seconds(timeout))
        further = Result(self._native.eval(expressions, timeout_ms), functions)
        further._deferred = functions
        return (
            further[next(iter(further))]
            if isinstance(metrics, str) or callable(metrics)
            else further
        )

    def _warnings(self) -> Iterator[str]:
        yield from self._summary["warning"].splitlines()
        for metric in self._summary["metrics"]:
            if metric["name"] == SAVE and metric["status"] not in (0, _PENDING):
                why = metric["note"].partition(": ")[2]
                yield f"the file was not saved, but result.table().save() still can: {why}"

    def _show(self, name: str) -> str:
        metric = self.metrics[name]
        if name in self._deferred or metric.error is not None:
            return "..." if name in self._deferred else "failed"
        is_number = isinstance(metric.value, float | int)
        return f"{metric.value:.6g}" if is_number else type(metric.value).__name__

    def _compute_here(self, name: str) -> None:
        try:
            value = _values.loads(_values.dumps(self._deferred[name](self.table())))
        except Exception as error:
            raise MetricError(f"metric {name!r} failed: {error!r}") from error
        self.metrics[name] = Metric(name, value, rows_used=self.rows)
        del self._deferred[name]
