"""A result's columns, fetched a few megabytes at a time."""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muster import _native
from muster._base.column_types import Array, Type, unescape, widen_bf16


@dataclass(eq=False)
class Field:
    index: int
    key: str  # within its dict
    path: str  # for people: the keys, joined by dots
    type: Type
    shape: tuple[int, ...]  # -1 where it varies
    has_missing: bool
    children: dict[str, "Field"] = field(default_factory=dict)

    @property
    def is_ragged(self) -> bool:
        return -1 in self.shape

    @property
    def is_array(self) -> bool:
        """Whether all its rows together make one array."""
        return self.type.is_number and not self.is_ragged and not self.has_missing

    def descendants(self) -> Iterator["Field"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()


def field_tree(summary: "_native.Summary") -> Field:
    """The table itself, as a dict that holds the columns."""
    root = Field(-1, "", "", Type.DICT, (), False)
    fields: list[Field] = []
    for index, (name, code, shape, parent, has_missing) in enumerate(summary["fields"]):
        owner = fields[parent] if parent >= 0 else root
        key = unescape(name[len(summary["fields"][parent][0]) + 1 :] if parent >= 0 else name)
        path = f"{owner.path}.{key}" if parent >= 0 else key
        fields.append(Field(index, key, path, Type(code), tuple(shape), has_missing))
        owner.children[key] = fields[-1]
    return root


# Turns an array of a column's stored elements into what the reader wants.
Convert = Callable[[Array, Type], Any]


def to_numpy(array: Array, kind: Type) -> Array:
    return widen_bf16(array) if kind is Type.BF16 else array


def to_python(array: Array, kind: Type) -> Any:
    return to_numpy(array, kind).tolist()


@dataclass
class Piece:
    """Some rows of one column, as struct muster_column has them."""

    data: Array
    shapes: Array | None
    offsets: Array | None
    valid: Array | None

    def strings(self, kind: Type) -> list[Any]:
        assert self.offsets is not None
        raw = self.data.tobytes()
        parts = [raw[start:end] for start, end in itertools.pairwise(self.offsets.tolist())]
        if kind is Type.BYTES:
            return parts
        if kind is Type.JSON:
            return [json.loads(part or b"null") for part in parts]  # a missing row's is empty
        return [part.decode() for part in parts]


@dataclass
class Block:
    rows: int
    pieces: dict[int, Piece]  # by field

    def values(self, column: Field, convert: Convert, scalars_too: bool = False) -> list[Any]:
        """One value for each row: None if it is missing. Scalars are Python's, unless told."""
        values: list[Any]
        if column.type is Type.DICT:
            inner = [self.values(child, convert, scalars_too) for child in column.children.values()]
            rows = zip(*inner, strict=True) if inner else [()] * self.rows
            values = [dict(zip(column.children, row, strict=True)) for row in rows]
        elif column.type is Type.NULL and not column.shape:
            return [None] * self.rows
        else:
            values = self._tensors(column, convert if column.shape or scalars_too else to_python)
        if column.has_missing:
            valid = self.pieces[column.index].valid
            assert valid is not None
            for row in np.flatnonzero(valid == 0).tolist():
                values[row] = None
        return values

    def _tensors(self, column: Field, convert: Convert) -> list[Any]:
        piece, kind = self.pieces[column.index], column.type
        elements = piece.data
        if kind.is_string:
            strings = piece.strings(kind)
            if not column.shape:
                return strings
            elements, convert = np.fromiter(strings, object, len(strings)), to_python
        if piece.shapes is None:
            return list(convert(elements.reshape(self.rows, *column.shape), kind))
        shapes = piece.shapes.reshape(self.rows, -1).tolist()
        bounds = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        return [
            convert(elements[start:end].reshape(shape), kind)
            for (start, end), shape in zip(bounds, shapes, strict=True)
        ]


def _array(memory: Any, dtype: Any) -> Array | None:
    return None if memory is None else np.frombuffer(memory, dtype)


def read_blocks(result: _native.Result, rows: int, fields: list[Field]) -> Iterator[Block]:
    first = 0
    while first < rows:
        count, columns = result.read(first, [wanted.index for wanted in fields])
        pieces = {
            wanted.index: Piece(
                np.empty(0) if data is None else np.frombuffer(data, wanted.type.dtype),
                _array(shapes, np.int64),
                _array(offsets, np.int64),
                _array(valid, np.uint8),
            )
            for wanted, (data, shapes, offsets, valid) in zip(fields, columns, strict=True)
        }
        yield Block(count, pieces)
        first += count
