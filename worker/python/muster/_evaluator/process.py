"""Starts an evaluator process, sends it tasks, and explains its death."""

import contextlib
import io
import os
import signal
import subprocess
import sys
from multiprocessing.connection import Pipe

from muster._base import deadlines
from muster._evaluator.protocol import Setup, Task

MAX_FAILURE_CHARACTERS = 20_000
_START_SECONDS = 600.0  # the child may have to import torch from a slow filesystem
_STOP_SECONDS = 5.0
_WATCHDOG_STATUS = 1  # faulthandler exits with this once a task's time is up

# The child finds this package where the parent did, and gets the rest of sys.path with its tasks.
_BOOTSTRAP = (
    "import sys; sys.path[:] = {path!r}; from runpy import run_module; "
    "run_module('muster._evaluator.child', run_name='__main__')"
)


class EvaluatorProcess:
    """The parent's end of one child process, which runs child.py."""

    def __init__(self, address: str | None, token: str | None, preload: list[bytes]) -> None:
        """Starts the child, and sends it the aggregator's address and token.

        `preload` has pickled functions. The child loads a few small ones, to do their imports
        early.
        """
        self._socket, childs_socket = Pipe()
        # The child's faulthandler writes its stacks here, on a fatal signal or a timeout. A pipe
        # needs no writable directory, and one that does not block cannot hold up a dying child.
        reading_end, writing_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._stacks = io.FileIO(reading_end)
        descriptors = (childs_socket.fileno(), writing_end)
        bootstrap = _BOOTSTRAP.format(path=_search_path())
        with childs_socket, io.FileIO(writing_end, "w"):
            self._process = subprocess.Popen(
                [sys.executable, "-c", bootstrap, str(os.getpid()), *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        # Large closures would fill the socket before the child reads, and hold up the rank.
        small = [pickled for pickled in preload if len(pickled) < 16384][:4]
        self._socket.send(Setup(address, token, _search_path(), small))

    def is_alive(self) -> bool:
        """Whether the evaluator's process is running, and its socket is open."""
        return not self._socket.closed and self._process.poll() is None

    def run(
        self, dataset: tuple[str, int, int], name: str, pickled: bytes, timeout: float
    ) -> str | None:
        """Has the child compute and publish one metric, and waits. Returns None, or why it failed.

        `dataset` is a name, step and generation. A child that outlasts `timeout` seconds is killed.
        """
        with contextlib.suppress(EOFError, OSError):
            self._socket.send(Task(dataset, name, pickled, timeout, os.getcwd(), _search_path()))
            if self._socket.poll(_START_SECONDS) and self._socket.recv():
                for interval in deadlines.report_intervals(timeout + _STOP_SECONDS):
                    if self._socket.poll(interval):
                        failure: str | None = self._socket.recv()
                        return failure
        return self._explain_death(timeout)

    def _explain_death(self, timeout: float) -> str:
        """Kills a child that has stopped answering. Returns how it ended, with its stacks.

        `timeout` is the task's, for that text.
        """
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        written = self._stacks.read(MAX_FAILURE_CHARACTERS) or b""
        stacks = written.decode(errors="replace").strip()
        status = self.kill()
        if stacks and status == _WATCHDOG_STATUS:
            return f"it ran for longer than metric_timeout, {timeout:g} s\n{stacks}"
        how = (
            f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if status < 0
            else f"exited with {status}"
        )
        return f"the evaluator process {how}\n{stacks}".strip()

    def ask_to_exit(self) -> None:
        """Tells the child to exit, and waits a few seconds for that."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._socket.send(None)
            self._process.wait(_STOP_SECONDS)

    def kill(self) -> int:
        """Kills the child, with any processes that a metric has started. Returns its status."""
        if not self._socket.closed:
            self._close_files()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait(_START_SECONDS)

    def disown(self) -> None:
        """In a fork of the rank: closes the inherited files, and leaves the evaluator running."""
        self._close_files()
        self._process.returncode = 0

    def _close_files(self) -> None:
        """Closes the socket to the evaluator, and the file that it dumps its stacks to."""
        self._socket.close()
        self._stacks.close()


def _search_path() -> list[str]:
    """This process's sys.path, with every entry made absolute."""
    return [os.path.abspath(entry) for entry in map(str, sys.path)]
