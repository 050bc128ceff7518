"""All that the conversions need of torch, which is imported only if the program uses it."""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from muster._base.column_types import Array, Type
from muster._base.optional import needs_package
from muster._convert.masked_rows import with_missing_rows
from muster._native import MAX_PUSH_BYTES, TensorView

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


def _whole_local_tensor(tensor: Any) -> "Tensor":
    """A DTensor's local part, if that is all of it.

    Otherwise it raises TypeError: to get the rest takes a collective, which a push never starts.
    """
    mesh = tensor.device_mesh
    if mesh.get_coordinate() is None:
        raise TypeError("it is a DTensor of other ranks; push it from the ranks of its mesh")
    split = [
        placement
        for axis, placement in enumerate(tensor.placements)
        if not placement.is_replicate() and mesh.size(axis) > 1
    ]
    if split:
        by_rows = all(placement.is_shard(0) for placement in split)
        raise TypeError(
            f"it is a DTensor of which this rank has only a part, {tensor.placements}; push its "
            ".full_tensor(), which every rank of its mesh must call"
            + (", or its .to_local() for this rank's rows alone" if by_rows else "")
        )
    local: Tensor = tensor.to_local()
    return local


def _is_wrapper(tensor: "Tensor") -> bool:
    """Whether a tensor's class implements torch's operators, so its memory is not its values."""
    import torch

    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _check_memory(tensor: "Tensor") -> None:
    """Raises TypeError unless a tensor, or each one that it says it wraps, has all its elements.

    torch's own operators do not check that, and crash.
    """
    import torch

    if _is_wrapper(tensor):
        names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
        for inner in filter(is_tensor, (getattr(tensor, name) for name in names)):
            _check_memory(inner)
    elif tensor.layout == torch.strided and tensor.numel():
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in axes)
        if (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes():
            raise TypeError(
                "its storage has been freed or shrunk, as FSDP does after a forward; push a "
                ".clone() that was made before that"
            )


def _copy_out(wrapper: "Tensor") -> "Tensor":
    """Has a wrapper subclass copy its values to a plain tensor. Raises TypeError if it does not."""
    import torch

    # Two copies agree only if the subclass overwrote all that they held before.
    copies = [
        torch.full(wrapper.shape, fill, dtype=wrapper.dtype, device=wrapper.device)
        for fill in (0, 1)
    ]
    refusal = TypeError(
        f"a {type(wrapper).__name__} does not copy its values to a plain tensor; convert it to "
        "one with its own library's method, such as .dequantize()"
    )
    try:
        with torch.no_grad():
            for copy in copies:
                copy.copy_(wrapper)
        is_copied = torch.equal(*(copy.reshape(-1).view(torch.uint8) for copy in copies))
    except Exception as error:
        raise refusal from error
    if not is_copied:
        raise refusal
    return copies[0]


def to_dense(tensor: Any) -> "Tensor | list[Any] | None":
    """The values as a plain contiguous tensor, on the host or a CUDA device.

    A nested tensor, or one with masked rows, gives a list of rows, and a masked scalar None. It
    waits for a collective that is computing the tensor, but starts none. Raises TypeError, with the
    cure, if this process does not have the values or Muster has no type for them.
    """
    import torch

    if hasattr(tensor, "device_mesh") and hasattr(tensor, "to_local"):
        return to_dense(_whole_local_tensor(tensor))
    if hasattr(tensor, "trigger_wait"):  # an AsyncCollectiveTensor
        return to_dense(tensor.trigger_wait())
    if isinstance(tensor, torch.masked.MaskedTensor):
        missing = ~tensor.get_mask().to_dense().numpy(force=True)
        data = to_dense(tensor.get_data())
        rows: list[Any] | None = with_missing_rows(data, missing, ".get_data() and .get_mask()")
        return rows
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_meta or hasattr(tensor, "fake_mode"):
        raise TypeError("a meta or fake tensor has no values; push one that a real device computed")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise TypeError(
            "it is inside a transform of torch.func, such as vmap; return it from the transformed "
            "function, and push it from there"
        )
    if tensor.is_complex():
        raise TypeError("it is complex; push its .real and .imag as two columns")
    if tensor.numel() * tensor.element_size() > MAX_PUSH_BYTES:
        raise TypeError(
            f"its elements take more than a push's {MAX_PUSH_BYTES >> 30} GiB; push fewer rows at "
            "a time"
        )
    if tensor._is_zerotensor():
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    _check_memory(tensor)
    tensor = _copy_out(tensor) if _is_wrapper(tensor) else tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()  # holds every float8 exactly
    if not tensor.is_cuda or torch.version.hip:
        tensor = tensor.cpu()
    dense: Tensor = tensor.as_subclass(torch.Tensor).resolve_neg().contiguous()
    return dense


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
