"""Reads the arrays of any DLPack producer, torch among them."""

from typing import Any

import numpy as np

from muster._base.column_types import Type
from muster._convert import torch_tensors
from muster._convert.flat_array import FlatArray
from muster._native import TensorView


class _HostMemory:
    """Shows NumPy a tensor's memory, and keeps the tensor alive while NumPy uses it."""

    def __init__(self, view: TensorView, **interface: Any) -> None:
        """Exposes a tensor's host memory to NumPy, and keeps `view`, which owns it, alive.

        `interface` has the entries of NumPy's __array_interface__, such as shape and data.
        """
        self.view = view
        self.__array_interface__ = {"version": 3, **interface}


def from_dlpack(source: object) -> FlatArray:
    """Converts any array that supports DLPack to a FlatArray: its type, shape and elements.

    Data on a GPU stays there. Data on the host is copied only if it is not contiguous.
    """
    view = torch_tensors.view(source) if torch_tensors.is_tensor(source) else TensorView(source)
    code, sizes, strides, _, device, address = view.describe()
    column_type, shape = Type(code), tuple(sizes)
    if 0 in shape:
        return FlatArray(column_type, shape, np.empty(0, column_type.dtype))
    if device >= 0:
        return FlatArray(column_type, shape, source if torch_tensors.is_tensor(source) else view)
    if not address:
        raise TypeError("the tensor has no data")
    memory = _HostMemory(
        view,
        typestr=column_type.dtype.str,
        shape=shape,
        strides=tuple(strides),
        data=(address, True),
    )
    return FlatArray(column_type, shape, np.asarray(memory).ravel())
