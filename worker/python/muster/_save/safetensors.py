"""safetensors, written a block at a time: https://github.com/huggingface/safetensors#format

The format holds only dense tensors, so a column may come with NAME:shapes, NAME:offsets and
NAME:valid beside it.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from muster._blocks import Field
from muster._errors import Invalid
from muster._types import Array, Type

if TYPE_CHECKING:
    from muster._table import Table

_LARGEST = 2**64


@dataclass
class _Tensor:
    name: str
    type: Type
    column: Field
    part: str  # the member of Piece that it is made of
    shape: tuple[int, ...] | None  # None if it is flat, and of a length not known yet


def _tensors_of(column: Field, rows: int) -> Iterator[_Tensor]:
    name, kind = column.path, column.type
    if kind.is_string:
        yield _Tensor(name, Type.U8, column, "data", None)
        yield _Tensor(f"{name}:offsets", Type.I64, column, "offsets", None)
    elif kind.is_number:
        yield _Tensor(
            name, kind, column, "data", None if column.is_ragged else (rows, *column.shape)
        )
    if column.is_ragged or (column.shape and not kind.is_number):
        yield _Tensor(f"{name}:shapes", Type.I64, column, "shapes", (rows, len(column.shape)))
    if column.has_missing:
        yield _Tensor(f"{name}:valid", Type.BOOL, column, "valid", (rows,))


def _contents(table: "Table", tensor: _Tensor) -> Iterator[Array]:
    start = 0
    if tensor.part == "offsets":
        yield np.zeros(1, np.int64)
    for block in table._blocks(tensor.column):
        array = getattr(block.pieces[tensor.column.index], tensor.part)
        if tensor.part == "offsets":
            array, start = array[1:] + start, start + array[-1]
        elif array is None:  # the shapes of strings that all have one
            array = np.tile(np.array(tensor.column.shape, np.int64), block.rows)
        yield array


def _entry(tensor: _Tensor, start: int, end: int) -> dict[str, Any]:
    flat = ((end - start) // tensor.type.dtype.itemsize,)
    shape = flat if tensor.shape is None else tensor.shape
    return {"dtype": tensor.type.name, "shape": shape, "data_offsets": [start, end]}


def write(table: "Table", file: BinaryIO) -> None:
    tensors = [t for column in table._root.descendants() for t in _tensors_of(column, len(table))]
    tensors.sort(key=lambda tensor: -tensor.type.dtype.itemsize)  # which keeps each aligned
    if len({"__metadata__", *(tensor.name for tensor in tensors)}) <= len(tensors):
        raise Invalid("two columns would share a name in safetensors; rename one, or save Parquet")

    # The header comes first but is known last, so it is given the most room that it could need.
    header = {tensor.name: _entry(tensor, _LARGEST, 9 * _LARGEST) for tensor in tensors}
    room = len(json.dumps(header)) // 8 * 8 + 8
    file.seek(8 + room)
    end = 0
    for tensor in tensors:
        start = end
        end += sum(file.write(array.tobytes()) for array in _contents(table, tensor))
        header[tensor.name] = _entry(tensor, start, end)
    file.seek(0)
    file.write(room.to_bytes(8, "little") + json.dumps(header).ljust(room).encode())
