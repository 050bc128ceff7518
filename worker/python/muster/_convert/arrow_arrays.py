"""Reads pyarrow's arrays."""

from typing import Any

import numpy as np

from muster._convert.numpy_arrays import NUMBER_KINDS, from_numpy


def from_arrow(array: Any) -> Any:
    """Converts an array as from_numpy does, but a null is a missing row and never a NaN."""
    present = np.asarray(array.drop_null())
    if present.dtype.kind not in NUMBER_KINDS or present.ndim != 1:
        return array.to_pylist()
    missing = np.asarray(array.is_null())
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return from_numpy(np.ma.array(values, mask=missing))
