"""Finds the objects and names that a function refers to, through the user's own code."""

import gc
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_SCALARS = frozenset({bool, bytes, complex, float, int, type(None)})


def is_library_file(path: str) -> bool:
    """Whether a file is of the standard library or of an installed package."""
    return path.startswith(_LIBRARIES)


def is_users(module: object) -> bool:
    """Whether a module is the script or other source of the user's, and not a library or Muster."""
    if not isinstance(module, ModuleType):
        return False
    name, path = str(vars(module).get("__name__")), str(vars(module).get("__file__"))
    is_library = is_library_file(path) or name.partition(".")[0] == "muster"
    return name == "__main__" or (path.endswith(".py") and not is_library)


class References:
    """All that a function can reach by its closure, defaults and globals, and their attributes.

    The code of libraries is not followed. Of the user's modules, only attributes that the code
    names are.
    """

    def __init__(self, function: object) -> None:
        """Follows the references of a function or other callable. It calls none of its code."""
        self.objects: dict[int, Any] = {}  # by id, without numbers and text
        self.texts: set[str] = set()
        self.names: set[str] = set()  # the names and text constants in the user's code
        self.attributes: dict[tuple[Any, str], Any] = {}  # named ones of user modules and classes
        self._owners: list[Any] = []
        pending = [function]
        while pending:
            while pending:
                value = pending.pop()
                if type(value) is str:
                    self.texts.add(value)
                elif type(value) not in _SCALARS and id(value) not in self.objects:
                    self.objects[id(value)] = value
                    pending += self._referents(value)
            pending += self._new_attributes()

    def _referents(self, value: Any) -> Iterable[object]:
        """What an object refers to directly. It notes the user's names, modules and classes."""
        kind = type(value)
        if kind is FunctionType:
            module = sys.modules.get(value.__globals__.get("__name__", ""))
            own = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
            if module is not None and not is_users(module):
                return own
            names = names_in(value.__code__)
            self.names |= names
            used = [value.__globals__[name] for name in names & value.__globals__.keys()]
            imported = [sys.modules[name] for name in names if name in sys.modules]
            return [*own, *used, *imported, module]
        if issubclass(kind, ModuleType):
            self._owners += [value] if is_users(value) else []
            return ()
        if issubclass(kind, type):
            if not is_users(sys.modules.get(str(vars(value).get("__module__")))):
                return ()
            self._owners.append(value)
            return [*value.__bases__, *vars(value).values()]
        return () if kind is FrameType else gc.get_referents(value)

    def _new_attributes(self) -> list[object]:
        """Adds to `attributes` those that code has named since the last call, and returns them."""
        found = {
            (owner, name): value
            for owner in self._owners
            if owner is not sys.modules.get("__main__") or "__main__" in self.names
            for name, value in list(vars(owner).items())
            if name in self.names and (owner, name) not in self.attributes
        }
        self.attributes |= found
        return list(found.values())


def names_in(code: CodeType) -> set[str]:
    """The global names, attribute names and text constants in code, and in the code inside it."""
    names, constants = set(code.co_names), list(code.co_consts)
    while constants:
        match constants.pop():
            case str(text):
                names.add(text)
            case CodeType() as inner:
                names |= names_in(inner)
            case tuple(items):
                constants += items
    return names


def may_mention(function: object, pattern: str) -> bool:
    """Whether a regular expression matches a name or text that a function refers to.

    That is taken to be so if none of the function's code is the user's.
    """
    references = References(function)
    texts = references.names | references.texts
    return not references.names or any(re.search(pattern, text) for text in texts)
