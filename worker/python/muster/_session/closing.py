"""Closes sessions, at the process's exit or the end of a `muster.serve` block."""

import contextlib
import multiprocessing
from collections.abc import Iterator

from muster._base import deadlines
from muster._base.errors import Error
from muster._base.messages import log
from muster._evaluator import owed_files
from muster._evaluator.awaiting_files import (
    SIGNAL_PATIENCE_SECONDS,
    await_files,
    failure_patience,
)
from muster._native import DEFAULT_TIMEOUT
from muster._session.connection import QUICK_CLOSE_MS, Session


class Closing:
    """The steps of closing, which print their errors. Lost files stay on the process's list."""

    def __init__(self) -> None:
        """Begins as for a program that has ended well, for which each step waits in full."""
        self.has_crashed = False  # so that only the files are waited for
        self.has_errors = False
        self._patience: float | None = None  # set if the program is failing
        self._interrupts = 0

    def note_failure(self, error: BaseException | None) -> None:
        """Notes that the program is failing: by that exception, or with None by its exit code."""
        self.has_crashed |= error is not None
        if isinstance(error, KeyboardInterrupt):
            self._patience = SIGNAL_PATIENCE_SECONDS
        elif self._patience is None:
            self._patience = failure_patience()

    @property
    def is_failing(self) -> bool:
        """Whether `note_failure` has been called."""
        return self._patience is not None

    @contextlib.contextmanager
    def logging_errors(self) -> Iterator[None]:
        """Catches and prints an Error or Ctrl-C in the block. Ctrl-C counts as a crash."""
        try:
            yield
        except (Error, KeyboardInterrupt) as error:
            self.has_errors = True
            if isinstance(error, KeyboardInterrupt):
                self._interrupts += 1
                self.note_failure(error)
            log(str(error) or "interrupted")

    def await_work(self, sessions: list[Session]) -> None:
        """Waits for the files of finished passes and, unless crashed, for their Python metrics."""
        if self.is_failing:
            self._await_every_ranks_files(sessions)
        for session in sessions:
            with self.logging_errors():
                if not self.has_crashed:
                    _await_own_work(session)

    def _await_every_ranks_files(self, sessions: list[Session]) -> None:
        """Waits for other ranks' files too, since a launcher ends all ranks when one fails."""
        files = owed_files.listed([session.saver for session in sessions])
        finished = [file for file in files if file.is_finished]
        with self.logging_errors():
            patience = failure_patience() if self._patience is None else self._patience
            if self._interrupts < 2 and not await_files(finished, patience):
                self.has_crashed = True

    def close(self, sessions: list[Session]) -> None:
        """Aborts unfinished datasets, waits for the others, and closes each session."""
        for session in sessions:
            for dataset, (title, _) in list(session.unfinished.items()):
                with contextlib.suppress(Error):
                    dataset.abort(b"its process exited without finishing")
                if not self.has_crashed:
                    self.has_errors = True
                    log(f"{title} was never finished, so it is incomplete; use `with`, or finish()")
        self.await_work(sessions)
        if self.has_errors or owed_files.lost():
            self._await_every_ranks_files(sessions)
        for session in sessions:
            self._disconnect(session)
        for session in sessions:  # only now, since one session may be using another's aggregator
            with self.logging_errors():
                self._stop_aggregator(session)

    def _disconnect(self, session: Session) -> None:
        """Stops a session's evaluator, and disconnects.

        Unless the program has crashed, each step first waits for all that needs this process.
        """
        with self.logging_errors():
            _save_partial_files(session)
        session.evaluator.stop()
        with self.logging_errors():
            session.worker.close(QUICK_CLOSE_MS if self.has_crashed else DEFAULT_TIMEOUT)
        owed_files.end([session.saver])
        with self.logging_errors():
            if session.rendezvous and not session.hosted and not self.has_crashed:
                session.rendezvous.wait_for_arrivals(session.max_join_timeout)

    def _stop_aggregator(self, session: Session) -> None:
        """Stops any aggregator that the session hosts: unless crashed, once no rank needs it."""
        if not session.hosted:
            return
        rendezvous, folder = session.rendezvous, session.step_folder
        # Python must still run here to send a late rank the token, or to clear up if none comes.
        is_awaited = (rendezvous and rendezvous.is_sending_token) or (folder and folder.is_open)
        try:
            if self.has_crashed:
                session.hosted.close()
            elif (is_awaited and not self.is_failing) or multiprocessing.parent_process():
                session.hosted.stop_when_idle(deadlines.exit_timeout())
            else:
                session.hosted.stop_when_idle_at_exit(deadlines.exit_timeout())
        finally:
            if rendezvous:
                rendezvous.stop_sending_token()
            if folder:
                folder.leave(session.max_join_timeout)


def _await_own_work(session: Session) -> None:
    """Waits for a session's Python metrics and files, and for those that need its aggregator."""
    timeout = deadlines.exit_timeout()
    if session.saver.leaves_to_parent and session.evaluator.wait_unless_replaceable(timeout):
        return
    session.evaluator.drain(timeout)
    files = [file for file in owed_files.listed([session.saver]) if file.is_finished and file.path]
    await_files([file for file in files if file.is_own or session.hosted], timeout)


def _save_partial_files(session: Session) -> None:
    """Has the rows of unfinished datasets written to their partial files, and prints where.

    It also brings up to date the files of failed datasets to which other ranks have added rows.
    """
    for title, partial in list(session.unfinished.values()):
        if note := partial.save():
            log(f"{title} ended unfinished; {note}")
    for partial in list(session.standing_by):
        if (earlier := partial.note) is not None and partial.save() != earlier:
            log(f"more rows came after a pass had failed; {partial.note}")
