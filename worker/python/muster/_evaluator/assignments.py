"""Finds the plain values that the user's code has set in libraries, and sets them again.

Only the user's code tells a setting from a library's own state, such as a pid or a flag that it
has started, which a new interpreter must not get. So a value counts only if that code names it.
"""

import ast
import contextlib
import copy
import decimal
import dis
import enum
import itertools
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from muster._convert.references import is_users, names_in

# A module's name, the name of a class or object in it or else "", an attribute, and its value.
Assignment = tuple[str, str, str, Any]

_SCALARS = (type(None), int, float, complex, str, bytes, enum.Enum, PurePath, decimal.Decimal)
_SETTER = r"(set|enable|disable)(_|[A-Z]|$)"

_assigned: list[tuple[str, object, str]] = []  # module, owner and name of what `assign` has set


def _users_code() -> Iterator[CodeType]:
    """The code of the user's modules, of a notebook's cells, and of the user's running calls."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_users(sys.modules.get(frame.f_globals.get("__name__", ""))):
            yield frame.f_code
    cells = [entry for entry in list(linecache.cache.values()) if entry[1:2] == (None,)]
    sources: list[Any] = [entry[2] for entry in cells if len(entry) > 2]
    sources += [vars(each).get("__file__") for each in list(sys.modules.values()) if is_users(each)]
    for source in sources:
        with contextlib.suppress(OSError, SyntaxError, TypeError, ValueError):
            text = "".join(source) if isinstance(source, list) else Path(source).read_bytes()
            yield compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def _loads_self(instruction: dis.Instruction) -> bool:
    """Whether it leaves `self` on top of the stack. From Python 3.13, one may load two names."""
    loaded = instruction.argval
    return (loaded[-1:] if type(loaded) is tuple else (loaded,)) == ("self",)


def _stored_names(code: CodeType, operation: str) -> set[str]:
    """The names that code and the code inside it store with `operation`, other than on `self`."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    names = {b.argval for a, b in pairs if b.opname == operation and not _loads_self(a)}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _stored_names(constant, operation)
        elif isinstance(constant, str) and {"setattr", "patch"} & {*code.co_names}:
            names.add(constant.rpartition(".")[2])
    return names


def _is_plain(value: Any) -> bool:
    """Whether a value is a scalar, or a built-in container of plain values."""
    if type(value) in (tuple, list, set, frozenset, dict):
        return all(map(_is_plain, value.items() if type(value) is dict else value))
    return issubclass(type(value), (*_SCALARS, np.number, np.bool_))


class _Entries(dict[Any, Any]):
    """The plain entries of a dict that may also have others."""


def _plain_part(value: Any) -> Any:
    """A value if it is plain, or a dict's plain entries. Otherwise Ellipsis."""
    with contextlib.suppress(RuntimeError):  # it contains itself
        if _is_plain(value):
            return value
        if issubclass(type(value), dict):
            parts = ((key, _plain_part(each)) for key, each in dict.items(value) if _is_plain(key))
            return _Entries((key, part) for key, part in parts if part is not ...)
    return ...


def find() -> Iterator[Assignment]:
    """The present values of what the user's code may have set in the libraries that it names.

    Those are the public attributes that it assigns, the public dicts, lists and sets that it
    names, and the globals of the setter functions that it names.
    """
    named: set[str] = set()
    assigned: set[str] = set()
    for code in _users_code():
        named.update(part for name in names_in(code) for part in name.split("."))
        assigned |= _stored_names(code, "STORE_ATTR")
    public = {name for name in named if not name.startswith("_")}
    packages = public - {"muster"}
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] not in packages or is_users(module):
            continue
        members = _attributes(module)
        owners = {"": members}
        set_by_calls: set[str] = set()
        for name in public & members.keys():
            member = members[name]
            if type(member) is FunctionType:
                if re.match(_SETTER, name) and member.__globals__ is members:
                    set_by_calls |= _stored_names(member.__code__, "STORE_GLOBAL")
            elif not issubclass(type(member), ModuleType):
                owners[name] = _attributes(member)
        for owner, attributes in owners.items():
            for name, value in list(attributes.items()):
                is_container = issubclass(type(value), dict | list | set)
                is_set = name in public and (name in assigned or is_container)
                is_set |= not owner and name in set_by_calls
                if is_set and (part := _plain_part(value)) is not ...:
                    yield module_name, owner, name, part


def _attributes(owner: object) -> Any:
    """An object's own attributes, if it has any. It runs no code of a lazy module or a proxy."""
    with contextlib.suppress(AttributeError, TypeError):
        return object.__getattribute__(owner, "__dict__")
    return {}


def assign(module: str, owner_name: str, name: str, value: Any) -> None:
    """Gives an imported module what `find` found, unless the class or object is not there."""
    owner: Any = sys.modules[module]
    owner = _attributes(owner).get(owner_name) if owner_name else owner
    old = _attributes(owner).get(name)
    is_container = isinstance(old, dict | list | set)
    # Modules share classes and containers, which the metric may have changed since the first.
    is_done = any(
        _attributes(other).get(key) is old if is_container else (other is owner and key == name)
        for first, other, key in _assigned
        if first != module
    )
    if owner is not None and not is_done:
        _set(owner, name, value)
        _assigned.append((module, owner, name))


@contextlib.contextmanager
def preserving() -> Iterator[None]:
    """Undoes what the block changes in the attributes that were assigned before it.

    It is for importing a module that the rank already has, where the import changes nothing.
    """
    parts = [_plain_part(_attributes(owner).get(name, ...)) for _, owner, name in _assigned]
    before = list(zip(_assigned, copy.deepcopy(parts), strict=False))
    yield
    for (_, owner, name), value in before:
        if value is not ...:
            _set(owner, name, value)


def _set(owner: object, name: str, value: Any) -> None:
    """Gives an attribute a value, in place if that is a container."""
    if not _update(_attributes(owner).get(name, ...), value):
        setattr(owner, name, value)


def _update(old: Any, new: Any) -> bool:
    """Makes `old` like `new` in place, since others may refer to it. False if it cannot be."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - new.keys() if type(new) is dict else ():
            del old[key]
        for key, value in new.items():
            if not _update(dict.get(old, key, ...), value):
                old[key] = value
    elif type(old) is not type(new):
        return type(new) is _Entries  # which are only a part of the value
    elif type(old) is list:
        old[:] = new
    elif type(old) is set:
        old.clear()
        old.update(new)
    else:
        return _is_plain(old) and bool(old == new)
    return True
