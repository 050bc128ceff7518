"""A dataset's metrics, and what is known of its rows."""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from muster._base import deadlines
from muster._base.errors import (
    MetricError,
    NotFound,
    describe_unknown_name,
)
from muster._base.escaping import escape, escape_lines, printable_cause
from muster._base.messages import warn
from muster._convert import metric_values
from muster._native import ResultHandle
from muster._results.metric_forms import Function, Metrics, bind_torchmetrics, split_metrics
from muster._results.metric_table import call_metric
from muster._results.promised import PENDING, SAVE_METRIC, why_save_failed
from muster._results.table import Table

if TYPE_CHECKING:
    from muster._native import MetricSummary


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

    def flatten(self, taken: Container[str] = ()) -> dict[str, float]:
        """The numbers of the value, parts and slices, for a logger: "auc", "auc/low", "auc/paris".

        A key that is in `taken`, or would come twice, gains "_"; a slice's label gains "_slice".
        Raises MetricError if the metric failed.
        """
        if self.error is not None:
            raise MetricError(self.error)
        flat: dict[str, float] = {}
        for suffix, number in self._numbers():
            key = self.name + suffix
            while key in flat or (suffix and key in taken):
                key += "_"
            flat[key] = number
        for label, part in self.slices.items():
            numbers, free = dict(part._numbers()), label
            while (free != label and free in self.slices) or any(
                (key := f"{self.name}/{free}{suffix}") in flat or key in taken for suffix in numbers
            ):
                free += "_slice"
            flat |= {f"{self.name}/{free}{suffix}": number for suffix, number in numbers.items()}
        return flat

    def _numbers(self) -> Iterator[tuple[str, float]]:
        """Yields each number of the value and parts, after its keys as "/key". Skips arrays."""
        for value in (self.value,) if self.value is self.parts else (self.value, self.parts):
            for keys, number in metric_values.find_numbers(value):
                yield "".join(f"/{key}" for key in keys), float(number)


Metric.__module__ = "muster"  # so that a pickle of one does not name a private module


def _metric_from_summary(summary: "MetricSummary") -> Metric:
    """Converts libworker's dict of one metric's outcome to a Metric.

    Named values, such as a threshold, go in its `parts`, and those for each group of a `by=`
    argument in its `slices`.
    """
    name = summary["name"]
    if summary["status"]:
        return Metric(name, error=escape_lines(summary["note"]))
    whole = Metric(
        name,
        metric_values.loads(summary["json"]) if summary["json"] else summary["value"],
        note=escape(summary["note"]),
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

    def __init__(self, handle: ResultHandle, functions: Mapping[str, Function]) -> None:
        """Copies the counts and metrics from the handle's summary.

        `functions` are the Python metrics. Those that have no final value run here when first read.
        """
        summary = handle.summary()
        self.name = summary["name"]
        self.step = summary["step"]
        self.generation = summary["generation"]
        self.complete = summary["complete"]  # False labels a partial result
        self.problem = escape(summary["problem"])  # why it is not complete
        self.rows = summary["rows"]
        self.duplicates = summary["duplicates"]  # copies that were removed
        self.conflicts = summary["conflicts"]  # of those, the ones that differed with no excuse
        self.missing_ranks = summary["missing_ranks"]
        self.pending_ranks = summary["pending_ranks"]
        self.missing_ids = summary["missing_ids"]
        self.metrics = {
            m["name"]: _metric_from_summary(m)
            for m in summary["metrics"]
            if m["name"] != SAVE_METRIC
        }

        self._handle, self._summary = handle, summary
        # What the evaluator has not published, as on a partial result, runs here on demand.
        pending = {m["name"] for m in summary["metrics"] if m["status"] == PENDING}
        self._deferred = {
            name: function
            for name, function in functions.items()
            if name in pending or not self.complete
        }
        for name in functions:
            not_given = (
                f"metric {name!r} was not computed, because rank 0 did not give it; give it there"
            )
            self.metrics.setdefault(name, Metric(name, error=not_given))

    def __getitem__(self, name: str) -> Any:
        """A metric's value. A Python metric that has no value yet is first computed here.

        Raises NotFound for an unknown name, and MetricError if it failed. Warns of why it is NaN.
        """
        if name not in self.metrics:
            raise NotFound(describe_unknown_name("metric", name, self.metrics))
        if name in self._deferred:
            self._compute_here(name)
        metric = self.metrics[name]
        if metric.error is not None:
            raise MetricError(metric.error)
        if metric.note and isinstance(metric.value, float) and math.isnan(metric.value):
            warn(f"metric {name!r} is NaN: {metric.note}")
        return metric.value

    def __contains__(self, name: object) -> bool:
        """Whether the result has a metric of that name."""
        return name in self.metrics

    def __iter__(self) -> Iterator[str]:
        """Yields the metrics' names."""
        return iter(self.metrics)

    def __len__(self) -> int:
        """The count of metrics, not of rows."""
        return len(self.metrics)

    def __bool__(self) -> bool:
        """Always True, where a mapping with no metrics would be false."""
        return True

    def __repr__(self) -> str:
        """The dataset, its count of rows and its metrics, with PARTIAL if it is not complete."""
        values = "".join(f", {escape(name)}={self._format_value(name)}" for name in self.metrics)
        label = "" if self.complete else "PARTIAL "
        return f"<muster.Result {label}{self.name!r} step {self.step}: {self.rows} rows{values}>"

    def table(self) -> Table:
        """A new Table of the result's rows, which fetches columns as they are asked for."""
        return Table(self._handle, self._summary)

    def eval(self, metrics: Metrics, timeout: float | None = None) -> Any:
        """Computes further metrics on the same rows. A function runs in this process.

        One metric gives its value, and a dict or list of them gives a Result.
        """
        metrics = bind_torchmetrics(metrics)  # a collection is several
        expressions, functions = split_metrics(metrics)
        timeout_ms = deadlines.milliseconds(deadlines.check_timeout(timeout))
        further = Result(self._handle.eval(expressions, timeout_ms), functions)
        further._deferred = functions
        return (
            further[next(iter(further))]
            if isinstance(metrics, str) or callable(metrics)
            else further
        )

    def _format_value(self, name: str) -> str:
        """A metric's value in short, for `repr`. It computes nothing."""
        metric = self.metrics[name]
        if name in self._deferred or metric.error is not None:
            return "..." if name in self._deferred else "failed"
        is_number = isinstance(metric.value, float | int)
        return f"{metric.value:.6g}" if is_number else type(metric.value).__name__

    def _compute_here(self, name: str) -> None:
        """Runs a Python metric that has no value yet in this process, and stores its value.

        The value goes through JSON, so that it has the same types as one from the aggregator.
        Raises MetricError if the function fails.
        """
        try:
            value = call_metric(self._deferred[name], self._handle, self._summary)
            value = metric_values.loads(metric_values.dumps(value))
        except Exception as error:
            raise MetricError(f"metric {name!r} failed: {error!r}") from printable_cause(error)
        self.metrics[name] = Metric(name, value, rows_used=self.rows)
        del self._deferred[name]


def issue_warnings(result: Result) -> None:
    """Warns of the aggregator's findings about a result, and of a file that was not saved."""
    summary = result._summary
    for line in filter(None, summary["warning"].split("\n")):
        warn(line)
    for metric in summary["metrics"]:
        if metric["name"] == SAVE_METRIC and metric["status"] not in (0, PENDING):
            why = why_save_failed(metric)
            warn(f"the file was not saved, but result.table().save() still can: {why}")
