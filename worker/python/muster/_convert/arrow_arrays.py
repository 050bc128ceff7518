"""Reads the arrays and data frames of any library that has the Arrow PyCapsule interface."""

from typing import Any

import numpy as np

from muster._base.optional import is_installed, needs_package
from muster._convert.numpy_arrays import NUMBER_KINDS, from_numpy


def is_producer(value: object) -> bool:
    """Whether the value can export itself as Arrow data."""
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def _to_pyarrow(producer: object) -> Any:
    """An Arrow producer's data as a pyarrow Array or ChunkedArray: of structs, for a data frame."""
    with needs_package("pyarrow", f"pushing a {type(producer).__name__}"):
        import pyarrow
    return producer if isinstance(producer, pyarrow.Array) else pyarrow.chunked_array(producer)


def from_arrow(producer: object) -> Any:
    """Converts an Arrow producer's numbers to a FlatArray, and its other data to Python's values.

    A null is a missing row, not a NaN: numbers with nulls give a list that has None for them.
    """
    # Another library's own conversion to NumPy keeps the types inside its lists, and needs no
    # pyarrow. It loses only the nulls among numbers, which become NaN.
    if hasattr(producer, "__array__") and not type(producer).__module__.startswith("pyarrow"):
        converted = np.asarray(producer)
        has_nan = converted.ndim == 1 and converted.dtype.kind == "f" and np.isnan(converted).any()
        if not has_nan or not is_installed("pyarrow"):
            return from_numpy(converted)
    array = _to_pyarrow(producer)
    present = np.asarray(array.drop_null())
    if present.dtype.kind not in NUMBER_KINDS or present.ndim != 1:
        return array.to_pylist()
    missing = np.asarray(array.is_null())
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return from_numpy(np.ma.array(values, mask=missing))


def frame_columns(producer: object) -> list[tuple[str, Any]] | None:
    """The name and values of each column of an Arrow data frame, or None if it is no data frame."""
    # Polars' own columns convert as they would one by one. Its Arrow export would give an Object
    # column as addresses, and its lists would lose their types.
    if hasattr(producer, "get_columns"):
        return [(column.name, column) for column in producer.get_columns()]
    rows = _to_pyarrow(producer)
    import pyarrow

    if not pyarrow.types.is_struct(rows.type):
        return None
    return [(field.name, values) for field, values in zip(rows.type, rows.flatten(), strict=True)]
