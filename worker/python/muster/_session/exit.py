"""Closes the sessions when the process exits, and fails the process if rows or files were lost."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from muster._base import deadlines
from muster._base.errors import Error
from muster._base.messages import flush_output, log
from muster._native import DEFAULT_TIMEOUT, fail_at_exit, report_success
from muster._session.call_stack import find_main_thread_frame
from muster._session.connection import QUICK_CLOSE_MS, Session


def close_at_exit(take_sessions: Callable[[], list[Session]]) -> None:
    """Registers an exit handler, which calls `take_sessions` and closes those that it returns."""
    if multiprocessing.parent_process() is None:
        atexit.register(_close_all, take_sessions, os.getpid(), None)
        return
    # A forked child of multiprocessing runs no atexit handlers. The lowest priority runs last.
    bootstrap = find_main_thread_frame("multiprocessing.process", "_bootstrap")
    arguments = take_sessions, os.getpid(), bootstrap
    multiprocessing.util.Finalize(None, _close_all, arguments, exitpriority=-sys.maxsize)


def _has_crashed(bootstrap: FrameType | None) -> bool:
    """Whether an exception, or a SystemExit with a failing code, is ending the process.

    `bootstrap` is the frame in which a child of multiprocessing notes its exit code.
    """
    if bootstrap and bootstrap.f_locals.get("exitcode"):
        return True
    error = sys.exc_info()[1]
    if isinstance(error, SystemExit):
        return bool(error.code)
    return error is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


def _close_all(
    take_sessions: Callable[[], list[Session]], owner_pid: int, bootstrap: FrameType | None
) -> None:
    """The exit handler: closes every session, and makes the exit status 1 if any of that fails.

    Unless the process has crashed, it first joins the other non-daemon threads. It does nothing in
    a fork of `owner_pid`.
    """
    if os.getpid() != owner_pid:
        return
    crashed = _has_crashed(bootstrap)
    # Before Python 3.12, a child of multiprocessing has not yet joined its threads.
    for thread in [] if crashed else threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(deadlines.exit_timeout())
    succeeded = [close_session(session, crashed) for session in take_sessions()]
    if not crashed and not all(succeeded):
        _exit_with_failure()
    elif not crashed and bootstrap:  # a forked child leaves by os._exit, with no C exit handlers
        report_success()


def _exit_with_failure() -> None:
    """Makes the exit status 1: after the other handlers or, in a child of multiprocessing, now."""
    if multiprocessing.parent_process() is None:
        fail_at_exit()
        return
    flush_output()
    os._exit(1)


def save_partial_files(session: Session) -> None:
    """Has the rows of unfinished datasets written to their partial files, and prints where.

    It also brings up to date the files of failed datasets to which other ranks have added rows.
    """
    for title, partial in list(session.unfinished.values()):
        if note := partial.save():
            log(f"{title} ended unfinished; {note}")
    for partial in list(session.standing_by):
        if (earlier := partial.note) is not None and partial.save() != earlier:
            log(f"more rows came after a pass had failed; {partial.note}")


def close_session(session: Session, crashed: bool) -> bool:
    """Closes a session, printing any errors. Returns whether no rows or files were lost.

    It aborts unfinished datasets, stops the evaluator, disconnects, and stops an aggregator that
    this rank hosts. Unless `crashed`, each step first waits for all that needs this process. Any
    error also makes it return False.
    """
    succeeded = True

    @contextlib.contextmanager
    def logging_errors() -> Iterator[None]:
        """Catches and prints an Error or Ctrl-C in the block, and marks the close as failed.

        After Ctrl-C, the later steps of closing do not wait.
        """
        nonlocal crashed, succeeded
        try:
            yield
        except (Error, KeyboardInterrupt) as error:
            crashed |= isinstance(error, KeyboardInterrupt)
            succeeded = False
            log(str(error) or "interrupted")

    for dataset, (title, _) in list(session.unfinished.items()):
        with contextlib.suppress(Error):
            dataset.abort(b"its process exited without finishing")
        if not crashed:
            succeeded = False
            log(f"{title} was never finished, so it is incomplete; use `with`, or finish()")
    with logging_errors():
        if not crashed:
            session.evaluator.drain(deadlines.exit_timeout())
    with logging_errors():
        save_partial_files(session)
    session.evaluator.stop()
    with logging_errors():
        session.worker.close(QUICK_CLOSE_MS if crashed else DEFAULT_TIMEOUT)
    with logging_errors():
        if session.rendezvous and not session.hosted and not crashed:
            session.rendezvous.wait_for_arrivals(session.max_join_timeout)
    with logging_errors():
        if session.hosted and crashed:
            session.hosted.close()
        elif session.hosted and multiprocessing.parent_process() is None:
            session.hosted.stop_when_idle_at_exit(deadlines.exit_timeout())
        elif session.hosted:
            session.hosted.stop_when_idle(deadlines.exit_timeout())
    return succeeded and not session.evaluator.unsaved
