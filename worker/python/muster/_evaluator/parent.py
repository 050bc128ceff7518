"""A rank's side of its evaluator: starting it, giving it work, and reporting when it dies."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from multiprocessing.connection import Pipe
from pathlib import Path

from muster import _native
from muster._base import deadlines as _waiting
from muster._base.errors import Error, Invalid, Superseded, Timeout, tell, to_message
from muster._evaluator import pickling as _pickling
from muster._results.result import SAVE, Function

START_SECONDS = 600.0  # it may have to import torch from a slow filesystem
STOP_SECONDS = 5.0
MAX_FAILURE_CHARACTERS = 20_000

# The child finds this package where the parent did, and takes the rest of sys.path from it later.
_BOOTSTRAP = (
    "import sys; sys.path[:] = {path!r}; from runpy import run_module; "
    "run_module('muster._evaluator.child', run_name='__main__')"
)


@dataclass
class Work:
    """What one dataset wants done at its seal."""

    timeout: float
    save: Path | None = None
    code: dict[str, bytes] = field(default_factory=dict)  # pickled functions of the table

    def add(self, name: str, function: Function) -> None:
        try:
            self.code[name] = _pickling.dumps(function)
        except Exception as error:
            raise Invalid(
                f"metric {name!r} cannot be sent to the evaluator process ({error}); have it refer "
                "only to plain data, not to locks, files, loaders or process groups"
            ) from error


class _Process:
    def __init__(self, address: str | None, token: str | None, early: list[bytes]) -> None:
        self._orders, theirs = Pipe()
        self._trace = os.memfd_create("muster-trace")  # where faulthandler writes as it dies
        descriptors = (theirs.fileno(), self._trace)
        bootstrap = _BOOTSTRAP.format(path=_search_path())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", bootstrap, str(os.getpid()), *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        # Large closures would fill the socket before the child reads, and hold up the rank.
        small = [code for code in early if len(code) < 16384][:4]
        self._orders.send((address, token, _search_path(), small))

    def is_alive(self) -> bool:
        return not self._orders.closed and self._process.poll() is None

    def run(
        self, dataset: tuple[str, int, int], name: str, code: bytes, timeout: float
    ) -> str | None:
        """Returns why it failed, if it did."""
        with contextlib.suppress(EOFError, OSError):
            self._orders.send((dataset, name, code, timeout, os.getcwd(), _search_path()))
            if self._orders.poll(START_SECONDS) and self._orders.recv():
                for stretch in _waiting.stretches(timeout + STOP_SECONDS):
                    if self._orders.poll(stretch):
                        failure: str | None = self._orders.recv()
                        return failure
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        trace = os.pread(self._trace, MAX_FAILURE_CHARACTERS, 0).decode(errors="replace").strip()
        status = self.kill()
        if trace.startswith("Timeout"):
            return f"it ran for longer than metric_timeout, {timeout:g} s\n{trace}"
        how = (
            f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if status < 0
            else f"exited with {status}"
        )
        return f"the evaluator process {how}\n{trace}".strip()

    def stop(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._orders.send(None)
            self._process.wait(STOP_SECONDS)

    def kill(self) -> int:
        """Ends it, with whatever a metric has started, and returns its status."""
        if not self._orders.closed:
            self.forget()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait(START_SECONDS)

    def forget(self) -> None:
        if not self._orders.closed:
            self._orders.close()
            os.close(self._trace)


def _search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in map(str, sys.path)]


class Evaluator:
    """One child process for all of a rank's datasets, started again if a metric kills it."""

    def __init__(self, address: str | None, token: str | None, rank: int) -> None:
        self._credentials = address, token
        self._rank = rank
        self._process: _Process | None = None
        self._turn = threading.Lock()
        self._watchers: list[tuple[threading.Thread, Work]] = []
        self._stopped = False
        self.unsaved: dict[Path, str] = {}  # why each file that was asked for is not there

    def warm_up(self, work: Work) -> None:
        if self._process is None:
            self._process = _Process(*self._credentials, list(work.code.values()))

    def watch(self, dataset: _native.Dataset, title: str, work: Work) -> None:
        """Does the work in the background, once the dataset is sealed."""
        self._watchers = [(thread, old) for thread, old in self._watchers if thread.is_alive()]
        earlier = [thread for thread, old in self._watchers if work.save and old.save == work.save]
        thread = threading.Thread(
            target=self._see_through, args=(dataset, work, earlier), name=title, daemon=True
        )
        thread.start()
        self._watchers.append((thread, work))

    def note_unsaved(self, work: Work, reason: object) -> None:
        if work.save and not self._stopped:
            self.unsaved[work.save] = f"did not save {str(work.save)!r}: {reason}"
            tell(self.unsaved[work.save])

    def drain(self, timeout: float) -> None:
        for thread, _ in self._watchers:
            for stretch in _waiting.stretches(timeout):
                thread.join(stretch)
                if not thread.is_alive():
                    break
                if not stretch:
                    raise Timeout(f"gave up on {thread.name}; raise MUSTER_EXIT_TIMEOUT")
                tell(f"waiting to exit until {thread.name} is sealed, scored and saved")
        if self._process:
            self._process.stop()

    def stop(self) -> None:
        for thread, work in self._watchers:
            if thread.is_alive():
                self.note_unsaved(work, "the process is ending before it could")
        self._stopped = True
        if self._process:
            self._process.kill()

    def forget(self) -> None:
        """In a forked child."""
        if self._process:
            self._process.forget()
            self._process._process.returncode = 0

    def _see_through(
        self, dataset: _native.Dataset, work: Work, earlier: list[threading.Thread]
    ) -> None:
        result = None
        try:
            result = dataset._wait(_waiting.milliseconds(_waiting.YEAR), unpublished=True)
            summary = result.summary()
            owners = {metric["name"]: metric["promised_by"] for metric in summary["metrics"]}
            identity = summary["name"], summary["step"], summary["generation"]
            for name in (name for name in work.code if owners.get(name) == self._rank):
                for thread in earlier if name == SAVE else []:  # or an older pass could land last
                    thread.join(_waiting.exit_timeout())
                self._run(result, identity, name, work)
            if work.save and summary["warning"] and owners.get(SAVE) == self._rank:
                tell(summary["warning"])
        except Exception as error:  # readers wait for these metrics, whatever went wrong
            self.note_unsaved(work, error)
            for name in work.code if result and not isinstance(error, Superseded) else []:
                with contextlib.suppress(Error):
                    assert result is not None
                    result.publish(name, error=to_message(f"metric {name!r} failed: {error}"))

    def _run(
        self, result: _native.Result, identity: tuple[str, int, int], name: str, work: Work
    ) -> None:
        timeout = _waiting.exit_timeout() if name == SAVE else work.timeout
        with self._turn:
            if self._stopped:
                return
            if self._process is None or not self._process.is_alive():
                if self._process:
                    self._process.kill()
                self._process = _Process(*self._credentials, [])
            failure = self._process.run(identity, name, work.code[name], timeout)
        if name == SAVE and work.save:
            self.unsaved.pop(work.save, None)
            if failure is not None:
                self.note_unsaved(work, failure)
        if failure is not None:
            message = f"metric {name!r} failed: {failure[-MAX_FAILURE_CHARACTERS:]}"
            result.publish(name, error=to_message(message))
