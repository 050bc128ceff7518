"""Reduces any value that a user gives to one of a few forms, by the protocols that it offers."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from muster._convert import arrow_arrays, pandas_columns, torch_tensors
from muster._convert.dlpack import from_dlpack
from muster._convert.flat_array import FlatArray
from muster._convert.logical_values import LogicalScalar, from_logical_scalar
from muster._convert.numpy_arrays import from_numpy

_PLAIN_TYPES = frozenset({bool, int, float, str, bytes, list, dict, type(None)})


@dataclasses.dataclass(frozen=True)
class Json:
    """Marks a value to be carried as JSON, whatever its structure. It comes back as the value."""

    value: Any


Json.__module__ = "muster"  # so that a pickle of one does not name a private module


def _read_array(value: Any) -> Any:
    """An array as a FlatArray or, if it holds more than numbers, as Python's own containers.

    A value that is no array is returned as it is.
    """
    if isinstance(value, np.ndarray | np.generic):
        return from_numpy(np.asanyarray(value))
    if torch_tensors.is_tensor(value):
        dense = torch_tensors.to_dense(value)
        return from_dlpack(dense) if torch_tensors.is_tensor(dense) else dense
    if pandas_columns.is_pandas(value):
        return pandas_columns.from_pandas(value)
    if arrow_arrays.is_producer(value):
        return arrow_arrays.from_arrow(value)
    # TensorFlow aborts the process if it is asked to export text.
    if hasattr(value, "__dlpack__") and getattr(getattr(value, "dtype", None), "is_numeric", True):
        try:
            return from_dlpack(value)
        except Exception:  # such as for JAX's arrays on several devices, or TensorFlow's on a GPU
            if not hasattr(value, "__array__"):
                raise
    if hasattr(value, "__array__"):
        return from_numpy(np.asarray(value))
    if hasattr(value, "toarray"):  # SciPy's sparse arrays
        return value.toarray()
    return value


def simplify(value: Any) -> Any:
    """The value as one of Python's own scalars, a list, a dict, a FlatArray or a Json.

    The items of a list or dict are left as they are. Raises TypeError for any other kind of value.
    """
    if type(value) in _PLAIN_TYPES or isinstance(value, Json):
        return value
    if isinstance(value, FlatArray):
        return value if value.shape or value.valid is None else None
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Mapping):
        return dict(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple | range):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if (contents := _read_array(value)) is not value:
        return simplify(contents)
    if isinstance(value, LogicalScalar):
        return from_logical_scalar(value)
    if isinstance(value, str):
        return str.__str__(value)  # an enum's value, not its name
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise TypeError(
        f"Muster cannot carry a {type(value).__name__}; convert it to numbers, text, bytes, or a "
        "list or dict of those"
    )
