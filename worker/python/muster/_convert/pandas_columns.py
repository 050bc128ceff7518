"""Reads the frames and columns of pandas.

Only a column that pandas keeps in Arrow's layout goes through Arrow. To export any other, pandas
would need pyarrow, turn NaN into null, refuse tensors in cells and add the index as a column.
"""

import sys
from typing import Any

import numpy as np

from muster._base.column_types import Type
from muster._convert.arrow_arrays import from_arrow, to_dict
from muster._convert.logical_values import from_numpy_times, zone_name
from muster._convert.numpy_arrays import NUMBER_KINDS, from_numpy


def is_pandas(value: object) -> bool:
    """Whether the value is a DataFrame, Series, Index or array of pandas, or its NA or NaT."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return False
    kinds = (pandas.DataFrame, pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)
    return isinstance(value, kinds) or value is pandas.NA or value is pandas.NaT


def _from_column(column: Any) -> Any:
    """Converts a Series, Index or array to a FlatArray, or to a list with None for missing rows."""
    import pandas

    if isinstance(column.dtype, pandas.CategoricalDtype):
        column = pandas.Categorical(column)
        categories, valid = _from_column(column.categories), column.codes >= 0
        if isinstance(categories, list | dict):
            return [value if ok else None for value, ok in zip(column, valid, strict=True)]
        return categories.take(column.codes, valid)
    if hasattr(column.dtype, "pyarrow_dtype"):
        return from_arrow(pandas.array(column).__arrow_array__())
    if isinstance(column.dtype, pandas.DatetimeTZDtype):
        instants = column.to_numpy(f"datetime64[{column.dtype.unit}]")
        return from_numpy_times(instants, zone_name(column.dtype.tz))
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    if isinstance(column.dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(np.asarray(column))
    missing = np.asarray(column.isna())
    if isinstance(dtype, np.dtype) and dtype.kind in NUMBER_KINDS:
        return from_numpy(np.ma.array(column.to_numpy(dtype, na_value=0), mask=missing))
    return [None if absent else value for value, absent in zip(column, missing, strict=True)]


def from_pandas(value: Any) -> Any:
    """Converts a frame to a dict of its columns, NA to None, and a column to a FlatArray or list.

    NaN means missing, except among plain floats.
    """
    import pandas

    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.DataFrame):
        return to_dict(list(value.items()))
    values = _from_column(value)
    # pandas makes floats of a batch's integers if one of them is missing.
    if getattr(values, "type", None) is Type.I64 and not values.logical:
        values.widens = True
    return values
