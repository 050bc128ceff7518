"""The form that every library's arrays are converted to before they become columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from muster._base.column_types import Array, Type, to_numpy
from muster._convert import torch_tensors

_INEXACT = "it mixes floats with an integer that is too large to widen exactly"
MAX_EXACT_IN_F64 = 2**53


class NotRectangular(TypeError):
    """Some values are not all of one type and shape, so no one array can hold them."""


@dataclass(slots=True)
class FlatArray:
    """Elements of one type, in row-major order, and the shape that they fill."""

    type: Type
    shape: tuple[int, ...]
    data: Any  # a 1-d NumPy array, a list of encoded strings, or a tensor on a GPU
    widens: bool = False  # Python's own integers, which become floats beside other floats

    @property
    def on_gpu(self) -> bool:
        """Whether the data is a GPU tensor, and not a NumPy array or a list."""
        return not isinstance(self.data, np.ndarray | list)

    def to_python(self) -> Any:
        """The numbers as a Python scalar, or as nested lists."""
        if self.on_gpu:
            return torch_tensors.check_gpu_tensor(self.data).tolist()
        return to_numpy(self.data, self.type).reshape(self.shape).tolist()

    def insert_blanks(self, valid: Array) -> None:
        """Inserts a placeholder into `data` for each missing row, so that it has a scalar a row.

        `valid` has a bool for each row, which is false where the row is missing.
        """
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

    Integers among floats become f64. Raises TypeError for an integer too large for its type.
    """
    kinds, shape = set(map(type, values)), (len(values),)
    if not kinds:
        return FlatArray(Type.NULL, shape, [])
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


def concatenate(arrays: list[FlatArray], shape: tuple[int, ...]) -> FlatArray:
    """Joins arrays end to end, under a new shape. Those on a GPU stay there.

    Python's integers widen to the floats beside them. Any other mix of types raises NotRectangular.
    """
    typed = [array for array in arrays if array.type is not Type.NULL]
    if not typed:
        return FlatArray(Type.NULL, shape, [])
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
    return FlatArray(joined_type, shape, data, widens=fixed_type is None)
