"""Waits for each of a rank's datasets to be sealed, and has its Python metrics and file made."""

import contextlib
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from muster._base import deadlines, spare_descriptors
from muster._base.errors import Error, Superseded, Timeout
from muster._base.messages import log
from muster._base.resource_limits import with_cure
from muster._evaluator.awaiting_files import lacks_ranks
from muster._evaluator.child import Task
from muster._evaluator.owed_files import OwedFile, warn_of_earlier
from muster._evaluator.process import MAX_FAILURE_CHARACTERS
from muster._evaluator.publishing import publish_failure
from muster._evaluator.snapshot import Snapshot
from muster._files.partial import PartialFile
from muster._native import MAX_DURATION_MS, DatasetHandle, ResultHandle
from muster._results.metric_forms import Function
from muster._results.promised import SAVE_METRIC, failure_note

# `finish` waits while this many datasets are sealed and have yet to be scored, since each one's
# snapshot holds memory; or while this many are pending at all, since each takes two of the worker's
# 512 waits. The first is lower because that wait depends on no other rank.
_MAX_SEALED = 32
_MAX_PENDING = 224

_POLL_SECONDS = 0.1


@dataclass
class Work:
    """What the evaluator is to do once one dataset is sealed."""

    metric_timeout: float
    save: Path | None = None
    functions: dict[str, Function] = field(default_factory=dict)  # by the metric's name
    partial: PartialFile | None = None  # set with `save`, once the dataset is open
    file: OwedFile | None = None  # set with `partial`, if this rank may be the one to write it

    @property
    def promises(self) -> list[str]:
        """The names of the metrics that the aggregator is to expect from this rank."""
        return [*self.functions, *([SAVE_METRIC] if self.file else [])]


class Evaluator:
    """Keeps a snapshot of the rank for each finished dataset, and runs their metrics in turn."""

    def __init__(self, address: str | None, token: str | None, rank: int) -> None:
        """Prepares to run this rank's Python metrics, which log in with `address` and `token`."""
        self._credentials = address, token
        self._rank = rank
        self._snapshots: set[Snapshot] = set()
        self._metric_lock = threading.Lock()  # one metric runs at a time
        self._threads: list[threading.Thread] = []  # one for each dataset
        self._pending: dict[DatasetHandle, bool] = {}  # whether each is sealed
        self._progress = threading.Condition()
        self._stopped = False

    def schedule(self, dataset: DatasetHandle, title: str, work: Work) -> None:
        """Forks this process, to run a dataset's Python metrics and save once it is complete.

        `work` holds those, and `title` names the thread that waits for that. It then waits if too
        many datasets are pending.
        """
        snapshot: Snapshot | str = "it is no Python metric"
        try:
            if work.functions:
                with spare_descriptors.lent():
                    snapshot = Snapshot(work.functions)
                self._snapshots.add(snapshot)
        except Exception as error:  # readers wait for these metrics, whatever went wrong
            snapshot = (
                f"cannot fork rank {self._rank}, nor copy the function to a new process: "
                f"{with_cure(error)}; result.eval(function) needs neither"
            )
        with self._progress:
            self._pending[dataset] = False
        thread = threading.Thread(
            target=self._run_when_sealed, args=(dataset, work, snapshot), name=title, daemon=True
        )
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts no thread at exit
            thread.run()
        self._threads = [each for each in (*self._threads, thread) if each.is_alive()]
        self._wait_for_room()

    def _wait_for_room(self) -> None:
        """Waits, for up to the default timeout, until few enough datasets are pending."""

        def has_room() -> bool:
            """Whether another dataset would be within the limits."""
            return len(self._pending) < _MAX_PENDING and sum(self._pending.values()) < _MAX_SEALED

        with self._progress:
            for interval in deadlines.report_intervals(deadlines.check_timeout(None)):
                if self._progress.wait_for(has_room, interval):
                    return
                log(f"still waiting for {len(self._pending)} earlier passes to be scored and saved")

    def wait_unless_replaceable(self, timeout: float) -> bool:
        """Waits until nothing is pending, or else only files that a rank yet to open can take over.

        Returns whether it is the latter. A pool may need this process to end before that rank runs.
        """
        deadline = time.monotonic() + timeout
        while not self._snapshots and time.monotonic() < deadline:
            with self._progress:
                if self._progress.wait_for(lambda: not self._pending, _POLL_SECONDS):
                    break
                pending = list(self._pending)
            if all(map(lacks_ranks, pending)):
                return True
        return False

    def drain(self, timeout: float) -> None:
        """Waits for each dataset's metrics and file.

        It prints what it is waiting for, and stops and raises Timeout if a dataset takes over
        `timeout` seconds.
        """
        for thread in [] if self._stopped else self._threads:
            for interval in deadlines.report_intervals(timeout):
                thread.join(interval)
                if not thread.is_alive():
                    break
                if not interval:
                    self.stop()
                    raise Timeout(f"gave up on {thread.name}; raise MUSTER_EXIT_TIMEOUT")
                log(f"waiting to exit until {thread.name} is sealed, scored and saved")

    def stop(self) -> None:
        """Kills the snapshots for good. Files that are not yet saved stay on the process's list."""
        self._stopped = True
        for snapshot in list(self._snapshots):
            snapshot.kill()

    def disown(self) -> None:
        """In a fork of the rank: closes its links to the snapshots, which keep running."""
        for snapshot in self._snapshots:
            snapshot.disown()

    def _run_when_sealed(
        self, dataset: DatasetHandle, work: Work, snapshot: Snapshot | str
    ) -> None:
        """Waits until the dataset is complete, and does the work that is assigned to this rank.

        The file comes first, since a metric may take longer than the process has. On an error it
        notes the file as unsaved, and tells the aggregator that the metrics failed. `snapshot` is
        where they run, or why there is none.
        """
        result = None
        try:
            result = dataset.wait(MAX_DURATION_MS, unpublished=True)
            summary = result.summary()
            owners = {metric["name"]: metric["promised_by"] for metric in summary["metrics"]}
            identity = summary["name"], summary["step"], summary["generation"]
            with self._progress:
                self._pending[dataset] = True
            if work.file and work.partial and owners.get(SAVE_METRIC) == self._rank:
                self._wait_for_turn(work.file)
                work.file.write(result, work.partial)
                if summary["warning"]:
                    log(summary["warning"])
            elif work.file:
                work.file.leave_to_other_rank()
            for name in (name for name in work.functions if owners.get(name) == self._rank):
                task = Task(*self._credentials, identity, name, work.metric_timeout)
                self._run_metric(result, task, snapshot)
        except Exception as error:  # readers wait for these metrics, whatever went wrong
            if work.file and work.partial and work.file.is_pending and not self._stopped:
                work.file.fail(work.partial.explain(error))
            if result and not isinstance(error, Superseded):
                for name in work.promises:
                    with contextlib.suppress(Error):
                        publish_failure(result, name, failure_note(name, error))
        finally:
            if work.file and not self._stopped:
                warn_of_earlier(work.file)
            if isinstance(snapshot, Snapshot):
                snapshot.close()
                self._snapshots.remove(snapshot)
            with self._progress:
                del self._pending[dataset]
                self._progress.notify_all()

    def _wait_for_turn(self, file: OwedFile) -> None:
        """Waits until the earlier files that `file` is to move aside have been written."""
        deadline = time.monotonic() + deadlines.exit_timeout()
        while file.follows_pending_file() and time.monotonic() < deadline:
            with self._progress:  # which another session's files do not notify
                self._progress.wait(_POLL_SECONDS)

    def _run_metric(self, result: ResultHandle, task: Task, snapshot: Snapshot | str) -> None:
        """Has the snapshot compute a metric. Its process sends the value, and this any failure."""
        with self._metric_lock:
            if self._stopped:
                return
            failure = snapshot if isinstance(snapshot, str) else snapshot.run(task)
        if failure is not None:
            name = task.metric_name
            publish_failure(result, name, failure_note(name, failure[-MAX_FAILURE_CHARACTERS:]))
