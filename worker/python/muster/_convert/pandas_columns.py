"""Reads the columns of pandas, and of the libraries that copy its interface.

They do not go through Arrow, for which pandas needs pyarrow, turns NaN into null, and adds the
index as a column.
"""

from typing import Any

import numpy as np

from muster._convert.numpy_arrays import NUMBER_KINDS, from_numpy


def is_frame(value: object) -> bool:
    """Whether the value has the interface of a pandas DataFrame."""
    return hasattr(value, "columns") and hasattr(value, "items")


def is_column(value: object) -> bool:
    """Whether the value has the interface of a pandas Series, Index or array."""
    return hasattr(value, "isna") and hasattr(value, "dtype")


def from_pandas(column: Any) -> Any:
    """Converts a pandas column to a FlatArray of numbers, or to a list with None for missing rows.

    NaN means missing, except among plain floats.
    """
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(column.dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(np.asarray(column))
    missing = np.asarray(column.isna())
    if isinstance(dtype, np.dtype) and dtype.kind in NUMBER_KINDS:
        return from_numpy(np.ma.array(column.to_numpy(dtype, na_value=0), mask=missing))
    return [None if absent else value for value, absent in zip(column, missing, strict=True)]
