"""Looks inside samples and batches of any structure: their columns, and whether two are equal."""

import copy
import dataclasses
from collections.abc import Hashable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from muster._base.column_types import Array

Column = Array | list[Any]  # with an entry for each row

MAX_DEPTH = 6  # of the containers that are looked into, which may also hold one another
_MAX_OBJECT_DEPTH = 2  # an object's attributes may lead to a whole tokenizer or model
_NUMBERS = (int, float, np.number, np.bool_)
_SCALARS = (*_NUMBERS, str, bytes, type(None))


def plain(value: Any, depth: int = 0) -> Any:
    """The value as a NumPy array, a list or a dict, if it is like one, and otherwise as it is.

    What a list or dict holds is not converted. `depth` counts the containers around the value.
    """
    if isinstance(value, PackedSequence):
        value = pad_packed_sequence(value, batch_first=True)[0]
    if isinstance(value, torch.Tensor):
        return _tensor_to_numpy(value)
    if isinstance(value, (np.ndarray, *_NUMBERS)):
        array = np.asarray(value)
        return array if array.dtype.kind in "biufc" else array.tolist()
    if depth >= MAX_DEPTH:
        return value
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return plain(np.asarray(value))
    return vars(value) if depth < _MAX_OBJECT_DEPTH and hasattr(value, "__dict__") else value


def _tensor_to_numpy(tensor: torch.Tensor) -> Any:
    """A tensor's values as a NumPy array, or the tensor if NumPy has nothing like it."""
    try:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    except (TypeError, RuntimeError):  # sparse, nested or quantized
        return tensor


def as_numbers(value: Any) -> Array | None:
    """A number, a tensor, or lists of those that are all of one shape, as an array. Else None."""
    value = plain(value, _MAX_OBJECT_DEPTH)
    if not isinstance(value, list):
        return value if isinstance(value, np.ndarray) else None
    if not value or isinstance(value[0], _NUMBERS):
        return np.array(value) if all(isinstance(item, _NUMBERS) for item in value) else None
    rows: list[Array] = []
    for item in value:
        row = as_numbers(item)
        if row is None or (rows and row.shape != rows[0].shape):
            return None
        rows.append(row)
    return np.stack(rows)


def digest(value: Any, depth: int = 0) -> Hashable:
    """A hashable summary that is equal for values with equal contents.

    An object that cannot be looked into is equal only to itself.
    """
    value = plain(value, depth)
    if isinstance(value, np.ndarray):
        if value.ndim == 0:
            return "nan" if value != value else value.item()
        return value.shape, hash(value.tobytes())
    if depth < MAX_DEPTH and isinstance(value, list):
        return tuple(digest(item, depth + 1) for item in value)
    if depth < MAX_DEPTH and isinstance(value, dict):
        return tuple((key, digest(item, depth + 1)) for key, item in value.items())
    return value if isinstance(value, _SCALARS) else id(value)


def row_digests(column: Column) -> list[Hashable]:
    """A hashable summary of each row of a column, which is equal for equal rows."""
    return [digest(row, 1) for row in column]


def fields(samples: list[Any], depth: int = 0) -> Iterator[list[Any]]:
    """Yields the samples, and then a list of the values of each field that all of them have.

    A field is a dict's key, a tuple's position or an object's attribute, nested ones included.
    """
    yield samples
    first = plain(samples[0], depth)
    is_record = isinstance(samples[0], tuple) or as_numbers(samples[0]) is None
    if depth >= MAX_DEPTH or not (isinstance(first, dict | list) and is_record):
        return
    records = [plain(sample, depth) for sample in samples]
    if all(type(record) is type(first) and len(record) == len(first) for record in records):
        for key in first if isinstance(first, dict) else range(len(first)):
            if isinstance(first, list) or all(key in record for record in records):
                yield from fields([record[key] for record in records], depth + 1)


def columns(batch: Any, rows: int | None, depth: int = 0) -> Iterator[Column]:
    """Yields each array or list inside a batch that may have an entry for each of its `rows`.

    An array with them along its second axis is yielded transposed. If `rows` is None, any length
    will do. `depth` counts the containers already entered, to limit the recursion.
    """
    value = plain(batch, depth)
    if isinstance(value, np.ndarray):
        if value.ndim > 0 and rows in (None, len(value)):
            yield value
        if value.ndim > 1 and value.shape[1] == rows:
            yield value.swapaxes(0, 1)
    elif depth < MAX_DEPTH and isinstance(value, dict):
        for member in value.values():
            yield from columns(member, rows, depth + 1)
    elif depth < MAX_DEPTH and isinstance(value, list) and value:
        is_flat = isinstance(value[0], _SCALARS) and isinstance(value[-1], _SCALARS)
        if len(value) == rows or (rows is None and is_flat):
            yield value
        if not is_flat:
            for member in value:
                yield from columns(member, rows, depth + 1)


def copy_sample(value: Any, *, arrays: bool, depth: int = 0) -> Any:
    """Copies the containers in a sample, and with `arrays` its tensors and arrays too."""
    if isinstance(value, torch.Tensor):
        return value.clone() if arrays else value
    if isinstance(value, np.ndarray):
        return value.copy() if arrays else value
    if depth >= MAX_DEPTH:
        return value
    if isinstance(value, list) and (not value or isinstance(value[0], _NUMBERS)):
        return copy.copy(value)
    if type(value) in (list, tuple):
        return type(value)(copy_sample(item, arrays=arrays, depth=depth + 1) for item in value)
    is_mapping = isinstance(value, MutableMapping)
    if not is_mapping and not (dataclasses.is_dataclass(value) and hasattr(value, "__dict__")):
        return value
    copied = copy.copy(value)
    members = copied if is_mapping else vars(copied)
    for key in list(members):
        members[key] = copy_sample(members[key], arrays=arrays, depth=depth + 1)
    return copied
