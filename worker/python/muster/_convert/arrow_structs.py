"""Reaches the structs and buffers of Arrow's C data interface through a producer's capsules.

https://arrow.apache.org/docs/format/CDataInterface.html
"""

import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from muster._base.column_types import Array

T = TypeVar("T")


class ArrowSchema(ctypes.Structure):
    """struct ArrowSchema."""


class ArrowArray(ctypes.Structure):
    """struct ArrowArray."""


_Release = CFUNCTYPE(None, c_void_p)
ArrowSchema._fields_ = [
    ("format", c_char_p),
    ("name", c_char_p),
    ("metadata", c_void_p),
    ("flags", c_int64),
    ("n_children", c_int64),
    ("children", POINTER(POINTER(ArrowSchema))),
    ("dictionary", POINTER(ArrowSchema)),
    ("release", _Release),
    ("private_data", c_void_p),
]
ArrowArray._fields_ = [
    ("length", c_int64),
    ("null_count", c_int64),
    ("offset", c_int64),
    ("n_buffers", c_int64),
    ("n_children", c_int64),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(ArrowArray))),
    ("dictionary", POINTER(ArrowArray)),
    ("release", _Release),
    ("private_data", c_void_p),
]


class _ArrowArrayStream(ctypes.Structure):
    """The first members of struct ArrowArrayStream, which its capsule releases."""

    _fields_ = (
        ("get_schema", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_next", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_last_error", CFUNCTYPE(c_char_p, c_void_p)),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Slice:
    """`count` items of an Arrow array, from `start` on. It is valid until the array is released."""

    def __init__(
        self, schema: ArrowSchema, array: ArrowArray | None, start: int = 0, count: int = -1
    ) -> None:
        """Takes all the items if `count` is negative. With no array, there are none."""
        self.schema = schema
        self.format: str = schema.format.decode()
        self.name: str = (schema.name or b"").decode()
        self._array = array
        self.start: int = start + array.offset if array else 0  # in the array's buffers
        self.count: int = 0 if not array else array.length if count < 0 else count

    def metadata(self) -> dict[bytes, bytes]:
        """The field's metadata, which is a count of pairs, and then each string after its size."""
        if not (address := self.schema.metadata):
            return {}
        strings, at = [], address + 4
        for _ in range(2 * ctypes.c_int32.from_address(address).value):
            size = ctypes.c_int32.from_address(at).value
            strings.append(ctypes.string_at(at + 4, size))
            at += 4 + size
        return dict(zip(strings[::2], strings[1::2], strict=True))

    def child(self, index: int, start: int = 0, count: int = -1) -> "Slice":
        """Some items of a child array, or all of them."""
        array = self._array.children[index].contents if self._array else None
        return Slice(self.schema.children[index].contents, array, start, count)

    def dictionary(self) -> "Slice":
        """All the values that a dictionary-encoded array's items refer to."""
        array = self._array.dictionary.contents if self._array else None
        return Slice(self.schema.dictionary.contents, array)

    def bytes_at(self, buffer: int, first: int, size: int) -> bytes:
        """A copy of `size` bytes of a buffer, from `first` on."""
        if not self._array or not size:
            return b""
        return (ctypes.c_char * size).from_address(self._array.buffers[buffer] + first).raw

    def numbers(self, buffer: int, dtype: npt.DTypeLike, extra: int = 0) -> Array:
        """A copy of each item's number in a buffer, and of `extra` more, as offsets need."""
        if not self.count:
            return np.zeros(extra, dtype)
        size = np.dtype(dtype).itemsize
        raw = self.bytes_at(buffer, self.start * size, (self.count + extra) * size)
        return np.frombuffer(raw, dtype)

    def bits(self, buffer: int) -> Array:
        """Each item's bit in a buffer, as a bool."""
        first, skipped = divmod(self.start, 8)
        raw = self.bytes_at(buffer, first, self.count and (skipped + self.count + 7) // 8)
        bits = np.unpackbits(np.frombuffer(raw, np.uint8), bitorder="little")
        return bits[skipped : skipped + self.count].view(np.bool_)

    def valid(self) -> Array:
        """Whether each item is not null, for a type that has a validity bitmap."""
        if self._array and self._array.null_count and self._array.buffers[0]:
            return self.bits(0)
        return np.ones(self.count, np.bool_)


def read_chunks(producer: Any, read: Callable[[Slice], T]) -> list[T]:
    """Calls `read` on each array that a producer exports, or on an empty one if there is none.

    Raises ValueError if the producer's stream fails.
    """
    if hasattr(producer, "__arrow_c_array__"):
        capsules = producer.__arrow_c_array__()
        schema = ArrowSchema.from_address(_capsule_pointer(capsules[0], b"arrow_schema"))
        array = ArrowArray.from_address(_capsule_pointer(capsules[1], b"arrow_array"))
        return [read(Slice(schema, array))]

    capsule = producer.__arrow_c_stream__()
    address = _capsule_pointer(capsule, b"arrow_array_stream")
    stream = _ArrowArrayStream.from_address(address)

    def fetch(getter: Any, out: ArrowSchema | ArrowArray) -> bool:
        """Fills in `out` by one of the stream's functions. Returns false at the stream's end."""
        if code := getter(address, ctypes.addressof(out)):
            message = stream.get_last_error(address)
            raise ValueError(message.decode(errors="replace") if message else os.strerror(code))
        return bool(out.release)

    schema, array, chunks = ArrowSchema(), ArrowArray(), []
    try:
        fetch(stream.get_schema, schema)
        while fetch(stream.get_next, array):
            chunks.append(read(Slice(schema, array)))
            array.release(ctypes.addressof(array))
        return chunks or [read(Slice(schema, None))]
    finally:
        for struct in array, schema:
            if struct.release:
                struct.release(ctypes.addressof(struct))
