"""The column types of muster/types.h, and the names of nested columns."""

import enum
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

RAGGED, REPEAT, WIDEN = 1, 2, 4


class Type(enum.IntEnum):
    NULL = 0
    BOOL = 1
    I8 = 2
    I16 = 3
    I32 = 4
    I64 = 5
    U8 = 6
    U16 = 7
    U32 = 8
    U64 = 9
    F16 = 10
    BF16 = 11
    F32 = 12
    F64 = 13
    TEXT = 14
    BYTES = 15
    JSON = 16
    DICT = 17

    @property
    def is_number(self) -> bool:
        return Type.BOOL <= self <= Type.F64

    @property
    def is_string(self) -> bool:
        return Type.TEXT <= self <= Type.JSON

    @property
    def dtype(self) -> np.dtype[Any]:
        """How NumPy holds the elements. It has no bf16, so those are held as their bits."""
        dtype: np.dtype[Any] = np.dtype(_DTYPES.get(self, np.uint8))
        return dtype


_DTYPES: dict[Type, Any] = {
    Type.BOOL: np.bool_,
    Type.I8: np.int8,
    Type.I16: np.int16,
    Type.I32: np.int32,
    Type.I64: np.int64,
    Type.U16: np.uint16,
    Type.U32: np.uint32,
    Type.U64: np.uint64,
    Type.F16: np.float16,
    Type.BF16: np.uint16,
    Type.F32: np.float32,
    Type.F64: np.float64,
}


def widen_bf16(bits: Array) -> Array:
    widened = bits.astype(np.uint32)
    widened <<= 16
    return widened.view(np.float32)


def escape(key: str) -> str:
    """A dict's key as one part of a column's name, in which dots nest."""
    return key.replace("\\", "\\\\").replace(".", "\\.")


def unescape(part: str) -> str:
    return "\\".join(piece.replace("\\.", ".") for piece in part.split("\\\\"))
