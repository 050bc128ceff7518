"""Warnings, and the few lines that the package prints."""

import contextlib
import sys
import warnings

from muster._base.errors import MusterWarning


def warn(message: str) -> None:
    """Issues a warning, attributed to the nearest calling line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("muster."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MusterWarning, stacklevel=level)


def log(message: str) -> None:
    """Prints a line to stderr in one write, so that the lines of several ranks do not mix."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"muster: {message}\n")
        sys.stderr.flush()


def flush_output() -> None:
    """Flushes sys.stdout and sys.stderr, if they are open."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def to_c_string(text: str) -> bytes:
    """Encodes any text as UTF-8, escaping NULs and lone surrogates."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace")
