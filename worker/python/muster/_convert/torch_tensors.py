"""All that the conversions need of torch, which is imported only if the program uses it."""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from muster._base.column_types import Array, Type
from muster._base.optional import needs_package
from muster._native import TensorView

if TYPE_CHECKING:
    from torch import Tensor


def is_tensor(value: object) -> "TypeGuard[Tensor]":
    """Whether the value is a torch tensor. It does not import torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def check_gpu_tensor(array: object) -> "Tensor":
    """Returns a GPU array unchanged if it is a torch tensor, and otherwise raises TypeError.

    Muster can index and convert GPU data only through torch.
    """
    if not is_tensor(array):
        raise TypeError("a GPU array in such a place must be torch's; copy it to the host first")
    return array


def to_dense(tensor: "Tensor") -> "Tensor | list[Tensor]":
    """The values as a contiguous tensor on the host or a CUDA device; if nested, as a list.

    Raises TypeError for a DTensor.
    """
    import torch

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


def view(tensor: "Tensor") -> TensorView:
    """A TensorView of a tensor, with no copy. One on a GPU is tied to its device's current stream.

    An older torch has to be told that stream.
    """
    import torch

    if not tensor.is_cuda:
        return TensorView(tensor)
    with torch.cuda.device(tensor.device):
        return TensorView(tensor, torch.cuda.current_stream().cuda_stream)


def concatenate_on_gpu(parts: list[Any]) -> "Tensor":
    """Joins GPU tensors and NumPy arrays of one type into a flat tensor, on the first GPU."""
    on_gpu = [part for part in parts if not isinstance(part, np.ndarray)]
    if not all(map(is_tensor, on_gpu)):
        raise TypeError("a list of GPU arrays must be torch's; stack others into one array")
    import torch

    first = on_gpu[0]
    tensors = [
        part if is_tensor(part) else torch.from_numpy(part.copy()).view(first.dtype)
        for part in parts
        if is_tensor(part) or part.size
    ]
    return torch.cat([tensor.reshape(-1).to(first.device) for tensor in tensors])


def from_stored(array: Array, column_type: Type) -> "Tensor":
    """A fetched column's elements as a tensor of the type that was pushed, with no copy."""
    import torch

    if column_type is Type.BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def check_installed(feature: str) -> None:
    """Raises Unsupported, naming the feature, if torch cannot be imported."""
    with needs_package("torch", feature):
        import torch  # noqa: F401
