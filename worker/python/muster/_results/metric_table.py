"""Calls a Python metric on a table that refuses what a batch's mean or total would make wrong."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from muster._base.column_types import Type
from muster._base.errors import Invalid
from muster._base.fields import Field
from muster._native import FIELD_FLAGS, ResultHandle
from muster._results.batch_totals import (
    IF_IT_IS_EACH_ROWS,
    frame_refusing_sums,
    refusing_sums,
    tensor_refusing_sums,
)
from muster._results.blocks import Convert
from muster._results.table import Table

if TYPE_CHECKING:
    import pandas

    from muster._native import Summary

_FLOATS = (Type.F16, Type.BF16, Type.F32, Type.F64)


def call_metric(
    function: Callable[[Table], Any], handle: ResultHandle, summary: "Summary | None" = None
) -> Any:
    """Calls a Python metric on a result's rows, and returns its value.

    Raises Invalid if the metric sums a number that was pushed once for a whole batch, or reads such
    a float from a batch that had rows dropped. The metric's own errors pass through.
    """
    table = _MetricTable(handle, summary)
    try:
        return function(table)
    except (KeyError, AttributeError) as error:
        for column in table._root.descendants():
            if _includes_dropped_rows(column) and column.key in str(error):
                raise _batch_mean_error(column) from error
        raise


class _MetricTable(Table):
    """A Table that guards the numbers which a push gave once for all its rows.

    They refuse to be added up. If they may be means that include dropped rows, they are refused by
    name, and left out of rows and data frames.
    """

    def torch(self, name: str) -> Any:
        """As Table.torch, but a number that was pushed once for a batch refuses to be summed.

        Raises Invalid if it is a float, and so may be a mean, and the batch had rows dropped.
        """
        column = self._find(self._root, name)
        if _includes_dropped_rows(column):
            raise _batch_mean_error(column)
        values = super().torch(name)
        is_guarded = column.is_array and _is_repeated(column)
        return tensor_refusing_sums(values, column.path) if is_guarded else values

    def to_pandas(self) -> "pandas.DataFrame":
        """All rows as a DataFrame, in which numbers pushed once for a batch refuse to be summed.

        Columns that may be means over dropped rows are left out.
        """
        columns = self._root.children.values()
        left_out = [column.key for column in columns if _includes_dropped_rows(column)]
        repeated = [column.key for column in columns if _is_repeated(column)]
        frame: pandas.DataFrame = frame_refusing_sums(
            super().to_pandas().drop(columns=left_out), repeated
        )
        return frame

    def _column(self, column: Field) -> Any:
        """Fetches a column for `table[name]`. Numbers pushed once for a batch refuse to be summed.

        Raises Invalid if they may be means over dropped rows.
        """
        if _includes_dropped_rows(column):
            raise _batch_mean_error(column)
        values = super()._column(column)
        return _guard(values, column) if column.is_array else values

    def _row_values(
        self, column: Field, convert: Convert, convert_scalars: bool = False
    ) -> Iterator[Any]:
        """Yields a column's value in each row. A number that stands for a batch refuses sums."""
        values = super()._row_values(column, convert, convert_scalars)
        if any(map(_is_repeated, (column, *column.descendants()))):
            return (_guard(value, column) for value in values)
        return values


def _guard(value: Any, column: Field) -> Any:
    """Wraps a column's array or one row's value, so that per-batch numbers raise Invalid if summed.

    A dict loses the members that may be means which include dropped rows.
    """
    if isinstance(value, dict) and column.children:
        return {
            key: _guard(value[key], child)
            for key, child in column.children.items()
            if not _includes_dropped_rows(child)
        }
    return refusing_sums(value, column.path) if _is_repeated(column) else value


def _is_repeated(column: Field) -> bool:
    """Whether a push gave one number of the column for several rows."""
    return bool(column.flags & FIELD_FLAGS["REPEATED"])


def _includes_dropped_rows(column: Field) -> bool:
    """Whether a push gave one float of the column for all its rows, some of which were dropped.

    Rows are dropped as padding, as duplicates or by the mask. A batch's mean still counts them.
    """
    return bool(column.flags & FIELD_FLAGS["INCLUDES_DROPPED"]) and column.type in _FLOATS


def _batch_mean_error(column: Field) -> Invalid:
    """The error for a metric that reads a column which includes dropped rows."""
    return Invalid(
        f'column "{column.path}" was pushed as one value for a batch of rows, so a batch\'s '
        "mean would include rows that were dropped as padding, as duplicates or by the mask; "
        f'push a value for each row, as a loss with reduction="none" has; {IF_IT_IS_EACH_ROWS}'
    )


def is_repeated(table: Table, name: str) -> bool:
    """Whether a push gave one number of the table's column for several rows."""
    return _is_repeated(table._find(table._root, name))
