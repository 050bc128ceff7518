"""Reads NumPy's arrays."""

from typing import Any

import numpy as np

from muster._base.column_types import Array, Type
from muster._convert.flat_array import FlatArray
from muster._convert.logical_values import from_numpy_times
from muster._convert.masked_rows import with_missing_rows
from muster._native import TensorView

NUMBER_KINDS = "biuf"  # of a dtype: bool, signed, unsigned and floating


def _from_masked(data: Array, missing: Array) -> Any:
    """Converts a masked array. A row that is masked as a whole is a missing row."""
    flat = from_numpy(data.ravel())
    if not isinstance(flat, FlatArray):
        return with_missing_rows(data, missing, ".data and .mask")
    flat = flat.take(np.arange(data.size), ~missing.ravel())
    flat.shape = data.shape
    if data.ndim <= 1:
        return flat
    whole = np.ravel(missing.reshape(len(data), -1).all(axis=1))
    return [None if masked else flat.item(row) for row, masked in enumerate(whole)]


def from_numpy(array: Array) -> Any:
    """Converts numbers to a FlatArray, records to a dict of arrays, and all else to Python values.

    Times give a FlatArray too, and what is masked is missing. Raises TypeError for a dtype that
    Muster lacks, such as complex.
    """
    dtype = array.dtype
    if dtype.names:
        return {name: array[name] for name in dtype.names}
    if np.ma.is_masked(array):
        return _from_masked(np.ma.getdata(array), np.ma.getmaskarray(array))
    if dtype.kind in "Mm":
        return from_numpy_times(np.asarray(array))
    if dtype.kind in "OSTU":
        return array.tolist()
    if dtype.name == "bfloat16":
        return FlatArray(Type.BF16, array.shape, np.asarray(array).ravel().view(np.uint16))
    if dtype.type.__module__ == "ml_dtypes":  # JAX's float8, int4 and the like
        for wider in (np.int8, np.float32):
            if np.can_cast(dtype, wider):
                return from_numpy(array.astype(wider))
    if dtype.kind not in NUMBER_KINDS or dtype.itemsize > 8:
        raise TypeError(f"Muster has no type for {dtype}; convert it to real numbers or text")
    flat = np.ascontiguousarray(array, dtype.newbyteorder("=")).ravel()
    return FlatArray(Type(TensorView(flat).describe()[0]), array.shape, flat)
