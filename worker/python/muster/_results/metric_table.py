"""Calls a Python metric on a table that refuses what a batch's mean or total would make wrong."""

import dataclasses
import importlib.util
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from muster._base.column_types import Type
from muster._base.errors import Invalid
from muster._base.escaping import printable_cause
from muster._base.fields import Field
from muster._convert.references import may_mention
from muster._native import FIELD_FLAGS, ResultHandle
from muster._results.batch_totals import IF_IT_IS_EACH_ROWS, Watch
from muster._results.blocks import Convert, to_python
from muster._results.table import Table

if TYPE_CHECKING:
    import pandas

    from muster._native import Summary

_SUM = r"(?i)sum(?![a-z])"  # as in cumsum, sum_horizontal and SQL's SUM, but not in summary
_FLOATS = (Type.F16, Type.BF16, Type.F32, Type.F64)


def call_metric(
    function: Callable[[Table], Any], handle: ResultHandle, summary: "Summary | None" = None
) -> Any:
    """Calls a Python metric on a result's rows, and returns its value.

    Raises Invalid if the metric sums what may be batches' totals, or reads what may be the means of
    batches that had rows dropped. The metric's own errors pass through.
    """
    table = _MetricTable(handle, summary, function)
    try:
        value = function(table)
    except Exception as error:
        for column, refusal in table.left_out.items():
            if re.search(rf"""['"`]{re.escape(column.key)}['"`]""", str(error)):
                raise refusal from printable_cause(error)
        raise
    for watch in table.watches.values():
        watch.check()
    return value


class _MetricTable(Table):
    """A Table that watches the numbers which a push gave once for all its rows.

    If they may be means that include dropped rows, they are refused by name, and left out of rows,
    data frames and Arrow streams.
    """

    def __init__(self, handle: ResultHandle, summary: "Summary | None", metric: object) -> None:
        """Makes a Table that tracks how `metric` uses each column that had one value a batch."""
        super().__init__(handle, summary)
        self._metric = metric
        repeated = list(filter(_is_repeated, self._root.descendants()))
        self.watches = {column: Watch(column.path) for column in repeated}
        # The columns that the metric may find missing, each with the error that explains it.
        self.left_out = {c: _batch_mean_error(c) for c in repeated if _includes_dropped_rows(c)}

    def torch(self, name: str) -> Any:
        """Fetches a column as tensors, and tracks its sums if it had one value a batch.

        Raises Invalid if those are floats and a batch had rows dropped, which a batch's mean would
        still include.
        """
        column = self._find(self._root, name)
        if _includes_dropped_rows(column):
            raise _batch_mean_error(column)
        values = super().torch(name)
        return self._watched(values, column) if column.is_array else values

    def to_pandas(self) -> "pandas.DataFrame":
        """All rows as a DataFrame, which tracks the sums of columns that had one value a batch.

        Such a column is left out if it has floats and a batch had rows dropped, which a batch's
        mean would still include.
        """
        columns = self._root.children.values()
        left_out = [column.key for column in columns if _includes_dropped_rows(column)]
        frame = super().to_pandas().drop(columns=left_out)
        if watches := {c.key: self.watches[c] for c in columns if c in self.watches}:
            from muster._results.watched_frames import watched_frame  # imports pandas

            frame = watched_frame(frame, watches)
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Exports the rows as an Arrow stream, without the per-batch values that could mislead.

        Those are floats of batches that had rows dropped; and, if the metric's code may name a sum,
        integers that differ, which may be batches' totals. A stream's sums cannot be tracked.
        Leaving a column out takes pyarrow; without that, it raises Invalid for such a column.
        """
        counts = {c: _batch_count_error(c) for c in self.watches if self._may_be_counts(c)}
        if counts and may_mention(self._metric, _SUM):
            self.left_out |= counts
        if not self.left_out:
            return super().__arrow_c_stream__()
        if not importlib.util.find_spec("pyarrow"):
            raise next(iter(self.left_out.values()))
        from muster._files import arrow  # imports pyarrow

        return arrow.export_columns(self._handle, self._without_left_out(self._root))

    def _may_be_counts(self, column: Field) -> bool:
        """Whether a column's values are integers that differ, and so may be batches' counts.

        A constant, such as an epoch, is not taken for one.
        """
        if column.type in _FLOATS:
            return False
        values = (value for value in super()._row_values(column, to_python) if value is not None)
        first = next(values, None)
        return any(value != first for value in values)

    def _without_left_out(self, column: Field) -> Field:
        """Copies a tree of columns, without those that are withheld from the metric."""
        kept = (child for child in column.children.values() if child not in self.left_out)
        children = {child.key: self._without_left_out(child) for child in kept}
        return dataclasses.replace(column, children=children)

    def _column(self, column: Field) -> Any:
        """Fetches a column for `table[name]`, and tracks its sums if it had one value a batch.

        Raises Invalid if those are floats and a batch had rows dropped, which a batch's mean would
        still include.
        """
        if _includes_dropped_rows(column):
            raise _batch_mean_error(column)
        values = super()._column(column)
        return self._watched(values, column) if column.is_array else values

    def _row_values(
        self, column: Field, convert: Convert, convert_scalars: bool = False
    ) -> Iterator[Any]:
        """Yields a column's value in each row, with arrays passed through `convert`.

        A number that was pushed once for a whole batch records being summed. Scalars become
        Python's own, unless `convert_scalars` is set.
        """
        values = super()._row_values(column, convert, convert_scalars)
        if any(map(_is_repeated, (column, *column.descendants()))):
            return (self._watched(value, column) for value in values)
        return values

    def _watched(self, value: Any, column: Field) -> Any:
        """Wraps a column's array or one row's value, so that per-batch numbers record their sums.

        A dict also loses any per-batch float whose batch had rows dropped, since a batch's mean
        would include those rows.
        """
        if isinstance(value, dict) and column.children:
            return {
                key: self._watched(value[key], child)
                for key, child in column.children.items()
                if not _includes_dropped_rows(child)
            }
        return self.watches[column].wrap(value) if column in self.watches else value


def _is_repeated(column: Field) -> bool:
    """Whether any push gave the column a single number, to be repeated in several rows."""
    return bool(column.flags & FIELD_FLAGS["REPEATED"])


def _includes_dropped_rows(column: Field) -> bool:
    """Whether a push gave one float of the column for all its rows, some of which were dropped.

    Rows are dropped as padding, as duplicates or by the mask. A batch's mean still counts them.
    """
    return bool(column.flags & FIELD_FLAGS["INCLUDES_DROPPED"]) and column.type in _FLOATS


def _batch_mean_error(column: Field) -> Invalid:
    """Makes the error for a metric that reads a per-batch float, such as a mean loss.

    It is for a column whose batch had rows dropped, which such a mean would still include.
    """
    return Invalid(
        f'column "{column.path}" was pushed as one value for a batch of rows, so a batch\'s '
        "mean would include rows that were dropped as padding, as duplicates or by the mask; "
        f'push a value for each row, as a loss with reduction="none" has; {IF_IT_IS_EACH_ROWS}'
    )


def _batch_count_error(column: Field) -> Invalid:
    """The error for a metric that looks in an Arrow stream for what may be counts of batches."""
    return Invalid(
        f'column "{column.path}" was pushed as one integer for a batch of rows, and is left out of '
        "Arrow, where a batch's total would be counted once for each of its rows; push each row's "
        f"own part of it; {IF_IT_IS_EACH_ROWS}"
    )


def is_repeated(table: Table, name: str) -> bool:
    """Whether any push gave the named column a single number, to be repeated in several rows."""
    return _is_repeated(table._find(table._root, name))
