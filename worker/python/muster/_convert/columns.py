"""Converts the values of a push to the columns that libworker takes."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from muster._base.column_types import RAGGED, REPEAT, WIDEN, Array, Type
from muster._base.errors import Error, Invalid
from muster._base.escaping import printable_cause
from muster._convert import torch_tensors
from muster._convert.dict_keys import column_names
from muster._convert.flat_array import FlatArray, concatenate, from_scalars
from muster._convert.rows import row_to_array, rows_to_arrays
from muster._convert.values import simplify
from muster._native import TensorView


class Column(NamedTuple):
    """struct muster_column."""

    name: str
    type: Type
    flags: int = 0
    ndim: int = 0
    data: Any = None
    shape: Array | None = None
    offsets: Array | None = None
    valid: Array | None = None
    element_valid: Array | None = None
    logical_type: str | None = None


def _make_column(
    name: str, array: FlatArray, shape: Any, flags: int, valid: Array | None = None
) -> Column:
    """Makes a Column of a FlatArray's elements, packing any strings into bytes and offsets.

    `shape` is one row's or, if ragged, a list of every row's. `valid` marks the rows present.
    """
    shape = np.array(shape, np.int64)
    data, offsets = array.data, None
    if array.type.is_string:
        offsets = np.zeros(len(data) + 1, np.int64)
        np.cumsum([len(string) for string in data], out=offsets[1:])
        data = np.frombuffer(b"".join(data), np.uint8)
    elif array.type is Type.NULL:
        data = None
    flags |= WIDEN if array.widens else 0
    ndim, element_valid = shape.shape[-1], array.valid
    if ndim == 0 and element_valid is not None:
        valid, element_valid = element_valid, None
    return Column(
        name, array.type, flags, ndim, data, shape, offsets, valid, element_valid, array.logical
    )


def _column_from_rows(name: str, arrays: list[FlatArray], valid: Array | None) -> Column:
    """Makes a column of one array for each row that is present. It is ragged if it has to be.

    `valid` marks those rows among all, or is None if none is missing. Raises TypeError if their
    types or their counts of dimensions differ.
    """
    ndim = max(len(array.shape) for array in arrays)
    if any(len(array.shape) < ndim and 0 not in array.shape for array in arrays):
        raise TypeError(f"some rows have {ndim} dimensions and some fewer; give them all the same")
    joined = concatenate(arrays, ())
    if ndim == 0:
        if valid is not None:
            joined.insert_blanks(valid)
        return _make_column(name, joined, (), 0, valid)
    if valid is None and len({array.shape for array in arrays}) == 1:
        return _make_column(name, joined, arrays[0].shape, 0)

    # An empty list has fewer dimensions than the rows beside it, and takes the rest from them.
    full = next(array.shape for array in arrays if len(array.shape) == ndim)
    shapes = np.zeros((len(arrays) if valid is None else len(valid), ndim), np.int64)
    shapes[... if valid is None else valid] = [c.shape + full[len(c.shape) :] for c in arrays]
    return _make_column(name, joined, shapes, RAGGED, valid)


def _is_number(value: Any) -> bool:
    """Whether a simplified value is one integer or float."""
    if isinstance(value, FlatArray):
        is_plain = not value.shape and not value.logical
        return is_plain and value.type.is_number and value.type is not Type.BOOL
    return type(value) in (int, float)


def _simplify_rows(values: list[Any]) -> list[Any]:
    """Simplifies each row. NaN among rows that are no numbers is None, as pandas means it."""
    rows = [None if isinstance(v, float) and math.isnan(v) else simplify(v) for v in values]
    if any(map(_is_number, rows)) or all(row is None for row in rows):
        return [simplify(v) if row is None else row for v, row in zip(values, rows, strict=True)]
    return rows


@contextlib.contextmanager
def _errors_naming(name: str) -> Iterator[None]:
    """Turns a failed conversion in the block into an Invalid that names the column."""
    try:
        yield
    except Error:
        raise
    except UnicodeEncodeError as error:
        raise Invalid(f'column "{name}" has text that is not Unicode; push it as bytes') from error
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
        raise Invalid(f'cannot push column "{name}": {error}') from printable_cause(error)


class ColumnBatch:
    """The columns of one push."""

    def __init__(self) -> None:
        """Begins a push with no columns."""
        self.columns: list[Column] = []
        self.lengths: dict[str, int] = {}  # of the columns that do not repeat

    def add(self, values: dict[Any, Any], parent: str = "", depth: int = 1) -> None:
        """Adds a column for each value: one with an entry for each row, or a scalar to repeat.

        `parent` is the name of the dict column that holds the values, and `depth` is 1 at the top.
        Raises Invalid for a name or value that cannot be pushed.
        """
        for key, name in column_names(parent, [values], depth, len(self.columns)).items():
            with _errors_naming(name):
                value = simplify(values[key])
                if isinstance(value, dict):
                    self.columns.append(Column(name, Type.DICT, REPEAT))
                    self.add(value, name, depth + 1)
                elif isinstance(value, list):
                    self.lengths[name] = len(value)
                    self._add_rows(name, value, depth)
                elif isinstance(value, FlatArray) and value.shape:
                    self.lengths[name] = value.shape[0]
                    self.columns.append(_make_column(name, value, value.shape[1:], 0))
                elif value is None:
                    self.columns.append(Column(name, Type.NULL, REPEAT))
                else:
                    self.columns.append(_make_column(name, row_to_array(value), (), REPEAT))

    def _add_rows(self, name: str, values: list[Any], depth: int) -> None:
        """Adds a column from a list that has a value, or None, for each row.

        If the values are dicts, it also adds a nested column for each of their keys. `depth` is the
        column's level of nesting, which is 1 at the top.
        """
        if (flat := from_scalars(values)) is not None:
            self.columns.append(_make_column(name, flat, (), 0))
            return
        values = _simplify_rows(values)
        present = [value for value in values if value is not None]
        valid = None if len(present) == len(values) else np.array([v is not None for v in values])
        dicts = sum(isinstance(value, dict) for value in present)
        if not present:
            self.columns.append(Column(name, Type.NULL))
        elif dicts == len(present):
            self.columns.append(Column(name, Type.DICT, valid=valid))
            for key, inner in column_names(name, present, depth + 1, len(self.columns)).items():
                with _errors_naming(inner):
                    rows = [None if record is None else record.get(key) for record in values]
                    self._add_rows(inner, rows, depth + 1)
        elif dicts:
            raise TypeError("some rows are dicts and some are not; wrap them all in muster.Json")
        else:
            self.columns.append(_column_from_rows(name, rows_to_arrays(present), valid))

    def count_rows(self) -> int | None:
        """Returns the push's count of rows, or None if every column is a scalar to repeat.

        Raises Invalid if the columns differ in length.
        """
        if len(set(self.lengths.values())) > 1:
            first, rows = next(iter(self.lengths.items()))
            other = next(name for name, length in self.lengths.items() if length != rows)
            error = Invalid(
                f'column "{first}" has {rows} rows, but "{other}" has {self.lengths[other]}; '
                "each needs one entry a row, and push_row takes a single record"
            )
            error.column_lengths = self.lengths
            raise error
        return next(iter(self.lengths.values()), None)

    def prepend(self, name: str, values: Array | int) -> None:
        """Adds a column before all the others."""
        others, self.columns = self.columns, []
        self.add({name: values})
        self.columns += others

    def arrays_to_keep_alive(self) -> list[TensorView]:
        """The columns' GPU arrays that are not torch's, which might be freed during the copy."""
        return [column.data for column in self.columns if isinstance(column.data, TensorView)]

    def native_columns(self) -> list[Column]:
        """Returns the columns as the C extension takes them: each torch tensor as a TensorView."""
        return [
            column._replace(data=torch_tensors.view(column.data))
            if torch_tensors.is_tensor(column.data)
            else column
            for column in self.columns
        ]


def as_columns(value: object) -> dict[Any, Any]:
    """A mapping, named tuple, dataclass or data frame as a dict of its columns.

    Raises Invalid for anything that `push` would not take as its first argument.
    """
    try:
        columns = simplify(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(
            f"cannot push a {type(value).__name__} as a mapping of columns: {error}"
        ) from printable_cause(error)
    if not isinstance(columns, dict):
        raise Invalid(
            f"a push takes keywords or a mapping of columns, not a {type(value).__name__}"
        )
    return columns


def count_rows(columns: dict[str, Any]) -> int | None:
    """Returns how many rows a push of these columns would have, or None if all are scalars.

    Raises Invalid if a column cannot be pushed, or their lengths differ.
    """
    batch = ColumnBatch()
    batch.add(columns)
    return batch.count_rows()
