"""Tells whether a stream is only its rank's part of the samples, without reading from it.

Reading could be random, use up the stream, or open files that a loader's workers must open.
"""

import contextlib
import functools
import hashlib
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.utils.data import IterableDataset

from muster.adapter import fingerprint
from muster.huggingface._steps import Layout

_MAX_HASHED_ROWS = 100_000
# The names by which code asks for its rank and for the count of ranks.
_RANK_NAMES = {"get_rank", "process_index", "RANK"}
_COUNT_NAMES = {"get_world_size", "num_processes", "WORLD_SIZE"}
_INNER_NAMES = {"_ex_iterable", "ex_iterable", "kwargs"}  # of the parts of a stream of `datasets`
_CODE_TYPES = (FunctionType, GeneratorType, MethodType, functools.partial)
_MAX_DEPTH = 32


def _is_column(value: Any) -> bool:
    """Whether a value is a list, a tuple or an array, and has rows."""
    is_array = isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 0
    return (is_array or isinstance(value, list | tuple)) and len(value) > 0


def _members(value: Any) -> Mapping[Any, Any]:
    """The entries of a dict, the variables that a function uses, or an object's attributes."""
    if isinstance(value, functools.partial):
        return {"function": value.func, **dict(enumerate(value.args)), **value.keywords}
    if inspect.isgenerator(value):
        return inspect.getgeneratorlocals(value)
    if inspect.ismethod(value):
        return {"function": value.__func__, **_attributes(value)}
    if inspect.isfunction(value):
        return _variables(value)
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _attributes(method: Any) -> dict[Any, Any]:
    """The attributes that a method uses of its object, with its other methods and properties.

    The rest say nothing of the stream: an object may hold its rank for any purpose.
    """
    owner, names = method.__self__, _names_in(_code_of(method.__func__))
    found = {name: value for name, value in _members(owner).items() if name in names}
    for name in sorted(names - found.keys()):
        member = inspect.getattr_static(type(owner), name, None)
        if inspect.isfunction(function := member.fget if type(member) is property else member):
            found[name] = MethodType(function, owner)
    if type(config := found.get("config")).__name__ == "GeneratorConfig":
        found["generator"] = vars(config).get("generator")  # of `datasets`' from_generator
    return found


def _variables(function: Any) -> dict[Any, Any]:
    """A function's default arguments, and the enclosing and global variables that it uses."""
    found: dict[Any, Any] = dict(enumerate(function.__defaults__ or ()))
    names = _names_in(function.__code__) & function.__globals__.keys()
    found |= {name: function.__globals__[name] for name in sorted(names)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def may_be_own_part(stream: Any, layout: Layout) -> bool:
    """Whether each rank's stream seems to be only its part of the samples. It is a collective.

    It does if the ranks' streams hold lists of different samples or files; or if each knows both
    its rank and the count of ranks.
    """
    parts = list(_stream_parts(stream, 0, {}))
    members = {(at, k): value for at, p in enumerate(parts) for k, value in _members(p).items()}
    numbers = {name: value for name, value in members.items() if type(value) is int}
    mentioned = {name for part in parts for name in _names_in(_code_of(part))}
    knows_count = layout.ranks in numbers.values() or mentioned & _COUNT_NAMES
    # Any number may equal one rank's by chance, but not every rank's under the same name.
    rank_names = {
        name for name in numbers if numbers[name] == layout.rank
    } | mentioned & _RANK_NAMES
    lists = {name: _comparable(rows) for name, rows in members.items() if _is_column(rows)}
    own = rank_names if knows_count else set(), {name: fingerprint(lists[name]) for name in lists}
    all_rank_names, fingerprints = zip(*gather_object([own]), strict=True)
    if set.intersection(*all_rank_names):
        return True
    # Lists that differ may be one list in several orders, which takes longer to find out.
    if names := _differing(fingerprints):
        names = _differing(gather_object([{n: _digest(lists[n]) for n in names & lists.keys()}]))
    return bool(names)


def _comparable(rows: Any) -> Any:
    """Returns a list with each Hugging Face dataset in it replaced by its fingerprint.

    A list or array of anything else is returned as it is.
    """
    is_shards = isinstance(rows, list) and hasattr(rows[0], "column_names")
    return list(map(fingerprint, rows)) if is_shards else rows


def _differing(by_rank: Sequence[dict[Any, str]]) -> set[Any]:
    """The keys for which some ranks have different values."""
    items = {item for each in by_rank for item in each.items()}
    return {key for key, count in Counter(key for key, _ in items).items() if count > 1}


def _stream_parts(stream: Any, depth: int, seen: dict[Any, Any]) -> Iterator[Any]:
    """Yields a stream, and the streams, functions and arguments that it is made of, once each.

    It leaves out the functions that a function calls, since those lead into whole libraries.
    `seen` has the parts so far.
    """
    key = stream if inspect.ismethod(stream) else id(stream)  # each access makes a method anew
    if key in seen:
        return
    seen[key] = stream
    yield stream
    if isinstance(stream, IterableDataset):
        yield type(stream).__iter__
    for name, member in _members(stream).items() if depth < _MAX_DEPTH else ():
        is_code = isinstance(member, _CODE_TYPES) and not _is_global(name, stream)
        if name in _INNER_NAMES or isinstance(member, IterableDataset) or is_code:
            yield from _stream_parts(member, depth + 1, seen)


def _is_global(name: Any, function: Any) -> bool:
    """Whether `function` is a Python function, and `name` one of its module's global variables."""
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


def _digest(rows: Any) -> str:
    """A digest of a list's rows in any order, or only its length if it is very long."""
    if len(rows) > _MAX_HASHED_ROWS:
        return str(len(rows))
    each = sorted(fingerprint([row]) for row in rows)
    return hashlib.sha256("".join(each).encode()).hexdigest()
