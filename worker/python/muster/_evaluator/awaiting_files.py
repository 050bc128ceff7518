"""Waits for the files of finished passes when a process is ending early, and writes its own.

The other ranks of a job that has failed may never finish, so the wait lasts only while they make
progress. It depends on no thread of the evaluator's, which an interrupted `finish` never starts.
"""

import contextlib
import os
import time
from collections.abc import Iterable

from muster._base import deadlines
from muster._base.errors import Error, Timeout
from muster._base.messages import log
from muster._evaluator.owed_files import OwedFile, Saver
from muster._files.partial import PartialFile
from muster._native import STATUSES, DatasetHandle, ResultHandle
from muster._results.promised import PENDING, SAVE_METRIC, why_save_failed

# How long a pass may get no rows before it is given up, after a signal and after another failure.
# Both leave time for the partial file within the 30 s that torchrun grants.
SIGNAL_PATIENCE_SECONDS = 1.0
_FAILURE_PATIENCE_SECONDS = 20.0

_POLL_MS = 50
_REPORT_SECONDS = 5.0
_ANSWER_SECONDS = 3.0
_ANSWER_MS = deadlines.milliseconds(_ANSWER_SECONDS)


def failure_patience() -> float:
    """The seconds for which a failing process waits on a pass that gets no rows."""
    return deadlines.seconds_from_environment("MUSTER_EXIT_TIMEOUT", _FAILURE_PATIENCE_SECONDS)


def lacks_ranks(dataset: DatasetHandle) -> bool:
    """Whether some rank has yet to open a dataset, and so could take over this rank's work."""
    with contextlib.suppress(Error):
        try:
            dataset.wait(0, unpublished=True)
        except Timeout:  # so it has not failed
            _, absent_ranks, _ = dataset.progress(_ANSWER_MS)
            return absent_ranks > 0
    return False


def await_files(files: Iterable[OwedFile], patience: float) -> bool:
    """Waits until those of the files that are pending have been written.

    A pass that this rank has not finished, or that gets no rows for `patience` seconds, is given
    up, and leaves its partial file. Returns whether no finished pass had to be given up.
    """
    files = [file for file in files if file.is_pending]
    promised = _find_promised([file for file in files if not file.path and file.is_finished])
    waiter = _Waiter(patience)
    for file in sorted(files, key=lambda file: not file.is_finished):
        if file.path or file in promised:
            waiter.settle(file)
    return not waiter.has_given_up


def _has_no_writer(file: OwedFile, status: int) -> bool:
    """Whether the child that was to write a file has gone. The aggregator may not know that yet."""
    has_died = not os.path.exists(f"/proc/{file.writer}/exe")  # which a zombie lacks too
    return status == STATUSES["DISCONNECTED"] or (status == PENDING and has_died)


def _find_promised(files: list[OwedFile]) -> list[OwedFile]:
    """Of passes for which this rank has no `save=`, those for which another rank has.

    Most have no file at all, so an aggregator that is slow to answer is not waited for.
    """
    promised = []

    def probe() -> None:
        """Asks the aggregator about each pass, the newest first."""
        for file in reversed(files):
            with contextlib.suppress(Error):
                metrics = file.attach().wait(0, partial=True).summary()["metrics"]
                if any(metric["name"] == SAVE_METRIC for metric in metrics):
                    promised.append(file)

    with contextlib.suppress(Timeout):
        if files:
            deadlines.call_within(_ANSWER_SECONDS, probe)
    return list(promised)


class _Waiter:
    """Waits for files in turn, with one deadline that any pass's progress renews."""

    def __init__(self, patience: float) -> None:
        """`patience` is the seconds that may pass with no progress."""
        self._patience = patience
        self._progress_at = time.monotonic()
        self._report_at: float | None = self._progress_at + _REPORT_SECONDS
        self._unanswered: dict[Saver, Timeout] = {}
        self.has_given_up = False

    def settle(self, file: OwedFile) -> None:
        """Returns once the file is written, or else has its problem noted and its partial file."""
        partial = None
        try:
            dataset = self._attach_in_time(file)
            partial = file.partial_file(dataset)
            if not file.is_finished:
                name, step, _ = file.dataset
                raise Timeout(f'the process ended before it finished "{name}" (step {step})')
            self._await_writer(file, dataset, partial)
        except Error as error:
            is_timeout = isinstance(error, Timeout)
            self.has_given_up |= is_timeout and file.is_finished
            if file.saver.rank is None and file.was_replaced():
                file.remove()
            elif file.is_pending and not (is_timeout and file.saver.leaves_to_parent):
                file.fail(partial.explain(error) if partial else str(error))

    def _attach_in_time(self, file: OwedFile) -> DatasetHandle:
        """As `file.attach`. An aggregator that has once failed to answer is not asked again."""
        if file.saver not in self._unanswered:
            try:
                return deadlines.call_within(max(self._patience, _ANSWER_SECONDS), file.attach)
            except Timeout as error:
                self._unanswered[file.saver] = Timeout(f"the process ended while {error}")
        raise self._unanswered[file.saver]

    def _await_writer(self, file: OwedFile, dataset: DatasetHandle, partial: PartialFile) -> None:
        """Waits until all ranks have finished. Then writes the file, or waits for its writer."""
        result = self._await_seal(dataset)
        deadline = time.monotonic() + deadlines.check_timeout(None)
        while file.is_pending:
            metrics = result.summary()["metrics"]
            metric = next((each for each in metrics if each["name"] == SAVE_METRIC), None)
            if metric is None or metric["status"] == 0:
                file.remove()
            elif metric["status"] == PENDING and metric["promised_by"] == file.saver.rank:
                if not file.is_own:  # the process of an earlier run of this rank promised it
                    return
                file.write(result, partial)
            elif file.saver.rank is None and _has_no_writer(file, metric["status"]):
                if file.was_replaced():
                    file.remove()
                else:
                    file.write(result, partial)
            elif metric["status"] != PENDING:
                file.fail(why_save_failed(metric))
            elif time.monotonic() > deadline:
                raise Timeout(f"rank {metric['promised_by']} is still writing it")
            else:
                self._report(f"rank {metric['promised_by']} is writing it")
                time.sleep(_POLL_MS / 1000)
                result = self._await_seal(dataset)
        self._progress_at = time.monotonic()

    def _await_seal(self, dataset: DatasetHandle) -> ResultHandle:
        """Returns the dataset's result. Raises Timeout if it stops making progress."""
        last_counts = None
        while True:
            try:
                return dataset.wait(_POLL_MS, unpublished=True)
            except Timeout as error:
                answer = str(error)
            counts = last_counts
            with contextlib.suppress(Timeout):  # no answer is no progress
                counts = dataset.progress(_ANSWER_MS)
            if last_counts not in (None, counts):
                self._progress_at = time.monotonic()
            last_counts = counts
            is_scoring = counts is not None and counts[1:] == (0, 0)  # no rank is absent or open
            patience = deadlines.check_timeout(None) if is_scoring else self._patience
            if time.monotonic() - self._progress_at > patience:
                raise Timeout(f"the process ended while {answer}")
            self._report(answer)

    def _report(self, reason: str) -> None:
        """Says once why the process is still there, if the wait is long."""
        if self._report_at and time.monotonic() > self._report_at:
            self._report_at = None
            log(f"waiting for a pass's file to be saved: {reason}")
