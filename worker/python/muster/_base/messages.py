"""Warnings, and the few lines that the package prints."""

import contextlib
import fcntl
import os
import select
import sys
import warnings

from muster._base.errors import MusterWarning
from muster._base.escaping import escape_lines


def can_write_to(descriptor: int) -> bool:
    """Whether a descriptor is open for writing, and any pipe or terminal still has its reader."""
    poll = select.poll()
    poll.register(descriptor, 0)  # which leaves only errors to report
    return not poll.poll(0) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY


def _stderr_works() -> bool:
    """Whether sys.stderr is worth writing to.

    A failed write would stay in its buffer, and fail again at the exit, whose status is then 120.
    """
    if sys.stderr is None or getattr(sys.stderr, "closed", False):
        return False
    try:
        return can_write_to(sys.stderr.fileno())
    except (OSError, ValueError, AttributeError, TypeError):  # it is no file, but may take text
        return True


def warn(message: str) -> None:
    """Issues a warning, attributed to the nearest calling line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("muster."):
        frame, level = frame.f_back, level + 1
    with contextlib.nullcontext() if _stderr_works() else contextlib.redirect_stderr(None):
        warnings.warn(escape_lines(message), MusterWarning, stacklevel=level)


def format_line(message: str) -> str:
    """The line that `log` prints."""
    return f"muster: {escape_lines(message)}\n"


def log(message: str) -> None:
    """Prints a line to stderr in one write, so that the lines of several ranks do not mix."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if _stderr_works():
            sys.stderr.write(format_line(message))
            sys.stderr.flush()


def flush_output() -> None:
    """Flushes sys.stdout and sys.stderr, if they are open."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def to_c_string(text: str) -> bytes:
    """Encodes any text as UTF-8, escaping NULs and lone surrogates."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace")
