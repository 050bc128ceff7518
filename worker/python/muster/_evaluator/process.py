"""Starts the process of one metric, waits for it, and explains its death."""

import contextlib
import io
import multiprocessing
import os
import re
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from muster._base.resource_limits import THREADS_CURE
from muster._evaluator.child import HAS_RETURNED, NEEDS_GPU_STATUS, STOP_SIGNAL, Link
from muster._evaluator.deadlock import DeadlockDetector
from muster._evaluator.forking import NO_THREAD_STATUS

MAX_FAILURE_CHARACTERS = 20_000
START_SECONDS = 600.0  # a new interpreter may have to import torch from a slow filesystem
_STOP_SECONDS = 5.0
_CHECK_SECONDS = 0.1
_EXIT_CHECK_SECONDS = 0.002
# What torch, CuPy and others raise in a fork of a process that has used a GPU.
_GPU_IN_FORK = r"(?i)cuda.*(initiali[sz]|forked)|autograd's threading"
_CALLERS_FRAMES = (
    r"(?m)^  File .* in call_metric\n(  .*\n)*"  # Muster's, and the rank's at the fork
)


class Failure(NamedTuple):
    """Why a metric has no value."""

    reason: str
    may_be_from_fork: bool = False  # so that a new interpreter might succeed


class MetricProcess:
    """The parent's end of a fork that runs one of child.py's main programs."""

    def __init__(self, main: Callable[[Link], None]) -> None:
        """Forks a process that leads a process group, and calls `main` there."""
        self._socket, childs_socket = multiprocessing.Pipe()
        # The child's faulthandler writes its stacks here. A pipe needs no writable directory, and
        # one that does not block cannot hold up a dying child.
        reading_end, writing_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._stacks = io.FileIO(reading_end)
        parent_pid = os.getpid()

        def start() -> None:
            """The child's main program."""
            os.setpgid(0, 0)
            main(Link(parent_pid, os.dup(childs_socket.fileno()), writing_end))

        # Unlike os.fork, this resets multiprocessing in the child, and cleans up after its pools.
        self._process = multiprocessing.get_context("fork").Process(target=start)
        with childs_socket, io.FileIO(writing_end, "w"):
            self._process.start()
        self._pid = self._process.pid or 0

    def wait(self, timeout: float, *, is_fork: bool) -> Failure | None:
        """Waits for the metric, which may run for `timeout` seconds. Returns None if it succeeded.

        The process is then gone, with any that the metric has started.
        """
        with self._socket, self._stacks:
            try:
                return self._wait_for_answer(timeout, is_fork)
            finally:
                self._wait_for_exit()
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._pid, signal.SIGKILL)
                self._wait_for_exit()

    def _wait_for_answer(self, timeout: float, is_fork: bool) -> Failure | None:
        """Waits until the process answers, dies, deadlocks or runs out of time."""
        deadline = time.monotonic() + START_SECONDS
        deadlock: DeadlockDetector | None = None  # once the metric has started
        has_returned = False
        while time.monotonic() < deadline:
            is_alive = self._process.is_alive()
            if self._socket.poll(_CHECK_SECONDS):
                try:
                    answer = self._socket.recv()
                except (EOFError, OSError):
                    return self._explain_death()
                if has_returned := answer == HAS_RETURNED:
                    continue
                if not isinstance(answer, set):
                    return answer and Failure(answer, bool(re.search(_GPU_IN_FORK, answer)))
                deadlock = DeadlockDetector(self._pid, answer, is_fork)
                deadline = time.monotonic() + timeout
            elif not is_alive:
                return self._explain_death()
            elif deadlock and not has_returned and deadlock.check():
                return Failure(f"it is deadlocked\n{self._stop()}", may_be_from_fork=True)
        if deadlock is None:
            return Failure(f"its process did not start in {START_SECONDS:g} s\n{self._stop()}")
        return Failure(f"it ran for longer than metric_timeout, {timeout:g} s\n{self._stop()}")

    def _stop(self) -> str:
        """Has the process write its stacks and die. Returns them."""
        os.kill(self._pid, STOP_SIGNAL)
        return self._last_stacks()

    def _last_stacks(self) -> str:
        """Waits a few seconds for the process to end, and returns any stacks that it wrote."""
        self._wait_for_exit()
        stacks = (self._stacks.read(MAX_FAILURE_CHARACTERS) or b"").decode(errors="replace")
        return re.sub(_CALLERS_FRAMES, "", stacks).strip()

    def _explain_death(self) -> Failure:
        """How a process that gave no answer has ended, with its stacks."""
        stacks, status = self._last_stacks(), self._process.exitcode
        if status == NEEDS_GPU_STATUS:
            return Failure("it uses CUDA", may_be_from_fork=True)
        return Failure(f"the evaluator process {describe_exit(status)}\n{stacks}".strip())

    def _wait_for_exit(self) -> None:
        """Waits a few seconds for the process to end. Process.join has no timeout after an exec."""
        deadline = time.monotonic() + _STOP_SECONDS
        while self._process.is_alive() and time.monotonic() < deadline:
            time.sleep(_EXIT_CHECK_SECONDS)


def describe_exit(status: int | None) -> str:
    """How a process ended, in words. `status` is negative for a signal, and None if unknown."""
    if status is None:
        return "stopped answering"
    if status == NO_THREAD_STATUS:
        return f"cannot start a thread; {THREADS_CURE}"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with {status}"
