"""The column types of muster/types.h, and the names of nested columns."""

import enum
from typing import Any

import numpy as np
import numpy.typing as npt

from muster._native import COLUMN_FLAGS, COLUMN_TYPES

Array = npt.NDArray[Any]

RAGGED, REPEAT, WIDEN = COLUMN_FLAGS["RAGGED"], COLUMN_FLAGS["REPEAT"], COLUMN_FLAGS["WIDEN"]


class Type(enum.IntEnum):
    """enum muster_type."""

    NULL = COLUMN_TYPES["NULL"]
    BOOL = COLUMN_TYPES["BOOL"]
    I8 = COLUMN_TYPES["I8"]
    I16 = COLUMN_TYPES["I16"]
    I32 = COLUMN_TYPES["I32"]
    I64 = COLUMN_TYPES["I64"]
    U8 = COLUMN_TYPES["U8"]
    U16 = COLUMN_TYPES["U16"]
    U32 = COLUMN_TYPES["U32"]
    U64 = COLUMN_TYPES["U64"]
    F16 = COLUMN_TYPES["F16"]
    BF16 = COLUMN_TYPES["BF16"]
    F32 = COLUMN_TYPES["F32"]
    F64 = COLUMN_TYPES["F64"]
    TEXT = COLUMN_TYPES["TEXT"]
    BYTES = COLUMN_TYPES["BYTES"]
    JSON = COLUMN_TYPES["JSON"]
    DICT = COLUMN_TYPES["DICT"]

    @property
    def is_number(self) -> bool:
        """Whether it is a bool, an integer or a float."""
        return Type.BOOL <= self <= Type.F64

    @property
    def is_string(self) -> bool:
        """Whether it is text, bytes or JSON."""
        return Type.TEXT <= self <= Type.JSON

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the stored elements: uint16 for bf16, and uint8 for non-numbers."""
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


def to_numpy(stored: Array, column_type: Type) -> Array:
    """Returns a column's stored elements as they are, except that bf16's bits become f32."""
    if column_type is not Type.BF16:
        return stored
    widened = stored.astype(np.uint32)
    widened <<= 16
    return widened.view(np.float32)


def escape_key(key: str) -> str:
    """Escapes the dots and backslashes in a dict's key, for one part of a dotted column name."""
    return key.replace("\\", "\\\\").replace(".", "\\.")


def unescape_key(part: str) -> str:
    """Undoes escape_key: returns the dict's key for one part of a dotted column name."""
    return "\\".join(piece.replace("\\.", ".") for piece in part.split("\\\\"))
