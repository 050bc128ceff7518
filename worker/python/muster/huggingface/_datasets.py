"""Tells one rank's dataset from another's by what it stores, without reading a sample from it.

Reading could be random, use up a stream, or open files that a loader's workers must open.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import sys
from collections import UserDict
from collections.abc import Iterator, Mapping, Sized
from types import CodeType, FunctionType, GeneratorType, MethodType
from typing import Any, cast

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.utils.data import ConcatDataset, IterableDataset, Subset, TensorDataset

from muster.huggingface._steps import Layout

_DESCRIBED_ROWS = 16
_MAX_HASHED_ROWS = 100_000
# The names by which code asks for its rank and for the count of ranks.
_RANK_NAMES = {"get_rank", "process_index", "RANK"}
_COUNT_NAMES = {"get_world_size", "num_processes", "WORLD_SIZE"}
_INNER_NAMES = {"_ex_iterable", "ex_iterable", "kwargs"}  # of the parts of a stream of `datasets`
_CODE_TYPES = (FunctionType, GeneratorType, MethodType, functools.partial)
_MAX_DEPTH = 8


def describe(dataset: Any) -> Any:
    """Summarises what a map-style dataset stores, so that the ranks can compare theirs.

    Copies of a dataset give equal values, and different parts of it seldom do. Returns None if it
    finds nothing to compare.
    """
    if isinstance(dataset, Subset):
        return np.asarray(dataset.indices).tolist(), describe(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return [describe(part) for part in dataset.datasets]
    if not isinstance(dataset, Sized):
        return None
    spread = range(0, len(dataset), max(len(dataset) // _DESCRIBED_ROWS, 1))
    if _is_arrow(dataset):
        rows = cast(Any, dataset).with_format("arrow")[spread]
        # A struct, such as an image, may hold a path that is another on each host.
        return sorted(item for item in rows.to_pydict().items() if dict not in map(type, item[1]))
    # Later columns, and those with gaps, may be caches that each rank fills with its own samples.
    columns = (column for column in _columns(dataset) if len(column) == len(dataset))
    column = next(columns, None)
    if column is None or (isinstance(column, list) and any(row is None for row in column)):
        return None
    return [_describe_row(column[index]) for index in spread]


def _is_arrow(dataset: Any) -> bool:
    """Whether this is a `datasets.Dataset`, the map-style class of Hugging Face's library."""
    return isinstance(dataset, getattr(sys.modules.get("datasets"), "Dataset", ()))


def _columns(dataset: Any) -> Iterator[Any]:
    """Yields the lists and arrays that a dataset is or holds, also in a dict of encodings."""
    members = dataset.tensors if isinstance(dataset, TensorDataset) else _members(dataset).values()
    for member in (dataset, *members):
        values = member.values() if isinstance(member, dict | UserDict) else [member]
        yield from filter(_is_column, values)


def _is_column(value: Any) -> bool:
    """Whether a value is a list, a tuple, or an array that has rows."""
    is_array = isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 0
    return is_array or isinstance(value, list | tuple)


def _members(value: Any) -> Mapping[Any, Any]:
    """The entries of a dict, the variables that a function uses, or an object's attributes."""
    if isinstance(value, functools.partial):
        return {"function": value.func, **dict(enumerate(value.args)), **value.keywords}
    if inspect.isgenerator(value):
        return inspect.getgeneratorlocals(value)
    if inspect.ismethod(value):
        return {"function": value.__func__, **_members(value.__self__)}
    if inspect.isfunction(value):
        return _variables(value)
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _variables(function: Any) -> dict[Any, Any]:
    """A function's default arguments, and the enclosing and global variables that it uses."""
    found: dict[Any, Any] = dict(enumerate(function.__defaults__ or ()))
    names = _names_in(function.__code__) & function.__globals__.keys()
    found |= {name: function.__globals__[name] for name in sorted(names)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def _describe_row(row: Any) -> str | None:
    """A short text for a stored sample or file name, or None if it is of an unknown kind.

    Of a record it takes the first field, since a collator may add or change others in place.
    """
    if isinstance(row, Mapping):
        return _describe_row(next(iter(row.values()), None))
    if isinstance(row, list | tuple) and row and not isinstance(row[0], int | float):
        return _describe_row(row[0])
    if isinstance(row, torch.Tensor) and row.layout == torch.strided:
        row = row.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(row, np.ndarray | np.number) and not row.dtype.hasobject:
        return hashlib.sha256(row.tobytes()).hexdigest()
    if isinstance(row, os.PathLike) or (isinstance(row, str) and os.path.isabs(row)):
        return os.path.basename(row)  # its folder may be another on each host
    if _is_arrow(row):
        return repr(describe(row))
    is_plain = isinstance(row, list | tuple) and all(isinstance(n, int | float) for n in row)
    return repr(row) if is_plain or isinstance(row, int | float | str) else None


def may_be_own_part(stream: Any, layout: Layout) -> bool:
    """Whether each rank's stream seems to be only its part of the samples. It is a collective.

    It does if the ranks' streams hold lists of different samples or files; or if each knows both
    its rank and the count of ranks.
    """
    parts = list(_stream_parts(stream, 0))
    members = {(at, k): value for at, p in enumerate(parts) for k, value in _members(p).items()}
    numbers = {name: value for name, value in members.items() if type(value) is int}
    mentioned = {name for part in parts for name in _names_in(_code_of(part))}
    knows_count = layout.ranks in numbers.values() or mentioned & _COUNT_NAMES
    # Any number may equal one rank's by chance, but not every rank's under the same name.
    rank_names = {
        name for name in numbers if numbers[name] == layout.rank
    } | mentioned & _RANK_NAMES
    lists = {
        name: _digest(rows) for name, rows in members.items() if _is_column(rows) and len(rows)
    }
    own = rank_names if knows_count else set(), lists
    all_rank_names, all_lists = zip(*gather_object([own]), strict=True)
    digests = {item for each in all_lists for item in each.items()}
    lists_differ = len(digests) > len(dict(digests))
    return lists_differ or bool(set.intersection(*all_rank_names))


def _stream_parts(stream: Any, depth: int) -> Iterator[Any]:
    """Yields a stream, and the streams, functions and arguments that it is made of.

    It leaves out the functions that a function calls, since those lead into whole libraries.
    """
    yield stream
    if isinstance(stream, IterableDataset):
        yield type(stream).__iter__
    for name, member in _members(stream).items() if depth < _MAX_DEPTH else ():
        is_code = isinstance(member, _CODE_TYPES) and not _is_global(name, stream)
        if name in _INNER_NAMES or isinstance(member, IterableDataset) or is_code:
            yield from _stream_parts(member, depth + 1)


def _is_global(name: Any, function: Any) -> bool:
    """Whether this is a function, and the name is that of one of its global variables."""
    return inspect.isfunction(function) and name in function.__globals__


def _code_of(part: Any) -> CodeType | None:
    """The code of a function or a generator, or None for anything else."""
    if inspect.isfunction(part):
        return part.__code__
    return part.gi_code if inspect.isgenerator(part) else None


def _names_in(code: CodeType | None) -> set[str]:
    """The names and texts that some code mentions, also in its comprehensions and functions."""
    if code is None:
        return set()
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *(each for each in code.co_consts if type(each) is str)}.union(*inner)


def _digest(rows: Any) -> bytes:
    """A hash of a list's rows in any order, or of only its length if it is very long."""
    texts = sorted(str(_describe_row(row)) for row in rows) if len(rows) <= _MAX_HASHED_ROWS else []
    return hashlib.sha256(repr((len(rows), texts)).encode()).digest()
