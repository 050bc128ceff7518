"""Waits for each of a rank's datasets to be sealed, and has its Python metrics and file made."""

import contextlib
import threading
from dataclasses import dataclass, field
from pathlib import Path

from muster._base import deadlines
from muster._base.errors import Error, Superseded, Timeout
from muster._base.messages import log
from muster._convert import metric_values
from muster._evaluator.child import Task
from muster._evaluator.process import MAX_FAILURE_CHARACTERS
from muster._evaluator.publishing import publish_failure, publish_value
from muster._evaluator.snapshot import Snapshot
from muster._files.partial import PartialFile
from muster._native import MAX_DURATION_MS, DatasetHandle, ResultHandle
from muster._results.metric_forms import Function
from muster._results.metric_table import call_metric
from muster._results.promised import SAVE_METRIC, failure_note

# `finish` waits while this many datasets are sealed and have yet to be scored, since each one's
# snapshot holds memory; or while this many are pending at all, since each takes two of the worker's
# 512 waits. The first is lower because that wait depends on no other rank.
_MAX_SEALED = 32
_MAX_PENDING = 224


@dataclass
class Work:
    """What the evaluator is to do once one dataset is sealed."""

    metric_timeout: float
    save: Path | None = None
    functions: dict[str, Function] = field(default_factory=dict)  # by the metric's name
    partial: PartialFile | None = None  # set with `save`, once the dataset is open


def _save(result: ResultHandle, save: Function) -> str | None:
    """Saves a dataset's file, which needs no fork. Returns None, or why it failed."""
    try:
        publish_value(result, SAVE_METRIC, metric_values.dumps(call_metric(save, result)))
    except Exception as error:
        return str(error) if isinstance(error, Error) else repr(error)
    return None


class Evaluator:
    """Keeps a snapshot of the rank for each finished dataset, and runs their metrics in turn."""

    def __init__(self, address: str | None, token: str | None, rank: int) -> None:
        """Prepares to run this rank's Python metrics, which log in with `address` and `token`."""
        self._credentials = address, token
        self._rank = rank
        self._snapshots: set[Snapshot] = set()
        self._metric_lock = threading.Lock()  # one metric runs at a time
        self._threads: list[tuple[threading.Thread, Work]] = []  # one for each dataset
        self._pending: dict[DatasetHandle, bool] = {}  # whether each is sealed
        self._progress = threading.Condition()
        self._stopped = False
        self.unsaved: dict[Path, str] = {}  # why each file that was asked for is not there

    def schedule(self, dataset: DatasetHandle, title: str, work: Work) -> None:
        """Forks this process, to run a dataset's Python metrics and save once it is complete.

        `work` holds those, and `title` names the thread that waits for that. It then waits if too
        many datasets are pending.
        """
        snapshot: Snapshot | str = "it is no Python metric"
        try:
            if work.functions.keys() - {SAVE_METRIC}:
                snapshot = Snapshot(work.functions)
                self._snapshots.add(snapshot)
        except Exception as error:  # readers wait for these metrics, whatever went wrong
            snapshot = (
                f"cannot fork rank {self._rank}, nor copy the function to a new process: {error}; "
                "result.eval(function) needs neither"
            )
        with self._progress:
            self._pending[dataset] = False
        self._threads = [(thread, old) for thread, old in self._threads if thread.is_alive()]
        same_file = [thread for thread, old in self._threads if work.save and old.save == work.save]
        arguments = dataset, work, snapshot, same_file
        thread = threading.Thread(
            target=self._run_when_sealed, args=arguments, name=title, daemon=True
        )
        thread.start()
        self._threads.append((thread, work))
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

    def report_unsaved(self, work: Work, reason: object) -> None:
        """Prints why the file `work.save` was not saved, and records that, so that the exit fails.

        It does nothing if no file was asked for, or the evaluator has been stopped.
        """
        if work.save and not self._stopped:
            self.unsaved[work.save] = f"did not save {str(work.save)!r}: {reason}"
            log(self.unsaved[work.save])

    def drain(self, timeout: float) -> None:
        """Waits for each dataset's metrics and file.

        It prints what it is waiting for, and raises Timeout if a dataset takes over `timeout`
        seconds.
        """
        for thread, _ in self._threads:
            for interval in deadlines.report_intervals(timeout):
                thread.join(interval)
                if not thread.is_alive():
                    break
                if not interval:
                    raise Timeout(f"gave up on {thread.name}; raise MUSTER_EXIT_TIMEOUT")
                log(f"waiting to exit until {thread.name} is sealed, scored and saved")

    def stop(self) -> None:
        """Kills the snapshots for good, and reports the files that they had yet to save."""
        for thread, work in self._threads:
            if thread.is_alive():
                self.report_unsaved(work, "the process is ending before it could")
        self._stopped = True
        for snapshot in list(self._snapshots):
            snapshot.kill()

    def disown(self) -> None:
        """In a fork of the rank: closes its links to the snapshots, which keep running."""
        for snapshot in self._snapshots:
            snapshot.disown()

    def _run_when_sealed(
        self,
        dataset: DatasetHandle,
        work: Work,
        snapshot: Snapshot | str,
        earlier_saves: list[threading.Thread],
    ) -> None:
        """Waits until the dataset is complete, and runs the Python metrics assigned to this rank.

        Saving the dataset's file is one of them, and first waits for `earlier_saves`, the threads
        that write the same file. On an error it reports the file as unsaved, and tells the
        aggregator that the metrics failed. `snapshot` is where they run, or why there is none.
        """
        result = None
        try:
            result = dataset.wait(MAX_DURATION_MS, unpublished=True)
            with self._progress:
                self._pending[dataset] = True
            summary = result.summary()
            owners = {metric["name"]: metric["promised_by"] for metric in summary["metrics"]}
            identity = summary["name"], summary["step"], summary["generation"]
            for name in (name for name in work.functions if owners.get(name) == self._rank):
                # An older pass must not overwrite this one's file.
                for thread in earlier_saves if name == SAVE_METRIC else []:
                    thread.join(deadlines.exit_timeout())
                self._run_metric(result, identity, name, work, snapshot)
            if work.save and summary["warning"] and owners.get(SAVE_METRIC) == self._rank:
                log(summary["warning"])
        except Exception as error:  # readers wait for these metrics, whatever went wrong
            if work.partial and not self._stopped:
                self.report_unsaved(work, work.partial.explain(error))
            if result and not isinstance(error, Superseded):
                for name in work.functions:
                    with contextlib.suppress(Error):
                        publish_failure(result, name, failure_note(name, error))
        finally:
            if isinstance(snapshot, Snapshot):
                snapshot.close()
                self._snapshots.remove(snapshot)
            with self._progress:
                del self._pending[dataset]
                self._progress.notify_all()

    def _run_metric(
        self,
        result: ResultHandle,
        identity: tuple[str, int, int],
        name: str,
        work: Work,
        snapshot: Snapshot | str,
    ) -> None:
        """Has the snapshot compute the metric `name`, or saves the dataset's file.

        The metric's process sends the value to the aggregator; this sends any failure, and records
        a file that was not saved. `identity` is the dataset's name, step and generation.
        """
        task = Task(*self._credentials, identity, name, work.metric_timeout)
        with self._metric_lock:
            if self._stopped:
                return
            if name == SAVE_METRIC:
                failure = _save(result, work.functions[name])
            else:
                failure = snapshot if isinstance(snapshot, str) else snapshot.run(task)
        if name == SAVE_METRIC and work.save and work.partial:
            self.unsaved.pop(work.save, None)
            if failure is None:
                work.partial.remove()
            else:
                failure = work.partial.explain(failure)
                self.report_unsaved(work, failure)
        if failure is not None:
            publish_failure(result, name, failure_note(name, failure[-MAX_FAILURE_CHARACTERS:]))
