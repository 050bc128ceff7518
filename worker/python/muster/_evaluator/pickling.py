"""Gets a function to the evaluator as it is now, and not as its module was on disk."""

import contextlib
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import ModuleType

import cloudpickle

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def _users_file(module: ModuleType | None) -> str | None:
    """The source of a module that is the user's own, and not an installed library's."""
    path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(path, str) or not path.endswith(".py") or path.startswith(_LIBRARIES):
        return None
    return None if module and module.__name__.partition(".")[0] == "muster" else path


@contextlib.contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    if module is None or not _users_file(module) or module.__name__ in registered:
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def dumps(function: object) -> bytes:
    inner = function.func if isinstance(function, functools.partial) else function
    home = sys.modules.get(getattr(inner, "__module__", ""))
    # A spawned child knows its script as __mp_main__, which no other process can import.
    with _by_value(sys.modules.get("__mp_main__")):
        with contextlib.suppress(Exception), _by_value(home):
            return bytes(cloudpickle.dumps(function))
        return bytes(cloudpickle.dumps(function))  # its module holds what only an import can make


class ImportedSources:
    """In the evaluator: notices edits to the user's modules, as a notebook's autoreload does."""

    def __init__(self) -> None:
        self._modified: dict[str, float] = {}

    def _survey(self) -> dict[str, float]:
        modified = {}
        for name, module in list(sys.modules.items()):
            if (path := _users_file(module)) and name != "__main__":
                with contextlib.suppress(OSError):
                    modified[name] = os.stat(path).st_mtime
        return modified

    def note(self) -> None:
        self._modified = self._survey() | self._modified

    def forget_if_edited(self) -> None:
        now = self._survey()
        if any(now.get(name, then) != then for name, then in self._modified.items()):
            for name in now:
                del sys.modules[name]
            self._modified = {}
