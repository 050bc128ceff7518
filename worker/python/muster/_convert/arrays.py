"""Other libraries' arrays and tensors, as flat runs of numbers."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from muster import _native
from muster._base.column_types import Array, Type, widen_bf16


@dataclass(slots=True)
class Cell:
    """Elements of one type, with a shape."""

    type: Type
    shape: tuple[int, ...]
    data: Any  # a flat NumPy array, a list of encoded strings, or a tensor on a GPU
    widens: bool = False  # Python's own integers

    @property
    def on_device(self) -> bool:
        return not isinstance(self.data, np.ndarray | list)

    def device_tensor(self) -> Any:
        """For work on the GPU, which Muster can ask only of torch."""
        if not is_torch(self.data):
            raise TypeError(
                "a GPU array in such a place must be torch's; copy it to the host first"
            )
        return self.data

    def to_python(self) -> Any:
        if self.on_device:
            return self.device_tensor().tolist()
        data = widen_bf16(self.data) if self.type is Type.BF16 else self.data
        return data.reshape(self.shape).tolist()


class _HostMemory:
    """Shows NumPy a tensor's memory, and keeps the tensor alive for it."""

    def __init__(self, tensor: _native.Tensor, **interface: Any) -> None:
        self.tensor = tensor
        self.__array_interface__ = {"version": 3, **interface}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _plain_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if hasattr(tensor, "full_tensor"):
        raise TypeError("it is a DTensor; push its .to_local() or its .full_tensor()")
    tensor = tensor.detach()
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if not tensor.is_cuda or torch.version.hip:
        tensor = tensor.cpu()
    return tensor.as_subclass(torch.Tensor).resolve_conj().resolve_neg().contiguous()


def borrow(source: Any) -> _native.Tensor:
    """An older torch has only __dlpack__, which has to be told the current stream."""
    if not (is_torch(source) and source.is_cuda):
        return _native.Tensor(source)
    cuda = sys.modules["torch"].cuda
    with cuda.device(source.device):
        return _native.Tensor(source, cuda.current_stream().cuda_stream)


def _from_dlpack(source: Any) -> Cell:
    tensor = borrow(source)
    code, shape, strides, _, device, address = tensor.describe()
    kind = Type(code)
    if 0 in shape:
        return Cell(kind, tuple(shape), np.empty(0, kind.dtype))
    if device >= 0:
        return Cell(kind, tuple(shape), source if is_torch(source) else tensor)
    if not address:
        raise TypeError("the tensor has no data")
    memory = _HostMemory(
        tensor,
        typestr=kind.dtype.str,
        shape=tuple(shape),
        strides=tuple(strides),
        data=(address, True),
    )
    return Cell(kind, tuple(shape), np.asarray(memory).ravel())


def _from_numpy(array: Array) -> Any:
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        if array.ndim > 1:
            raise TypeError("only whole rows can be masked; fill the array, and push the mask too")
        mask = np.ma.getmaskarray(array)
        pairs = zip(array.data.ravel(), mask.ravel(), strict=True)
        values = [None if masked else value for value, masked in pairs]
        return values if array.ndim else values[0]
    dtype = array.dtype
    if dtype.names:
        return {name: array[name] for name in dtype.names}
    if dtype.kind in "OSTU":
        return array.tolist()
    if dtype.name == "bfloat16":
        return Cell(Type.BF16, array.shape, np.asarray(array).ravel().view(np.uint16))
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"Muster has no type for {dtype}; convert it to real numbers or text")
    flat = np.ascontiguousarray(array, dtype.newbyteorder("=")).ravel()
    return Cell(Type(_native.Tensor(flat).describe()[0]), array.shape, flat)


def _from_arrow(array: Any) -> Any:
    """NumPy would read a null as NaN, and make floats of the integers beside it."""
    present = np.asarray(array.drop_null())
    if present.dtype.kind not in "biuf" or present.ndim != 1:
        return array.to_pylist()
    missing = np.asarray(array.is_null())
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return _from_numpy(np.ma.array(values, mask=missing))


def _from_pandas(column: Any) -> Any:
    """NaN is a value in a column of plain floats, and marks a missing one in any other."""
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(column.dtype, np.dtype) and dtype.kind != "O":
        return _from_numpy(np.asarray(column))
    missing = np.asarray(column.isna())
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return _from_numpy(np.ma.array(column.to_numpy(dtype, na_value=0), mask=missing))
    return [None if absent else value for value, absent in zip(column, missing, strict=True)]


def unwrap(value: Any) -> Any:
    """An array as a Cell or, if it holds more than numbers, as Python's own containers.

    Anything else comes back as it is.
    """
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(np.asanyarray(value))
    if is_torch(value):
        plain = _plain_torch(value)
        return plain if isinstance(plain, list) else _from_dlpack(plain)
    if hasattr(value, "to_pylist"):
        return _from_arrow(value)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    if hasattr(value, "isna") and hasattr(value, "dtype"):
        return _from_pandas(value)
    if hasattr(value, "__array__"):
        return _from_numpy(np.asarray(value))
    return value


def concatenate(cells: list[Cell]) -> Any:
    """The numbers of cells of one type, end to end. Those on a GPU stay there."""
    if len(cells) == 1:
        return cells[0].data
    on_device = [cell.data for cell in cells if cell.on_device]
    if not on_device:
        return np.concatenate([cell.data for cell in cells])
    if not all(map(is_torch, on_device)):
        raise TypeError("a list of GPU arrays must be torch's; stack others into one array")
    torch, first = sys.modules["torch"], on_device[0]
    parts = [
        cell.data if cell.on_device else torch.from_numpy(cell.data.copy()).view(first.dtype)
        for cell in cells
        if cell.on_device or cell.data.size
    ]
    return torch.cat([part.reshape(-1).to(first.device) for part in parts])
