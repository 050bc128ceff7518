"""Reads NumPy's arrays."""

from typing import Any

import numpy as np

from muster._base.column_types import Array, Type
from muster._convert.flat_array import FlatArray
from muster._native import TensorView

NUMBER_KINDS = "biuf"  # of a dtype: bool, signed, unsigned and floating


def from_numpy(array: Array) -> Any:
    """Converts numbers to a FlatArray, records to a dict of arrays, and all else to Python values.

    An array with masked rows gives a list with None for them. Raises TypeError for a dtype that
    Muster lacks, such as complex.
    """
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
        return FlatArray(Type.BF16, array.shape, np.asarray(array).ravel().view(np.uint16))
    if dtype.kind not in NUMBER_KINDS or dtype.itemsize > 8:
        raise TypeError(f"Muster has no type for {dtype}; convert it to real numbers or text")
    flat = np.ascontiguousarray(array, dtype.newbyteorder("=")).ravel()
    return FlatArray(Type(TensorView(flat).describe()[0]), array.shape, flat)
