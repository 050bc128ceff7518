"""Gets the `save=` files written when a process ends with no exit handlers.

That is by SIGTERM, `os._exit` or `os.exec*`. Only a process that has used `save=` is affected.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from muster._base.resource_limits import explaining_limits
from muster._evaluator import owed_files
from muster._evaluator.awaiting_files import (
    SIGNAL_PATIENCE_SECONDS,
    await_files,
    failure_patience,
)
from muster._native import await_sigterm, defer_sigterm, obey_sigterm

# torchrun, Slurm and Kubernetes send SIGKILL after 30 s.
_SIGTERM_GRACE_MS = 25_000


def guard() -> None:
    """Makes those ends wait for files. Call it for each pass, as SIGTERM may have been reset.

    Raises Error if a limit keeps its threads from starting. The next call tries again.
    """
    _wrap_functions()
    # Python 3.12 starts no thread at exit.
    with contextlib.suppress(RuntimeError), explaining_limits("watch for SIGTERM"):
        defer_sigterm()
        _start_thread(os.getpid())


@functools.cache
def _start_thread(_pid: int) -> None:
    """Once in each process: starts the thread that answers SIGTERM."""
    threading.Thread(target=_on_sigterm, name="muster SIGTERM", daemon=True).start()


def _on_sigterm() -> None:
    """A thread that waits for SIGTERM, then for the files, and then lets the signal act.

    The program runs on until its next `finish`. Stopping it at any point could stop it with a lock.
    """
    await_sigterm(_SIGTERM_GRACE_MS)
    try:
        await_files(owed_files.listed(), SIGNAL_PATIENCE_SECONDS)
    finally:
        obey_sigterm()


def _save_and_report() -> bool:
    """Waits for the files, and prints those that are lost. Returns whether there are none."""
    try:
        await_files(owed_files.listed(), failure_patience())
    finally:
        obey_sigterm()
    return owed_files.report()


@functools.cache
def _wrap_functions() -> None:
    """Once: wraps the functions that end a process, and those that print an uncaught exception."""
    plain_exit = os._exit

    def exit_after_saving(status: int) -> NoReturn:
        """As os._exit, with a status of 1 in place of 0 if a file is lost."""
        is_saved = False
        try:
            is_saved = _save_and_report()
        finally:
            plain_exit(status if status or is_saved else 1)

    _replace(os, "_exit", exit_after_saving)
    for name in ("execv", "execve"):  # which the other os.exec functions call
        _call_first(os, name, lambda *_, **__: _save_and_report())
    # An exception that ends a thread or an exit handler leaves the exit status at 0.
    for module, name in ((threading, "excepthook"), (sys, "unraisablehook")):
        _call_first(module, name, lambda uncaught: owed_files.note_uncaught(uncaught.exc_value))


def _call_first(module: ModuleType, name: str, first: Callable[..., object]) -> None:
    """Replaces a module's function with one that first calls `first` with the same arguments."""
    original = getattr(module, name)

    def wrapper(*arguments: Any, **named: Any) -> Any:
        """Calls both functions, and returns the original's value."""
        first(*arguments, **named)
        return original(*arguments, **named)

    _replace(module, name, wrapper)


def _replace(module: ModuleType, name: str, wrapper: Callable[..., object]) -> None:
    """Puts a wrapper in the place of a module's function, under the name that pickle looks up."""
    functools.update_wrapper(wrapper, getattr(module, name))
    wrapper.__module__, wrapper.__qualname__ = module.__name__, name
    setattr(module, name, wrapper)
