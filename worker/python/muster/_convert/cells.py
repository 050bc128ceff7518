"""One row's value, whatever holds it, as a Cell."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from muster._base.column_types import Type
from muster._convert.arrays import Cell, concatenate, unwrap

_PLAIN = frozenset({bool, int, float, str, bytes, list, dict, type(None)})
_EXACT_IN_F64 = 2**53


@dataclasses.dataclass(frozen=True)
class Json:
    """Marks a value to be carried as JSON, whatever its structure. It comes back as the value."""

    value: Any


class _NoTensor(TypeError):
    """The values are not all of one type and shape."""


def simplify(value: Any) -> Any:
    """The value as one of Python's own scalars, a list, a dict, a Cell or a Json."""
    if type(value) in _PLAIN or isinstance(value, Cell | Json):
        return value
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Mapping) or (hasattr(value, "columns") and hasattr(value, "items")):
        items = list(value.items())
        if len(dict(items)) < len(items):
            raise TypeError("two of its columns share a name; rename one")
        return dict(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple | range):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    unwrapped = unwrap(value)
    if unwrapped is not value:
        return simplify(unwrapped)
    if isinstance(value, str):
        return str.__str__(value)  # an enum's value, not its name
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(
        f"Muster cannot carry a {type(value).__name__}; convert it to numbers, text, bytes, or a "
        "list or dict of those"
    )


def _integers(values: list[int]) -> Cell:
    shape = (len(values),)
    try:
        return Cell(Type.I64, shape, np.array(values, np.int64), widens=True)
    except OverflowError:
        if min(values) < 0 or max(values) >= 2**64:
            raise TypeError("an integer does not fit 64 bits; push it as text") from None
        return Cell(Type.U64, shape, np.array(values, np.uint64))


def scalars(values: list[Any]) -> Cell | None:
    """A flat list of Python's own scalars, or None if it is anything else."""
    kinds, shape = set(map(type, values)), (len(values),)
    if not kinds:
        return Cell(Type.NULL, shape, [])
    if kinds == {int}:
        return _integers(values)
    if kinds <= {int, float}:
        if int in kinds and any(type(v) is int and abs(v) > _EXACT_IN_F64 for v in values):
            raise TypeError("it mixes floats with an integer that is too large to widen exactly")
        return Cell(Type.F64, shape, np.array(values, np.float64))
    if kinds == {bool}:
        return Cell(Type.BOOL, shape, np.array(values, np.bool_))
    if kinds == {str}:
        return Cell(Type.TEXT, shape, [value.encode() for value in values])
    if kinds == {bytes}:
        return Cell(Type.BYTES, shape, values)
    return None


def _jsonable(value: Any) -> Any:
    value = simplify(value)
    if isinstance(value, bytes):
        raise TypeError(
            "bytes cannot be part of an irregular list; give them a column of their own"
        )
    if isinstance(value, Cell):
        return value.to_python()
    return value.value if isinstance(value, Json) else value


def _json(values: list[Any], shape: tuple[int, ...]) -> Cell:
    texts = [json.dumps(value, ensure_ascii=False, default=_jsonable) for value in values]
    return Cell(Type.JSON, shape, [text.encode() for text in texts])


def _widened(cell: Cell, to: Type) -> Cell:
    if cell.type is to:
        return cell
    if not cell.widens or to not in (Type.F16, Type.F32, Type.F64):
        raise _NoTensor(f"it mixes {cell.type.name.lower()} and {to.name.lower()}")
    with np.errstate(over="ignore"):
        floats = cell.data.astype(to.dtype)
    if floats.tolist() != cell.data.tolist():
        raise TypeError("it mixes floats with an integer that is too large to widen exactly")
    return Cell(to, cell.shape, floats)


def join(cells: list[Cell], shape: tuple[int, ...]) -> Cell:
    """The elements of all the cells, which must be of one type."""
    typed = [cell for cell in cells if cell.type is not Type.NULL]
    if not typed:
        return Cell(Type.NULL, shape, [])
    firm = next((cell.type for cell in typed if not cell.widens), None)
    typed = [_widened(cell, firm or Type.I64) for cell in typed]
    if typed[0].type.is_string:
        return Cell(typed[0].type, shape, [string for cell in typed for string in cell.data])
    return Cell(typed[0].type, shape, concatenate(typed), widens=firm is None)


def _tensor(value: Any) -> Cell:
    value = simplify(value)
    if isinstance(value, Cell):
        return value
    if isinstance(value, Json):
        return _json([value.value], ())
    if not isinstance(value, list):
        if (scalar := scalars([value])) is None:
            raise _NoTensor
        scalar.shape = ()
        return scalar
    if (flat := scalars(value)) is not None:
        return flat
    items = [_tensor(item) for item in value]
    if len({item.shape for item in items}) > 1:
        raise _NoTensor
    return join(items, (len(items), *items[0].shape))


def cell_of(value: Any) -> Cell:
    """`value` is simplified, and neither None nor a dict.

    A list that is no tensor, such as one of dicts, becomes a list of JSON values.
    """
    try:
        cell = _tensor(value)
    except _NoTensor:
        return _json(value, (len(value),))
    # torch.tensor([]) and np.array([]) are floats only for want of anything to go by.
    if cell.shape == (0,) and cell.type in (Type.F32, Type.F64):
        return Cell(Type.NULL, cell.shape, [])
    return cell
