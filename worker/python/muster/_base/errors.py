"""The classes of Muster's errors and warnings.

Messages are for people. What a program needs to know is in an error's class and attributes.
"""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

from muster._base.escaping import escape, escape_lines
from muster._native import STATUSES


class Error(Exception):
    """The base of Muster's errors."""

    def __str__(self) -> str:
        """The message, safe to print. Unlike a KeyError's, it is not quoted."""
        return escape(Exception.__str__(self))


class Invalid(Error, ValueError):
    """An argument or a pushed value is wrong, or past a limit."""

    # If the columns of a push differ in length: each one's count of rows, by its name.
    column_lengths: Mapping[str, int] = MappingProxyType({})


class Mismatch(Invalid):
    """Ranks or pushes disagree on a column's type, or on an option."""


class Timeout(Error, TimeoutError):
    """A deadline has passed. The message says what was being waited for."""


class Disconnected(Error, ConnectionError):
    """The aggregator cannot be reached, or has lost this worker."""


class Denied(Error):
    """The token is missing or wrong."""


class Superseded(Error):
    """A newer launch has resumed the dataset, or a newer process has taken this rank's place."""


class Unsupported(Error):
    """This machine or this installation cannot do what was asked."""


class NotFound(Error, KeyError):
    """There is no such column, metric or dataset."""


class Conflict(Error):
    """Rows with one key differ. `partial=True` gives the rows all the same."""


class Incomplete(Error):
    """Ranks or rows are missing. `partial=True` gives what there is."""

    missing_ranks: Sequence[int] = ()
    missing_ids: Sequence[int] = ()


class MetricError(Error):
    """One metric failed. The others, and the rows, are intact."""

    def __str__(self) -> str:
        """The message with any traceback of the metric, safe to print."""
        return escape_lines(Exception.__str__(self))


class MusterWarning(UserWarning):
    """Something that may make a result other than what was meant."""


_CLASS_BY_STATUS: dict[int, type[Error]] = {
    STATUSES["INVALID"]: Invalid,
    STATUSES["LIMIT"]: Invalid,
    STATUSES["TIMEOUT"]: Timeout,
    STATUSES["DISCONNECTED"]: Disconnected,
    STATUSES["DENIED"]: Denied,
    STATUSES["PROTOCOL"]: Disconnected,
    STATUSES["MISMATCH"]: Mismatch,
    STATUSES["INCOMPLETE"]: Incomplete,
    STATUSES["CONFLICT"]: Conflict,
    STATUSES["SUPERSEDED"]: Superseded,
    STATUSES["NOT_FOUND"]: NotFound,
    STATUSES["UNSUPPORTED"]: Unsupported,
    STATUSES["METRIC"]: MetricError,
}

# Tracebacks and pickles then use the public names.
for _class in (Error, MusterWarning, *_CLASS_BY_STATUS.values()):
    _class.__module__ = "muster"


def error_for_status(status: int, message: bytes) -> Error:
    """Returns the exception for a C error code and its message. The C extension calls this."""
    return _CLASS_BY_STATUS.get(status, Error)(message.decode(errors="backslashreplace"))


def describe_unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """A message that there is no such column, metric or the like, with the closest known name."""
    import difflib  # slow to import, and needed only after a mistake

    names = list(known)
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"there are {names[:50]}"
    return f"there is no {kind} {name!r}; {hint}"
