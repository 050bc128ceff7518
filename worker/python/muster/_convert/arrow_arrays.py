"""Reads the arrays and data frames of any library that has the Arrow PyCapsule interface.

An array becomes a FlatArray whose first dimension counts its items, a dict of such values if it is
of structs, or else a list with an entry for each item.
"""

import itertools
import json
import math
import struct
import sys
from typing import Any

import numpy as np

from muster._base.column_types import Array, Type
from muster._base.logical_types import (
    DATE,
    DECIMAL,
    DURATION,
    NANOSECONDS,
    TIME,
    TIMESTAMP,
    stored_type,
)
from muster._convert.arrow_structs import Slice, read_chunks
from muster._convert.flat_array import FlatArray, concatenate, from_scalars
from muster._convert.logical_values import decimal_text, decimal_type

# The tables are by Arrow's format strings.
_NUMBERS = {
    "c": Type.I8,
    "s": Type.I16,
    "i": Type.I32,
    "l": Type.I64,
    "C": Type.U8,
    "S": Type.U16,
    "I": Type.U32,
    "L": Type.U64,
    "e": Type.F16,
    "f": Type.F32,
    "g": Type.F64,
}
_WIDE_INTEGERS_ARE_SIGNED = {"_pli128": True, "_plu128": False}  # Polars' own
_LISTS = {"+l": np.int32, "+m": np.int32, "+L": np.int64, "+vl": np.int32, "+vL": np.int64}
_VIEW_BYTES, _INLINE_BYTES = 16, 12


def is_producer(value: object) -> bool:
    """Whether the value can export itself as Arrow data."""
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def to_dict(columns: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Makes a dict of a data frame's (name, values) pairs. Raises TypeError if a name repeats."""
    if len(dict(columns)) < len(columns):
        raise TypeError("two of its columns share a name; rename one")
    return dict(columns)


def _items(values: Any, valid: Array | None = None) -> list[Any]:
    """An array that has been read as a list, with None for nulls and where `valid` is false."""
    if isinstance(values, dict):
        rows = zip(*map(_items, values.values()), strict=True)
        values = [dict(zip(values, row, strict=True)) for row in rows]
    elif isinstance(values, FlatArray):
        values = [values.item(index) for index in range(values.shape[0])]
    if valid is None:
        return list(values)
    return [value if present else None for value, present in zip(values, valid, strict=True)]


def _fixed_size_bytes(source: Slice, size: int) -> list[bytes]:
    """The bytes of each item of an array whose items all have `size` of them."""
    raw = source.bytes_at(1, source.start * size, source.count * size)
    return [raw[index * size : (index + 1) * size] for index in range(source.count)]


def _read_view(source: Slice, view: bytes) -> bytes:
    """The string that one view of an array of string views holds or points to."""
    size, _, buffer, offset = struct.unpack("=4i", view)
    if size <= _INLINE_BYTES:
        return view[4 : 4 + size]
    return source.bytes_at(2 + buffer, offset, size)


def _read_strings(source: Slice, valid: Array) -> list[bytes]:
    """Reads text or bytes of any layout. A null is empty."""
    if source.format.startswith("v"):
        views = zip(_fixed_size_bytes(source, _VIEW_BYTES), valid, strict=True)
        return [_read_view(source, view) if present else b"" for view, present in views]
    if source.format.startswith("w:"):
        strings = _fixed_size_bytes(source, int(source.format[2:]))
    else:
        offsets = source.numbers(1, np.int32 if source.format.islower() else np.int64, 1)
        raw = source.bytes_at(2, int(offsets[0]), int(offsets[-1] - offsets[0]))
        strings = [raw[a:b] for a, b in itertools.pairwise((offsets - offsets[0]).tolist())]
    return [string if present else b"" for string, present in zip(strings, valid, strict=True)]


def _read_decimals(source: Slice, valid: Array) -> FlatArray:
    """Reads decimals of any size."""
    precision, scale, bits, *_ = (*map(int, source.format[2:].split(",")), 128)
    logical = decimal_type(precision, scale, bits)
    texts = [
        decimal_text(int.from_bytes(raw, sys.byteorder, signed=True), scale) if present else b""
        for raw, present in zip(_fixed_size_bytes(source, bits // 8), valid, strict=True)
    ]
    return FlatArray(Type.TEXT, (source.count,), texts, logical=logical, valid=valid)


def _read_intervals(source: Slice, valid: Array) -> FlatArray:
    """Reads intervals, as DuckDB exports, as durations. Raises TypeError if they count months."""
    parts = source.numbers(1, [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    if parts["months"][valid].any():
        raise TypeError(f'"{source.name}" counts months, which vary in length; convert it to days')
    totals = parts["days"].astype(object) * NANOSECONDS["D"] + parts["nanoseconds"].astype(object)
    ticks = np.where(valid, totals, 0).astype(np.int64)
    return FlatArray(Type.I64, (source.count,), ticks, logical=DURATION + "n", valid=valid)


def _read_scalars(source: Slice, valid: Array) -> Any:
    """Reads an array of a type that has no children. Raises TypeError if Muster lacks the type."""
    kind, shape = source.format, (source.count,)
    if kind == "b":
        return FlatArray(Type.BOOL, shape, source.bits(1) & valid, valid=valid)
    if kind in ("u", "U", "vu", "z", "Z", "vz") or kind.startswith("w:"):
        column_type = Type.TEXT if kind in ("u", "U", "vu") else Type.BYTES
        return FlatArray(column_type, shape, _read_strings(source, valid), valid=valid)
    if kind.startswith(DECIMAL):
        return _read_decimals(source, valid)
    if kind == "tin":
        return _read_intervals(source, valid)
    if kind in _WIDE_INTEGERS_ARE_SIGNED:
        signed, items = _WIDE_INTEGERS_ARE_SIGNED[kind], _fixed_size_bytes(source, 16)
        integers = [int.from_bytes(raw, sys.byteorder, signed=signed) for raw in items]
        return from_scalars(_items(integers, valid))
    logical = kind if kind.startswith((TIMESTAMP, DATE, TIME, DURATION)) else None
    if not logical and kind not in _NUMBERS:
        raise TypeError(
            f'Muster lacks the Arrow type "{kind}" of "{source.name}"; cast it to numbers or text'
        )
    column_type = stored_type(logical) if logical else _NUMBERS[kind]
    data = source.numbers(1, column_type.dtype)
    data = data if valid.all() else np.where(valid, data, np.zeros((), data.dtype))
    return FlatArray(column_type, shape, data, kind == "l", logical, valid)


def _read_lists(source: Slice, valid: Array) -> Any:
    """Reads lists of any layout. A map is a list of [key, value] pairs."""
    kind, size = source.format, None
    if kind.startswith("+w:"):
        size = int(kind[3:])
        starts = (source.start + np.arange(source.count)) * size
        ends = starts + size
    elif kind.startswith("+v"):
        starts = source.numbers(1, _LISTS[kind])
        ends = starts + source.numbers(2, _LISTS[kind])
    else:
        offsets = source.numbers(1, _LISTS[kind], 1)
        starts, ends = offsets[:-1], offsets[1:]
    first, last = (int(starts.min()), int(ends.max())) if source.count else (0, 0)
    values = _read(source.child(0, first, last - first))
    if kind == "+m":
        values = [list(entry.values()) for entry in _items(values)]
    bounds = zip((starts - first).tolist(), (ends - first).tolist(), strict=True)
    if not isinstance(values, FlatArray):
        values = _items(values)
        return _items([values[start:end] for start, end in bounds], valid)
    if size is not None and valid.all():
        values.shape = (source.count, size, *values.shape[1:])
        return values
    return _items([values.slice(start, end) for start, end in bounds], valid)


def _read_structs(source: Slice, valid: Array) -> Any:
    """Reads structs: as a dict of their fields' arrays, unless some are null or none has fields."""
    fields = [source.child(i, source.start, source.count) for i in range(source.schema.n_children)]
    columns = to_dict([(field.name, _read(field)) for field in fields])
    if valid.all() and (columns or not source.count):
        return columns
    return _items(columns or [{}] * source.count, valid)


def _read_union(source: Slice) -> list[Any]:
    """Reads a dense or sparse union, as the value that each item holds."""
    codes = [int(code) for code in source.format[4:].split(",") if code]
    children = {code: _items(_read(source.child(i))) for i, code in enumerate(codes)}
    is_dense = source.format.startswith("+ud")
    places = source.numbers(1, np.int32) if is_dense else source.start + np.arange(source.count)
    chosen = zip(source.numbers(0, np.int8).tolist(), places.tolist(), strict=True)
    return [children[code][place] for code, place in chosen]


def _take(values: Any, indices: Array, valid: Array) -> Any:
    """The items at `indices` of an array that has been read, or nulls where `valid` is false."""
    if isinstance(values, FlatArray) and len(values.shape) == 1:
        return values.take(indices, valid)
    items = _items(values)
    return [items[i] if present else None for i, present in zip(indices, valid, strict=True)]


def _unflatten(array: FlatArray, layout: dict[str, Any]) -> FlatArray:
    """Makes the last axis a tensor of the "shape" and any "permutation" that `layout` has."""
    places = np.arange(math.prod(array.shape)).reshape(*array.shape[:-1], *layout["shape"])
    if order := layout.get("permutation"):
        places = np.moveaxis(places, np.array(order) - len(order), range(-len(order), 0))
    tensor = array.take(places.ravel(), np.ones(places.size, np.bool_))
    tensor.shape = places.shape
    return tensor


def _read(source: Slice) -> Any:
    """Copies some items of an Arrow array of any type, extension types included.

    Raises TypeError for an extension type whose stored numbers are not its values.
    """
    metadata, stored = source.metadata(), _read_storage(source)
    extension = metadata.get(b"ARROW:extension:name")
    if extension == b"arrow.bool8":
        return FlatArray(Type.BOOL, stored.shape, stored.data != 0, valid=stored.valid)
    if extension == b"arrow.fixed_shape_tensor":
        layout = json.loads(metadata[b"ARROW:extension:metadata"])
        if isinstance(stored, FlatArray):
            return _unflatten(stored, layout)
        return [row and _unflatten(row, layout) for row in stored]
    if extension == b"pandas.period":
        raise TypeError(f'"{source.name}" holds periods; convert them to timestamps or text')
    return stored


def _read_storage(source: Slice) -> Any:
    """Copies some items of an Arrow array as they are stored, whatever its extension type."""
    kind = source.format
    if kind == "n":
        return from_scalars([None] * source.count)
    if kind.startswith("+u"):
        return _read_union(source)
    if kind == "+r":
        places = source.start + np.arange(source.count)
        runs = np.searchsorted(_read(source.child(0)).data, places, side="right")
        return _take(_read(source.child(1)), runs, np.ones(source.count, np.bool_))
    valid = source.valid()
    if kind == "+s":
        return _read_structs(source, valid)
    if kind.startswith("+"):
        return _read_lists(source, valid)
    values = _read_scalars(source, valid)
    if source.schema.dictionary:
        return _take(_read(source.dictionary()), values.data, valid)
    return values


def _join(chunks: list[Any]) -> Any:
    """Joins the chunks of one array, which have been read."""
    if len(chunks) == 1:
        return chunks[0]
    if all(isinstance(chunk, dict) for chunk in chunks):
        return {name: _join([chunk[name] for chunk in chunks]) for name in chunks[0]}
    if all(isinstance(chunk, FlatArray) for chunk in chunks):
        rows = sum(chunk.shape[0] for chunk in chunks)
        return concatenate(chunks, (rows, *chunks[0].shape[1:]))
    return [item for chunk in chunks for item in _items(chunk)]


def from_arrow(producer: Any) -> Any:
    """Copies an Arrow producer's data. A data frame gives a dict of its columns.

    Raises TypeError for a type that Muster lacks, and ValueError if the producer fails.
    """
    # Polars would export a column of Python's objects as their addresses.
    polars = sys.modules.get("polars")
    if polars and isinstance(producer, polars.DataFrame):
        return {column.name: column for column in producer.get_columns()}
    if polars and isinstance(producer, polars.Series) and producer.dtype == polars.Object:
        return producer.to_list()
    return _join(read_chunks(producer, _read))
