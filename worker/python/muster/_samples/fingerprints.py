"""Tells one rank's dataset from another's by what it stores, without asking it for a sample.

Loading a sample could be slow or random, or open files that a loader's workers must open.
"""

import contextlib
import hashlib
import itertools
import math
import os
import re
import weakref
from collections import UserDict
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from muster._samples.accelerate_shards import copy_indices
from muster._samples.library_classes import is_instance, length_or_none

_ROWS = 16  # that are compared, evenly spaced
_NUMBERS = 1024  # that are compared of an array in a row
_RUN = 64  # of those are adjacent, so that few pages of a mapped file are read
_MAX_COLUMNS = 64
_MAX_NAMES = 1024  # a mapping with more keys is no record
_MAX_DEPTH = 4
_INTEGER, _FLOATS = "integer ", "floats "  # what the texts that describe such cells begin with
# Names of columns that each process may fill in its own way. They count only if no other varies.
_PER_PROCESS = re.compile("buffer|device|noise|rand|rank|seed|time|uuid", re.IGNORECASE)
_TABLE_CLASSES = [
    ("torch.utils.data", "Dataset"),
    ("datasets", "Dataset"),
    ("pandas", "DataFrame"),
    ("pandas", "Series"),
]

_kept: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # by dataset


def fingerprint(dataset: Any) -> str:
    """A digest of what a map-style dataset stores, by which ranks can compare theirs.

    Copies of a dataset give the same, and different parts of one seldom do. It covers the length,
    a Subset's indices, and a few rows of one stored column that varies: others may be random, or
    filled in as samples are loaded.
    """
    with contextlib.suppress(KeyError, TypeError):  # a list cannot be a key
        return _kept[dataset]
    length = length_or_none(dataset) or 0
    rows = range(0, length, max(length // _ROWS, 1))
    return _hash((length, _first_varying(_columns(dataset, length, rows, 0))))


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


def _first_varying(columns: Iterator[list[str]]) -> list[str]:
    """The first of those columns whose texts differ, or else the very first, or [].

    A single row cannot show which column varies, so it gets one text for all of them.
    """
    constant = []
    for column in itertools.islice(columns, _MAX_COLUMNS):
        if len(set(column)) > 1:
            return column
        constant.append(column)
    first = constant[0] if constant else []
    return [_hash(constant)] if len(first) == 1 else first


def _best_first(named: Mapping[str, Iterator[list[str]]]) -> list[list[str]]:
    """Takes a column from each named field, and sorts first those that best tell samples apart.

    The fields' own order must not count: if their names came from a set, it differs by process.
    """
    found = []
    for name, columns in named.items():
        column = _first_varying(columns)
        distinct, is_per_process = len(set(column)), bool(_PER_PROCESS.search(name))
        if distinct > 1 or (column and not is_per_process):
            kind = [column[0].startswith(numbers) for numbers in (_FLOATS, _INTEGER)]
            found.append((is_per_process, -distinct, kind, name, column))
    return [column for *_, column in sorted(found)]


def _columns(value: Any, length: int, rows: range, depth: int) -> Iterator[list[str]]:
    """Searches a dataset and its attributes for stored columns that have `length` entries.

    For each, it yields a text for each of the sampled `rows`, for ranks to compare. `depth` counts
    the objects already entered, to limit the recursion.
    """
    if not length or depth > _MAX_DEPTH:
        return
    members: Mapping[Any, Any] = {}
    if not _is_dataset(value, depth) or length_or_none(value) != length:
        if isinstance(value, dict | UserDict):
            members = value
        elif type(value) is tuple:  # as a TensorDataset has
            for member in value[:_MAX_COLUMNS]:
                yield from _columns(member, length, rows, depth + 1)
    elif is_instance(value, "torch.utils.data", "Subset"):
        indices = copy_indices(value.indices)
        listed = indices.astype(np.int64).tobytes() if indices.dtype.kind in "iu" else b""
        yield [hashlib.sha256(listed).hexdigest(), fingerprint(value.dataset)]
    elif is_instance(value, "torch.utils.data", "ConcatDataset"):
        yield ["parts", *map(fingerprint, value.datasets)]
    elif (table := _stored_rows(value, rows)) is not None:
        yield from _best_first({name: _fields(table[name], rows, 0) for name in _names(table)})
    else:
        members = getattr(value, "__dict__", {})
    yield from _best_first(
        {n: _columns(members[n], length, rows, depth + 1) for n in _names(members)}
    )


def _is_dataset(value: Any, depth: int) -> bool:
    """Whether a value may have an entry for each sample. At depth 0 it is the dataset itself."""
    is_table = any(is_instance(value, *kind) for kind in _TABLE_CLASSES)
    return depth == 0 or is_table or _is_array(value) or type(value) in (list, tuple, range)


def _is_array(value: Any) -> bool:
    """Whether a value is a NumPy array, or a dense tensor that has data."""
    if is_instance(value, "torch", "Tensor"):
        is_special = value.is_meta or value.is_nested or value.is_quantized
        return str(value.layout) == "torch.strided" and not is_special
    return isinstance(value, np.ndarray)


def _names(members: Mapping[Any, Any]) -> list[str]:
    """A mapping's keys that are text, but for those with "cache" in them. [] if it has very many.

    Each rank fills a cache with its own samples.
    """
    if len(members) > _MAX_NAMES:
        return []
    return [name for name in members if isinstance(name, str) and "cache" not in name.lower()]


def _stored_rows(value: Any, rows: range) -> dict[str, list[Any]] | None:
    """Returns a table's columns by name, each as a list of its cells at `rows`.

    A list or array counts as one column, but a list with gaps as none. Returns None for any other
    value.
    """
    if is_instance(value, "datasets", "Dataset"):
        return dict(value.with_format("arrow")[rows].to_pydict())
    if is_instance(value, "pandas", "DataFrame"):
        columns = itertools.islice(value.iloc[rows].items(), _MAX_NAMES)
        return {str(name): column.tolist() for name, column in columns}
    if is_instance(value, "pandas", "Series"):
        return {"": value.iloc[rows].tolist()}
    if type(value) is list and any(row is None for row in value):
        return {}  # it is filled in as samples are loaded
    if _is_array(value) or type(value) in (list, tuple, range):
        return {"": [value[row] for row in rows]}
    return None


def _fields(cells: list[Any], rows: range, depth: int) -> Iterator[list[str]]:
    """Yields a list with a comparable text for each of a column's cells.

    If the cells are records, it yields such a list for each of their fields instead. `depth` counts
    the records already entered.
    """
    records = [_record(cell) for cell in cells]
    if depth > _MAX_DEPTH or not any(records):
        column = _describe_paths(cells) or [_describe(cell) for cell in cells]
        if column != [_describe(row) for row in rows]:  # any dataset may number its own rows
            yield column
        return
    first = next(filter(None, records))
    if names := _names(first):
        yield from _best_first(
            {n: _fields([r.get(n) for r in records], rows, depth + 1) for n in names}
        )
    else:
        for position in itertools.islice(first, _MAX_COLUMNS):
            yield from _fields([record.get(position) for record in records], rows, depth + 1)


def _record(cell: Any) -> Mapping[Any, Any]:
    """Returns a dict's, tuple's or dataclass's fields, by key, position or name.

    A list counts as a tuple unless it holds only numbers, or only texts. Any other value gives {}.
    """
    if isinstance(cell, dict | UserDict):
        return cell
    if isinstance(cell, list) and all(isinstance(item, int | float) for item in cell):
        return {}
    if isinstance(cell, list | tuple) and not _is_list_of_texts(cell):
        return dict(enumerate(cell))
    return getattr(cell, "__dict__", {}) if hasattr(cell, "__dataclass_fields__") else {}


def _is_list_of_texts(cell: Any) -> bool:
    """Whether a cell is a list of texts, such as tags, which may have been made from a set."""
    return isinstance(cell, list) and all(isinstance(item, str) for item in cell)


def _describe_paths(cells: list[Any]) -> list[str]:
    """For a column of different paths, the last part in which they differ; else [].

    The folders before that part may be others on each host.
    """
    if not all(map(_may_be_path, cells)):
        return []
    parts = (reversed(PurePath(os.fsdecode(cell)).parts) for cell in cells)
    columns = [list(column) for column in zip(*parts, strict=False)]
    return next((column for column in columns if len(set(column)) > 1), [])


def _describe(cell: Any) -> str:
    """A text that is the same for each rank's copy of a value, and empty for an unknown kind."""
    if _may_be_path(cell):
        return os.fsdecode(os.path.basename(cell))  # its folder may be another on each host
    if isinstance(cell, str | bytes):
        return _hash(cell[:_NUMBERS] + cell[-_NUMBERS:])  # type: ignore[operator]
    if _is_list_of_texts(cell):
        return _hash(sorted(map(_describe, cell)))
    if isinstance(cell, list | int | float | np.generic) and not _record(cell):
        cell = np.array(cell)
    if not _is_array(cell):
        return ""
    numbers = _sample_array(cell)
    if not all(isinstance(number, int | float) for number in numbers):
        return ""
    if all(number % 1 == 0 for number in numbers):
        return (_INTEGER if len(numbers) == 1 else "") + _hash([int(number) for number in numbers])
    # Three digits, since ranks that each compute the same floats may round them differently.
    return f"{_FLOATS}{sum(abs(number) * place for place, number in enumerate(numbers, 1)):.3g}"


def _sample_array(array: Any) -> Any:
    """A list of an array's elements or, of a large array, evenly spaced runs of them."""
    if (size := math.prod(array.shape)) <= _NUMBERS:
        return array.reshape(-1).tolist()
    starts = np.linspace(0, size - _RUN, _NUMBERS // _RUN).astype(np.int64)
    positions = np.add.outer(starts, np.arange(_RUN)).ravel()
    return array[np.unravel_index(positions, tuple(array.shape))].tolist()


def _may_be_path(cell: Any) -> bool:
    """Whether a value is a path, or a single word that may be a relative one."""
    is_text = isinstance(cell, str)
    return isinstance(cell, os.PathLike) or (is_text and (os.path.isabs(cell) or " " not in cell))
