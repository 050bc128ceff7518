"""The form that every library's arrays are converted to before they become columns."""

import dataclasses
import math
from typing import Any

import numpy as np

from muster._base.column_types import Array, Type, to_numpy
from muster._base.logical_types import DECIMAL, NUMPY_UNITS, to_values
from muster._base.typed_json import decode_strings
from muster._convert import torch_tensors
from muster._native import merge_logical_types

_INEXACT = "it mixes floats with an integer that is too large to widen exactly"
MAX_EXACT_IN_F64 = 2**53


class NotRectangular(TypeError):
    """Some values are not all of one type and shape, so no one array can hold them."""


@dataclasses.dataclass(slots=True)
class FlatArray:
    """Elements of one type, in row-major order, and the shape that they fill."""

    type: Type
    shape: tuple[int, ...]
    data: Any  # a 1-d NumPy array, a list of encoded strings, or a tensor on a GPU
    widens: bool = False  # integers of Python or a frame, which join floats or decimals beside them
    logical: str | None = None  # what the elements stand for; see _base.logical_types
    valid: Array | None = None  # false for each missing element, whose data is zero or empty

    def __post_init__(self) -> None:
        """Drops `valid` if no element is missing."""
        if self.valid is not None and self.valid.all():
            self.valid = None

    @property
    def on_gpu(self) -> bool:
        """Whether the data is a GPU tensor, and not a NumPy array or a list."""
        return not isinstance(self.data, np.ndarray | list)

    def to_python(self) -> Any:
        """The elements as a Python scalar, or as nested lists. A missing one is None."""
        if self.on_gpu:
            return torch_tensors.check_gpu_tensor(self.data).tolist()
        if self.type.is_number and not self.logical and self.valid is None:
            return to_numpy(self.data, self.type).reshape(self.shape).tolist()
        if self.type.is_number:
            values = to_numpy(self.data, self.type).tolist()
        else:
            values = decode_strings(self.data, self.type)
        values = to_values(values, self.logical) if self.logical else values
        size = math.prod(self.shape)
        cells = np.fromiter(values or [None] * size, object, size)
        if self.valid is not None:
            cells[~self.valid] = None
        return cells.reshape(self.shape).tolist()

    def slice(self, start: int, end: int) -> "FlatArray":
        """A view of the items from `start` up to `end` along the first dimension, on the host."""
        size = math.prod(self.shape[1:])
        part = slice(start * size, end * size)
        valid = None if self.valid is None else self.valid[part]
        shape = (end - start, *self.shape[1:])
        return FlatArray(self.type, shape, self.data[part], self.widens, self.logical, valid)

    def item(self, index: int) -> "FlatArray | None":
        """A view of one item along the first dimension, or None if it is one missing element."""
        item = self.slice(index, index + 1)
        item.shape = self.shape[1:]
        return item if item.shape or item.valid is None else None

    def take(self, indices: Array, valid: Array) -> "FlatArray":
        """The elements at `indices` of a 1-d array on the host; missing where `valid` is false."""
        valid = valid.copy()
        if self.valid is not None:
            valid[valid] = self.valid[indices[valid]]
        chosen = indices[valid]
        data = [self.data[i] for i in chosen] if isinstance(self.data, list) else self.data[chosen]
        taken = dataclasses.replace(self, shape=valid.shape, data=data, valid=valid)
        taken.insert_blanks(valid)
        return taken

    def insert_blanks(self, valid: Array) -> None:
        """Inserts a placeholder into `data` wherever `valid` is false."""
        if self.type is Type.NULL:
            return
        if self.type.is_string:
            strings = iter(self.data)
            self.data = [next(strings) if present else b"" for present in valid]
        elif self.on_gpu:
            tensor = torch_tensors.check_gpu_tensor(self.data).reshape(-1)
            self.data = tensor[np.maximum(np.cumsum(valid) - 1, 0).tolist()]
        else:
            spaced = np.zeros(len(valid), self.data.dtype)
            spaced[valid] = self.data
            self.data = spaced


def _from_integers(values: list[int]) -> FlatArray:
    """Converts integers to i64 or, if that overflows, u64. Raises TypeError if neither fits."""
    shape = (len(values),)
    try:
        return FlatArray(Type.I64, shape, np.array(values, np.int64), widens=True)
    except OverflowError:
        if min(values) < 0 or max(values) >= 2**64:
            raise TypeError("an integer does not fit 64 bits; push it as text") from None
        return FlatArray(Type.U64, shape, np.array(values, np.uint64))


def from_scalars(values: list[Any]) -> FlatArray | None:
    """Converts a list of Python's own scalars of one kind. Gives None for any other list.

    None is a missing element. Integers among floats become f64. Raises TypeError for an integer
    too large for its type.
    """
    kinds, shape = set(map(type, values)), (len(values),)
    if not kinds:
        return FlatArray(Type.NULL, shape, [])
    if type(None) in kinds:
        array = from_scalars([value for value in values if value is not None])
        if array is not None:
            array.shape, array.valid = shape, np.array([value is not None for value in values])
            array.insert_blanks(array.valid)
        return array
    if kinds == {int}:
        return _from_integers(values)
    if kinds <= {int, float}:
        if int in kinds and any(type(v) is int and abs(v) > MAX_EXACT_IN_F64 for v in values):
            raise TypeError(_INEXACT)
        return FlatArray(Type.F64, shape, np.array(values, np.float64))
    if kinds == {bool}:
        return FlatArray(Type.BOOL, shape, np.array(values, np.bool_))
    if kinds == {str}:
        return FlatArray(Type.TEXT, shape, [value.encode() for value in values])
    if kinds == {bytes}:
        return FlatArray(Type.BYTES, shape, values)
    return None


def _widen(array: FlatArray, target: Type) -> FlatArray:
    """Returns the array in the target type. Only Python's integers may change, and only to floats.

    Raises NotRectangular for any other change, and TypeError if a value would be rounded.
    """
    if array.type is target:
        return array
    if not array.widens or target not in (Type.F16, Type.F32, Type.F64):
        raise NotRectangular(f"it mixes {array.type.name.lower()} and {target.name.lower()}")
    with np.errstate(over="ignore"):
        floats = array.data.astype(target.dtype)
    if floats.tolist() != array.data.tolist():
        raise TypeError(_INEXACT)
    return FlatArray(target, array.shape, floats)


def change_unit(times: Array, unit: str, stored: Type) -> Array:
    """Counts datetime64 or timedelta64 values, none of them NaT, in another of NumPy's units.

    Raises TypeError if a count would be rounded, or overflow the type `stored`.
    """
    dtype = f"{times.dtype.kind}8[{unit}]"
    ticks = times.astype(dtype).astype(stored.dtype)
    if (ticks.astype(dtype).astype(times.dtype) != times).any():
        raise TypeError(
            f"a {times.dtype} does not fit the unit {unit}; convert it to one that fits"
        )
    return ticks


def _integers_to_decimals(array: FlatArray) -> FlatArray:
    """Returns an array of integers as decimals."""
    texts = [b"%d" % value for value in array.data.tolist()]
    digits = max((len(text.lstrip(b"-")) for text in texts), default=1)
    return FlatArray(Type.TEXT, array.shape, texts, logical=f"{DECIMAL}{digits},0")


def _to_one_logical_type(arrays: list[FlatArray]) -> list[FlatArray]:
    """Gives arrays the logical type that holds all their values, with times in the finest unit.

    Python's integers join decimals. Raises NotRectangular if there is no such type.
    """
    kinds = {array.logical for array in arrays}
    if len(kinds) == 1:
        return arrays
    if any(kind and kind.startswith(DECIMAL) for kind in kinds):
        arrays = [_integers_to_decimals(array) if array.widens else array for array in arrays]
    merged = arrays[0].logical
    for kind in {array.logical for array in arrays}:
        if not (merged := merged and kind and merge_logical_types(merged, kind)):
            raise NotRectangular(
                "it mixes kinds of values, such as dates and timestamps, timestamps with and "
                "without a zone, or decimals and floats; convert them to one"
            )
    converted = [dataclasses.replace(array, logical=merged) for array in arrays]
    for array, old in zip(converted, arrays, strict=True):
        if merged and old.logical and old.type is Type.I64 and old.logical[2] != merged[2]:
            times = array.data.view(f"m8[{NUMPY_UNITS[old.logical[2]]}]")
            array.data = change_unit(times, NUMPY_UNITS[merged[2]], array.type)
    return converted


def concatenate(arrays: list[FlatArray], shape: tuple[int, ...]) -> FlatArray:
    """Joins arrays end to end, under a new shape. Those on a GPU stay there.

    Python's integers widen to the floats beside them, and an array with no values fits any type.
    Any other mix of types raises NotRectangular.
    """
    typed = [array for array in arrays if array.type is not Type.NULL]
    typed = [array for array in typed if 0 not in array.shape] or typed[:1]
    valid = None
    if any(array.valid is not None for array in arrays):
        valid = np.concatenate([_validity(array) for array in arrays])
    if not typed:
        return FlatArray(Type.NULL, shape, [], valid=valid)
    typed = _to_one_logical_type(typed)
    fixed_type = next((array.type for array in typed if not array.widens), None)
    joined_type = fixed_type or Type.I64
    parts = [_widen(array, joined_type).data for array in typed]
    data: Any
    if joined_type.is_string:
        data = [string for part in parts for string in part]
    elif len(parts) == 1:
        data = parts[0]
    elif any(array.on_gpu for array in typed):
        data = torch_tensors.concatenate_on_gpu(parts)
    else:
        data = np.concatenate(parts)
    joined = FlatArray(joined_type, shape, data, fixed_type is None, typed[0].logical, valid)
    has_data = [array.type is not Type.NULL for array in arrays]
    if valid is not None and not all(has_data):
        joined.insert_blanks(np.repeat(has_data, [math.prod(array.shape) for array in arrays]))
    return joined


def _validity(array: FlatArray) -> Array:
    """Whether each of an array's elements is present."""
    return np.ones(math.prod(array.shape), np.bool_) if array.valid is None else array.valid
