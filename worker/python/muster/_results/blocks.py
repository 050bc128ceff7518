"""Fetches a result's columns, a block of a few megabytes at a time."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from muster._base.column_types import Array, Type, to_numpy
from muster._base.fields import Field
from muster._base.logical_types import numpy_dtype, to_values
from muster._base.typed_json import decode_strings
from muster._native import ResultHandle

# Turns an array of a column's stored elements into a NumPy array, a tensor or a list.
Convert = Callable[[Array, Type], Any]


def to_python(array: Array, column_type: Type) -> Any:
    """Converts a column's stored elements to nested lists of Python's own values."""
    return to_numpy(array, column_type).tolist()


def _to_lists(objects: Array, _: Type) -> Any:
    """Converts an array of Python's values to nested lists."""
    return objects.tolist()


@dataclass
class ColumnBuffers:
    """Some rows of one column, as struct muster_column has them."""

    data: Array
    shapes: Array | None
    offsets: Array | None
    valid: Array | None
    element_valid: Array | None

    def strings(self, column_type: Type) -> list[Any]:
        """Decodes the elements of a column of text, bytes or JSON."""
        assert self.offsets is not None
        raw = self.data.tobytes()
        parts = [raw[start:end] for start, end in itertools.pairwise(self.offsets.tolist())]
        return decode_strings(parts, column_type)

    def objects(self, column: Field) -> list[Any]:
        """The elements as Python's values, with None for those that are missing."""
        if column.type is Type.NULL:
            return [] if self.element_valid is None else [None] * len(self.element_valid)
        values: list[Any] = (
            self.strings(column.type)
            if column.type.is_string
            else to_python(self.data, column.type)
        )
        if column.logical:
            values = to_values(values, column.logical)
        if self.element_valid is not None:
            for index in np.flatnonzero(self.element_valid == 0).tolist():
                values[index] = None
        return values


@dataclass
class Block:
    """The same rows of several columns."""

    rows: int
    buffers: dict[int, ColumnBuffers]  # by the field's index

    def values(self, column: Field, convert: Convert, convert_scalars: bool = False) -> list[Any]:
        """A column's value in each row, or None where it is missing.

        Arrays go through `convert`. Scalars become Python's own, unless `convert_scalars` is set.
        """
        values: list[Any]
        if column.type is Type.DICT:
            inner = [
                self.values(child, convert, convert_scalars) for child in column.children.values()
            ]
            rows = zip(*inner, strict=True) if inner else [()] * self.rows
            values = [dict(zip(column.children, row, strict=True)) for row in rows]
        elif column.type is Type.NULL and not column.shape:
            return [None] * self.rows
        else:
            values = self._split_rows(
                column, convert if column.shape or convert_scalars else to_python
            )
        if column.has_missing:
            valid = self.buffers[column.index].valid
            assert valid is not None
            for row in np.flatnonzero(valid == 0).tolist():
                values[row] = None
        return values

    def _split_rows(self, column: Field, convert: Convert) -> list[Any]:
        """Splits the elements of a column that is no dict into a value for each row."""
        buffers, column_type = self.buffers[column.index], column.type
        elements = buffers.data
        if column.logical and column.fits_numpy and convert is to_numpy:
            elements = elements.astype(numpy_dtype(column.logical))
        elif column_type.is_string or column.logical or column.has_missing_elements:
            objects = buffers.objects(column)
            if not column.shape:
                return objects
            elements, convert = np.fromiter(objects, object, len(objects)), _to_lists
        if buffers.shapes is None:
            return list(convert(elements.reshape(self.rows, *column.shape), column_type))
        shapes = buffers.shapes.reshape(self.rows, -1).tolist()
        bounds = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        return [
            convert(elements[start:end].reshape(shape), column_type)
            for (start, end), shape in zip(bounds, shapes, strict=True)
        ]


def _wrap_buffer(memory: Any, dtype: npt.DTypeLike) -> Array | None:
    """A fetched buffer as an array, with no copy, or None if `memory` is None."""
    return None if memory is None else np.frombuffer(memory, dtype)


def read_blocks(result: ResultHandle, rows: int, fields: list[Field]) -> Iterator[Block]:
    """Fetches these fields of the result, which has `rows` rows, and yields Blocks in order."""
    first = 0
    while first < rows:
        count, columns = result.read(first, [field.index for field in fields])
        buffers = {
            field.index: ColumnBuffers(
                np.empty(0) if data is None else np.frombuffer(data, field.type.dtype),
                _wrap_buffer(shapes, np.int64),
                _wrap_buffer(offsets, np.int64),
                *(_wrap_buffer(marks, np.uint8) for marks in validity),
            )
            for field, (data, shapes, offsets, *validity) in zip(fields, columns, strict=True)
        }
        yield Block(count, buffers)
        first += count
