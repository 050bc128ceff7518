"""Closes the sessions when the process exits, and fails the process if rows or files were lost."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType

from muster._base import deadlines, spare_descriptors
from muster._base.errors import Error
from muster._base.messages import flush_output
from muster._evaluator import owed_files
from muster._native import exit_code_is_failure, fail_at_exit, report_success
from muster._session import abrupt_ends
from muster._session.call_stack import find_main_thread_frame
from muster._session.closing import Closing
from muster._session.connection import Session
from muster._session.served import notes_folder


class _AfterExitHandlers:
    """Calls a function after all of atexit's handlers, whenever they were registered.

    atexit frees its arguments after the last handler, also those of one registered too late to run.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        """Registers `function`."""
        self._function = function
        atexit.register(id, self)

    def __del__(self) -> None:
        """Calls the function."""
        self._function()


def _find_uncaught_exception() -> BaseException | None:
    """The exception that has ended the program, if any. A prompt and pytest note others there."""
    traceback = getattr(sys, "last_traceback", None)
    if hasattr(sys, "ps1") or (traceback and traceback.tb_frame.f_back):
        return None
    return getattr(sys, "last_value", None)


class ProcessExit:
    """What one process does at its exit. It does nothing in a fork."""

    def __init__(self, sessions: Callable[[bool], list[Session]]) -> None:
        """`sessions(take)` returns the open sessions, and with `take` gives them up for closing."""
        self._sessions = sessions
        self._pid = os.getpid()
        self._closing = Closing()
        self._bootstrap: FrameType | None = None  # where multiprocessing notes a child's exit code
        self._is_registered = False

    def check_pools(self) -> None:
        """Has the exit fail if a worker of this process's pools has lost a file."""
        _AfterExitHandlers(self._close)

    def register(self) -> None:
        """Has the exit wait for the sessions' work, and close them after the program's handlers."""
        if self._is_registered:
            return
        self._is_registered = True
        self._bootstrap = find_main_thread_frame("multiprocessing.process", "_bootstrap")
        if self._bootstrap and not find_main_thread_frame("multiprocessing.spawn", "spawn_main"):
            # A forked child runs no atexit handlers. The lowest priority runs last.
            multiprocessing.util.Finalize(None, self._close_child, exitpriority=-sys.maxsize)
        atexit.register(self._await_work)
        _AfterExitHandlers(self._close)

    def _note_failure(self) -> None:
        """Finds out whether an exception, or a failing exit code, is ending the process."""
        error = sys.exc_info()[1]
        if isinstance(error, SystemExit) and not error.code:
            error = None
        error = error or _find_uncaught_exception()
        if self._bootstrap and self._bootstrap.f_locals.get("exitcode"):
            error = error or Error("its target has failed")
        if error or exit_code_is_failure():
            self._closing.note_failure(error)

    def _await_work(self) -> None:
        """An exit handler, so that handlers which the program registered earlier find the files."""
        if os.getpid() == self._pid:
            self._note_failure()
            if any(file.path and file.is_pending for file in owed_files.listed()):
                with contextlib.suppress(Error):  # the files are waited for all the same
                    abrupt_ends.guard()  # Lightning, for one, resets SIGTERM's action as it returns
            sessions = self._sessions(False)
            if not any(session.unfinished for session in sessions):  # others may wait for those
                self._closing.await_work(sessions)

    def _close_child(self) -> None:
        """As `_close`, in a child that before Python 3.12 has not yet joined its threads."""
        self._note_failure()
        for thread in [] if self._closing.has_crashed else threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join(deadlines.exit_timeout())
        self._close()

    def _close(self) -> None:
        """Closes every session, and makes the exit status 1 if anything was lost."""
        if os.getpid() != self._pid:
            return
        self._is_registered = False
        spare_descriptors.release()
        self._note_failure()
        closing = self._closing
        closing.close(self._sessions(True))
        owed_files.adopt(notes_folder(parent_pid=self._pid), owed_files.Saver(None))
        succeeded = owed_files.report(with_raised=closing.is_failing) and not closing.has_errors
        if not succeeded and not self._bootstrap:
            fail_at_exit()
        elif not succeeded and not closing.has_crashed:
            flush_output()
            os._exit(1)
        elif self._bootstrap and not closing.is_failing:  # os._exit runs no C exit handlers
            report_success()
