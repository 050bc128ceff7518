"""Tells one rank's dataset from another's by what it stores, without asking it for a sample.

Loading a sample could be slow or random, or open files that a loader's workers must open.
"""

import contextlib
import hashlib
import itertools
import os
import weakref
from collections import UserDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from muster._samples.library_classes import is_instance, length_or_none

_ROWS = 16  # that are compared, evenly spaced
_NUMBERS = 1024  # that are compared of an array in a row, evenly spaced
_MAX_COLUMNS = 64
_MAX_DEPTH = 4

_kept: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # by dataset


def fingerprint(dataset: Any) -> str:
    """A digest of what a map-style dataset stores, by which ranks can compare theirs.

    Copies of a dataset give the same, and different parts of one seldom do. It covers the length,
    a Subset's indices, and a few rows of the first stored column that varies: later ones may be
    random, or filled in as samples are loaded.
    """
    with contextlib.suppress(KeyError, TypeError):  # a list cannot be a key
        return _kept[dataset]
    length = length_or_none(dataset) or 0
    rows = range(0, length, max(length // _ROWS, 1))
    first = None
    for column in itertools.islice(_columns(dataset, length, rows, 0), _MAX_COLUMNS):
        if len(set(column)) > 1:
            return _hash((length, column))
        first = first or column
    return _hash((length, first))


def keep_if_changed(dataset: Any, before: str) -> None:
    """If loading samples has changed what a dataset stores, pins its fingerprint to `before`.

    Each rank loads other samples, so their copies would seem to differ in the next pass.
    """
    if fingerprint(dataset) != before:
        with contextlib.suppress(TypeError):
            _kept[dataset] = before


def _hash(value: Any) -> str:
    """A digest of a value's repr."""
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _columns(value: Any, length: int, rows: range, depth: int) -> Iterator[list[str]]:
    """Searches a dataset and its attributes for stored columns that have `length` entries.

    For each, it yields a text for each of the sampled `rows`, for ranks to compare. `depth` counts
    the objects already entered, to limit the recursion.
    """
    if not length or depth > _MAX_DEPTH:
        return
    has_length = _is_dataset(value, depth) and length_or_none(value) == length
    if not has_length:
        members = value if type(value) is tuple else ()  # as a TensorDataset has
        if isinstance(value, dict | UserDict):
            members = _named_members(value)
    elif is_instance(value, "torch.utils.data", "Subset"):
        indices = np.asarray(value.indices)
        listed = indices.astype(np.int64).tobytes() if indices.dtype.kind in "iu" else b""
        yield [hashlib.sha256(listed).hexdigest(), fingerprint(value.dataset)]
        return
    elif is_instance(value, "torch.utils.data", "ConcatDataset"):
        yield ["parts", *map(fingerprint, value.datasets)]
        return
    elif (tables := _stored_rows(value, rows)) is not None:
        for cells in tables:
            yield from _fields(cells, 0)
        return
    else:
        members = _named_members(getattr(value, "__dict__", {}))
    for member in itertools.islice(members, _MAX_COLUMNS):
        yield from _columns(member, length, rows, depth + 1)


def _is_dataset(value: Any, depth: int) -> bool:
    """Whether a value may have an entry for each sample. At depth 0 it is the dataset itself."""
    libraries = ("torch.utils.data", "Dataset"), ("datasets", "Dataset"), ("pandas", "DataFrame")
    is_table = any(is_instance(value, *library) for library in libraries)
    return depth == 0 or is_table or _is_array(value) or type(value) in (list, tuple, range)


def _is_array(value: Any) -> bool:
    """Whether a value is a NumPy array, or a dense tensor that has data."""
    if is_instance(value, "torch", "Tensor"):
        is_special = value.is_meta or value.is_nested or value.is_quantized
        return str(value.layout) == "torch.strided" and not is_special
    return isinstance(value, np.ndarray)


def _named_members(members: Mapping[Any, Any]) -> Any:
    """Yields a mapping's values whose keys are text, unless the key has "cache" in it.

    Each rank fills a cache with its own samples.
    """
    names = (name for name in members if isinstance(name, str) and "cache" not in name.lower())
    return (members[name] for name in names)


def _stored_rows(value: Any, rows: range) -> Iterator[list[Any]] | None:
    """Returns an iterator of a table's columns, each as a list of its cells at `rows`.

    A list or array counts as one column, but a list with gaps as none. Returns None for any other
    value.
    """
    if is_instance(value, "datasets", "Dataset"):
        return (column.to_pylist() for column in value.with_format("arrow")[rows].columns)
    if is_instance(value, "pandas", "DataFrame"):
        return (column.tolist() for _, column in value.iloc[rows].items())
    if type(value) is list and any(row is None for row in value):
        return iter(())  # it is filled in as samples are loaded
    if _is_array(value) or type(value) in (list, tuple, range):
        return iter([[value[row] for row in rows]])
    return None


def _fields(cells: list[Any], depth: int) -> Iterator[list[str]]:
    """Yields a list with a comparable text for each of a column's cells.

    If the cells are records, it yields such a list for each of their fields instead. `depth` counts
    the records already entered.
    """
    records = [_record(cell) for cell in cells]
    if depth > _MAX_DEPTH or not any(records):
        yield [_describe(cell) for cell in cells]
        return
    for name in next(filter(None, records)):
        yield from _fields([record.get(name) for record in records], depth + 1)


def _record(cell: Any) -> Mapping[Any, Any]:
    """Returns a dict's, tuple's or dataclass's fields, by key, position or name.

    A list counts as a tuple unless it holds only numbers. Any other value gives {}.
    """
    if isinstance(cell, dict | UserDict):
        return cell
    if isinstance(cell, list) and all(isinstance(item, int | float) for item in cell):
        return {}
    if isinstance(cell, list | tuple):
        return dict(enumerate(cell))
    return getattr(cell, "__dict__", {}) if hasattr(cell, "__dataclass_fields__") else {}


def _describe(cell: Any) -> str:
    """A text that is the same for each rank's copy of a value, and empty for an unknown kind."""
    if isinstance(cell, os.PathLike) or (isinstance(cell, str) and _may_be_path(cell)):
        return os.fsdecode(os.path.basename(cell))  # its folder may be another on each host
    if isinstance(cell, str | bytes):
        return _hash(cell[:_NUMBERS] + cell[-_NUMBERS:])  # type: ignore[operator]
    if isinstance(cell, list | int | float | np.generic):
        cell = np.array(cell)
    if not _is_array(cell):
        return ""
    flat = cell.reshape(-1)
    numbers = flat[:: max(len(flat) // _NUMBERS, 1)].tolist()
    if not all(isinstance(number, int | float) for number in numbers):
        return ""
    if all(number % 1 == 0 for number in numbers):
        return _hash([int(number) for number in numbers])
    # Three digits, since ranks that each compute the same floats may round them differently.
    return f"{sum(abs(number) * place for place, number in enumerate(numbers, 1)):.3g}"


def _may_be_path(text: str) -> bool:
    """Whether a text is an absolute path, or a single word that may be a relative one."""
    return os.path.isabs(text) or " " not in text
