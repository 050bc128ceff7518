"""Pickles a metric's function as it is in memory now, and not as its module is on disk."""

import contextlib
import functools
import os
import pickletools
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import ModuleType

import cloudpickle

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def _user_source_path(module: ModuleType | None) -> str | None:
    """The path of a module's source if it is the user's own. None for a library's or Muster's."""
    path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(path, str) or not path.endswith(".py") or path.startswith(_LIBRARIES):
        return None
    return None if module and module.__name__.partition(".")[0] == "muster" else path


@contextlib.contextmanager
def _pickled_by_value(module: ModuleType | None) -> Iterator[None]:
    """In the block, cloudpickle copies the code of a user's module in place of importing it."""
    registered = cloudpickle.list_registry_pickle_by_value()
    if module is None or not _user_source_path(module) or module.__name__ in registered:
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _module_name(function: object) -> str:
    """The name of the module that defines a function, or the one inside a partial."""
    inner = function.func if isinstance(function, functools.partial) else function
    return getattr(inner, "__module__", "")


def dumps(function: object) -> bytes:
    """Pickles a function, with the code and values that it uses from the user's own module.

    If those cannot be pickled, the pickle only names the function, to be imported.
    """
    module = sys.modules.get(_module_name(function))
    # A spawned child knows its script as __mp_main__, which no other process can import.
    with _pickled_by_value(sys.modules.get("__mp_main__")):
        with contextlib.suppress(Exception), _pickled_by_value(module):
            return bytes(cloudpickle.dumps(function))
        return bytes(cloudpickle.dumps(function))  # by reference: its module cannot be copied


def may_mention(function: object, pattern: str) -> bool:
    """Whether a regular expression may match a name or text in the user's code for a function.

    That is so also if some of the code cannot be seen, as in another module of the user's.
    """
    try:
        texts = {text for _, text, _ in pickletools.genops(dumps(function)) if type(text) is str}
    except Exception:
        return True
    others = texts - {_module_name(function), "__main__", "__mp_main__"}
    has_code = "CodeType" in texts
    if not has_code or any(_user_source_path(sys.modules.get(text)) for text in others):
        return True
    return any(re.search(pattern, text) for text in texts)


class UserModules:
    """In the evaluator: notices edits to the user's modules, as a notebook's autoreload does."""

    def __init__(self) -> None:
        """Begins with no record of when any of the user's modules was last modified."""
        self._modified: dict[str, float] = {}

    def _modification_times(self) -> dict[str, float]:
        """When the source of each of the user's loaded modules was last modified."""
        modified = {}
        for name, module in list(sys.modules.items()):
            if (path := _user_source_path(module)) and name != "__main__":
                with contextlib.suppress(OSError):
                    modified[name] = os.stat(path).st_mtime
        return modified

    def record_new(self) -> None:
        """Remembers the modification times of the modules loaded since the last call."""
        self._modified = self._modification_times() | self._modified

    def unload_if_edited(self) -> None:
        """Removes all the user's modules from sys.modules, if the source of any has changed."""
        now = self._modification_times()
        if any(now.get(name, then) != then for name, then in self._modified.items()):
            for name in now:
                del sys.modules[name]
            self._modified = {}
