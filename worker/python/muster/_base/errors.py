"""Errors and warnings, and the few things that the package prints."""

import contextlib
import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any


class Error(Exception):
    """The base of Muster's errors."""


class Invalid(Error, ValueError):
    """An argument or a pushed value is wrong, or past a limit."""


class Mismatch(Invalid):
    """Ranks or pushes disagree on a column's type, or on an option."""


class Timeout(Error, TimeoutError):
    """A deadline has passed. The message says what was being waited for."""


class Disconnected(Error, ConnectionError):
    """The aggregator cannot be reached, or has lost this worker."""


class Denied(Error):
    """The token is missing or wrong."""


class Superseded(Error):
    """A newer launch of the job has taken this one's place."""


class Unsupported(Error):
    """This machine or this installation cannot do it."""


class _NotInstalled(Unsupported, ImportError):
    """An optional dependency is absent."""


class NotFound(Error, KeyError):
    """There is no such column, metric or dataset."""

    __str__ = Exception.__str__  # KeyError's would quote the message


class Conflict(Error):
    """Rows with one key differ. `partial=True` gives the rows all the same."""


class Incomplete(Error):
    """Ranks or rows are missing. `partial=True` gives what there is."""

    missing_ranks: Sequence[int] = ()
    missing_ids: Sequence[int] = ()


class MetricError(Error):
    """One metric failed. The others, and the rows, are intact."""


class MusterWarning(UserWarning):
    """Something that may make a result other than what was meant."""


# By enum muster_status.
_CLASSES: dict[int, type[Error]] = {
    -1: Invalid,
    -2: Invalid,
    -4: Timeout,
    -6: Disconnected,
    -7: Denied,
    -8: Disconnected,
    -9: Mismatch,
    -10: Incomplete,
    -11: Conflict,
    -12: Superseded,
    -13: NotFound,
    -14: Unsupported,
}

for _class in (Error, MetricError, MusterWarning, *_CLASSES.values()):
    _class.__module__ = "muster"


def from_status(code: int, message: bytes) -> Error:
    kind, text = _CLASSES.get(code, Error), message.decode(errors="backslashreplace")
    if kind is Mismatch and " json " in text:
        text += ", or wrap every row's value in muster.Json"
    if kind is Mismatch and " u64 " in text:
        text += ", as np.array(values, np.uint64) does for 64-bit hashes"
    return kind(text)


def to_message(text: str) -> bytes:
    """Any text as a C string."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def not_found(kind: str, name: object, known: Iterable[str]) -> NotFound:
    names = list(known)
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"there are {names[:50]}"
    return NotFound(f"there is no {kind} {name!r}; {hint}")


def require(module: str, purpose: str) -> Any:
    """Imports an optional dependency."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise _NotInstalled(f"{purpose} needs {package}: pip install {package}") from error


def warn(message: str) -> None:
    """Warns at the nearest line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("muster."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MusterWarning, stacklevel=level)


def tell(message: str) -> None:
    """One write, so that the lines of ranks do not mix."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"muster: {message}\n")
        sys.stderr.flush()
