"""Adds the cure to Python's errors for too many open files, processes or threads."""

import contextlib
import errno
import resource
from collections.abc import Iterator

from muster._base.errors import Error

THREADS_CURE = "raise `ulimit -u`, or the container's limit on pids"


def _find_cure(error: BaseException) -> str | None:
    """The limit to raise, if reaching one is the cause of `error`."""
    number = error.errno if isinstance(error, OSError) else None
    if number == errno.EMFILE:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        return f"raise `ulimit -{'H' * (soft == hard)}n`, which is {soft}"
    if number == errno.EAGAIN or error.args == ("can't start new thread",):
        return THREADS_CURE
    return None


def with_cure(error: BaseException) -> str:
    """The error's text and, if a limit is its cause, the cure."""
    cure = _find_cure(error)
    return f"{error}; {cure}" if cure else str(error)


@contextlib.contextmanager
def explaining_limits(action: str) -> Iterator[None]:
    """Makes such an error in the block an Error, which says that it "cannot ACTION"."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if _find_cure(error):
            raise Error(f"cannot {action}: {with_cure(error)}") from error
        raise
