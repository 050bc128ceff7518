"""Waits for each of a rank's datasets to be sealed, and has its Python metrics and file made."""

import contextlib
import threading
from dataclasses import dataclass, field
from pathlib import Path

from muster._base import deadlines
from muster._base.errors import Error, Invalid, Superseded, Timeout
from muster._base.messages import log
from muster._convert import pickling
from muster._evaluator.process import MAX_FAILURE_CHARACTERS, EvaluatorProcess
from muster._evaluator.publishing import publish_failure
from muster._native import MAX_DURATION_MS, DatasetHandle, ResultHandle
from muster._results.metric_forms import Function
from muster._results.promised import SAVE_METRIC, failure_note


@dataclass
class Work:
    """What the evaluator is to do once one dataset is sealed."""

    metric_timeout: float
    save: Path | None = None
    functions: dict[str, bytes] = field(default_factory=dict)  # pickled, by the metric's name

    def add(self, name: str, function: Function) -> None:
        """Pickles a metric's function into `functions`, or raises Invalid if it cannot be pickled.

        The pickle holds the present values of what the function refers to.
        """
        try:
            self.functions[name] = pickling.dumps(function)
        except Exception as error:
            raise Invalid(
                f"metric {name!r} cannot be sent to the evaluator process ({error}); have it refer "
                "only to plain data, not to locks, files, loaders or process groups"
            ) from error


class Evaluator:
    """One child process for all of a rank's datasets, started again if a metric kills it."""

    def __init__(self, address: str | None, token: str | None, rank: int) -> None:
        """Prepares to run this rank's Python metrics in a child process, which it starts later.

        The child will log in to the aggregator with `address` and `token`.
        """
        self._credentials = address, token
        self._rank = rank
        self._process: EvaluatorProcess | None = None
        self._process_lock = threading.Lock()  # the child runs one task at a time
        self._threads: list[tuple[threading.Thread, Work]] = []  # one for each dataset
        self._stopped = False
        self.unsaved: dict[Path, str] = {}  # why each file that was asked for is not there

    def start_early(self, work: Work) -> None:
        """Starts the child process, if there is none, and has it preload the metrics in `work`.

        Their imports then happen while the ranks are still pushing.
        """
        if self._process is None:
            self._process = EvaluatorProcess(*self._credentials, list(work.functions.values()))

    def schedule(self, dataset: DatasetHandle, title: str, work: Work) -> None:
        """Starts a thread that runs a dataset's Python metrics and save, once it is complete.

        `work` holds those, and `title` names the thread.
        """
        self._threads = [(thread, old) for thread, old in self._threads if thread.is_alive()]
        same_file = [thread for thread, old in self._threads if work.save and old.save == work.save]
        thread = threading.Thread(
            target=self._run_when_sealed, args=(dataset, work, same_file), name=title, daemon=True
        )
        thread.start()
        self._threads.append((thread, work))

    def report_unsaved(self, work: Work, reason: object) -> None:
        """Prints why the file `work.save` was not saved, and records that, so that the exit fails.

        It does nothing if no file was asked for, or the evaluator has been stopped.
        """
        if work.save and not self._stopped:
            self.unsaved[work.save] = f"did not save {str(work.save)!r}: {reason}"
            log(self.unsaved[work.save])

    def drain(self, timeout: float) -> None:
        """Waits for each dataset's metrics and file, and then tells the child process to exit.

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
        if self._process:
            self._process.ask_to_exit()

    def stop(self) -> None:
        """Kills the child process for good, and reports the files that it had yet to save."""
        for thread, work in self._threads:
            if thread.is_alive():
                self.report_unsaved(work, "the process is ending before it could")
        self._stopped = True
        if self._process:
            self._process.kill()

    def disown(self) -> None:
        """In a fork of the rank: closes the inherited link to the child, which keeps running."""
        if self._process:
            self._process.disown()

    def _run_when_sealed(
        self, dataset: DatasetHandle, work: Work, earlier_saves: list[threading.Thread]
    ) -> None:
        """Waits until the dataset is complete, and runs the Python metrics assigned to this rank.

        Saving the dataset's file is one of them, and first waits for `earlier_saves`, the threads
        that write the same file. On an error it reports the file as unsaved, and tells the
        aggregator that the metrics failed.
        """
        result = None
        try:
            result = dataset.wait(MAX_DURATION_MS, unpublished=True)
            summary = result.summary()
            owners = {metric["name"]: metric["promised_by"] for metric in summary["metrics"]}
            identity = summary["name"], summary["step"], summary["generation"]
            for name in (name for name in work.functions if owners.get(name) == self._rank):
                # An older pass must not overwrite this one's file.
                for thread in earlier_saves if name == SAVE_METRIC else []:
                    thread.join(deadlines.exit_timeout())
                self._run_metric(result, identity, name, work)
            if work.save and summary["warning"] and owners.get(SAVE_METRIC) == self._rank:
                log(summary["warning"])
        except Exception as error:  # readers wait for these metrics, whatever went wrong
            self.report_unsaved(work, error)
            if result and not isinstance(error, Superseded):
                for name in work.functions:
                    with contextlib.suppress(Error):
                        publish_failure(result, name, failure_note(name, error))

    def _run_metric(
        self, result: ResultHandle, identity: tuple[str, int, int], name: str, work: Work
    ) -> None:
        """Has the child process compute the metric `name`, starting a child if none is alive.

        Saving the dataset's file runs as such a metric too. The child sends the value to the
        aggregator; this sends any failure, and records a file that was not saved. `identity` is the
        dataset's name, step and generation.
        """
        timeout = deadlines.exit_timeout() if name == SAVE_METRIC else work.metric_timeout
        with self._process_lock:
            if self._stopped:
                return
            if self._process is None or not self._process.is_alive():
                if self._process:
                    self._process.kill()
                self._process = EvaluatorProcess(*self._credentials, [])
            failure = self._process.run(identity, name, work.functions[name], timeout)
        if name == SAVE_METRIC and work.save:
            self.unsaved.pop(work.save, None)
            if failure is not None:
                self.report_unsaved(work, failure)
        if failure is not None:
            publish_failure(result, name, failure_note(name, failure[-MAX_FAILURE_CHARACTERS:]))
