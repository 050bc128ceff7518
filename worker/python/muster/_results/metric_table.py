"""The table that a Python metric is given, which refuses columns that would mislead it."""

from typing import Any

from muster._base.column_types import Type
from muster._base.errors import Invalid
from muster._base.fields import Field
from muster._native import FIELD_FLAGS
from muster._results.table import Table

_FLOATS = (Type.F16, Type.BF16, Type.F32, Type.F64)
_OTHERWISE = "if every row does have that value, repeat it for each"


class MetricTable(Table):
    """A Table that does not give a column by name if it may hold means of dropped rows."""

    def torch(self, name: str) -> Any:
        """Fetches a column as Table.torch does. Raises Invalid if it includes dropped rows."""
        _check_batch_means(self._find(self._root, name))
        return super().torch(name)

    def _column(self, column: Field) -> Any:
        """Fetches a column for `table[name]`. Raises Invalid if it includes dropped rows."""
        _check_batch_means(column)
        return super()._column(column)


def _check_batch_means(column: Field) -> None:
    """Raises Invalid if a push gave a float for all its rows, and lost some of them."""
    if column.flags & FIELD_FLAGS["INCLUDES_DROPPED"] and column.type in _FLOATS:
        raise Invalid(
            f'column "{column.path}" was pushed as one value for a batch of rows, so a batch\'s '
            "mean would include rows that were dropped as padding, as duplicates or by the mask; "
            f'push a value for each row, as a loss with reduction="none" has; {_OTHERWISE}'
        )


def is_repeated(table: Table, name: str) -> bool:
    """Whether a push gave one number of the table's column for several rows."""
    return bool(table._find(table._root, name).flags & FIELD_FLAGS["REPEATED"])


def batch_total_error(name: str) -> Invalid:
    """The error for a metric that would add up a column which was pushed a batch at a time."""
    return Invalid(
        f'column "{name}" was pushed as one value for a batch of rows, so a batch\'s total would '
        f"be counted once for each of its rows; push each row's own part of it; {_OTHERWISE}"
    )
