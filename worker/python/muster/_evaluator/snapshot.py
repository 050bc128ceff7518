"""A fork that keeps a rank's state as it was at `finish`, and runs each metric in that state."""

import contextlib
import os
import pickle
import random
import signal
import sys
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe

from muster._base import deadlines
from muster._base.resource_limits import with_cure
from muster._evaluator import child, copying, forking, open_files, settings
from muster._evaluator.child import Task
from muster._evaluator.lone_job import leave_job
from muster._evaluator.process import START_SECONDS, MetricProcess, describe_exit
from muster._native import create_memory_file, reserve_standard_descriptors
from muster._results.metric_forms import Function

_SPAWNED_SOCKET = 3  # the descriptor of serve_copies's link to the rank


class Snapshot:
    """The rank's end of one such fork. The fork answers each Task with None, or why it failed."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        """Forks this process, to run `functions` later, or else copies them to a new interpreter.

        Raises if neither can be done.
        """
        reserve_standard_descriptors()
        self._functions = functions
        self._random_state = random.getstate()
        from_rank = settings.read_in_rank()
        # Only a new interpreter needs the rest, so a fork gathers them then.
        self._settings: Callable[[], settings.Settings] = lambda: settings.gather(from_rank)
        self._file_positions = open_files.read_positions()
        self._copies = copying.copy_unforkable(functions)
        clones = forking.clone_shared_tensors(functions)
        open_files.flush_writers()

        self._socket, forks_socket = Pipe()
        self._is_closing = False
        rank_pid = os.getpid()
        with forks_socket:
            try:
                self._pid = forking.fork()
            except OSError:  # such as when the kernel will not commit the rank's memory twice
                self._pid = self._spawn(forks_socket)
            if self._pid == 0:
                try:
                    self._socket.close()
                    forking.follow_parent(rank_pid)
                    forking.separate_from_rank()
                    open_files.release_listeners()
                    leave_job()
                    for tensor, clone in clones:
                        tensor.data = clone
                    self._serve(forks_socket)
                finally:
                    os._exit(1)  # never into the rank's code, or its exit handlers
        self._copies.clear()

    def _spawn(self, socket: Connection) -> int:
        """Starts a new interpreter that serves copies of the functions, and returns its pid."""
        copies = {name: copying.dumps(function) for name, function in self._functions.items()}
        with open(create_memory_file("snapshot"), "w+b") as file:
            pickle.dump((os.getpid(), sys.argv, self._settings(), copies), file)
            file.seek(0)
            return os.posix_spawn(
                sys.executable,
                child.interpreter_command(serve_copies),
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, file.fileno(), 0),
                    (os.POSIX_SPAWN_DUP2, socket.fileno(), _SPAWNED_SOCKET),
                ],
                setsid=True,
                setsigmask=forking.JOB_SIGNALS,
            )

    def run(self, task: Task) -> str | None:
        """Has the fork compute and publish one metric. Returns None, or why it failed."""
        with contextlib.suppress(EOFError, OSError):
            self._socket.send(task)
            for interval in deadlines.report_intervals(3 * (START_SECONDS + task.timeout)):
                if self._socket.poll(interval):
                    failure: str | None = self._socket.recv()
                    return failure
        return f"the evaluator process {describe_exit(self.close())}"

    def kill(self) -> None:
        """Kills the fork, which any metric's process then follows. Any thread may call it."""
        with contextlib.suppress(ProcessLookupError):
            if not self._socket.closed:
                os.kill(self._pid, signal.SIGKILL)

    def close(self) -> int | None:
        """Kills the fork and waits for it. Returns its status, or None if that is not known."""
        if self._socket.closed:
            return None
        self.kill()
        self._is_closing = True
        self._socket.close()
        with contextlib.suppress(ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return None

    def disown(self) -> None:
        """In another fork of the rank: closes the inherited link, and leaves this fork running."""
        # A Connection keeps its descriptor's number until just after closing it. If another thread
        # was there at the fork, that number may be of a new file, such as the next snapshot's link.
        if not self._is_closing:
            self._socket.close()

    def _serve(self, rank: Connection) -> None:
        """The fork's main program, which answers tasks until it is killed."""
        while True:
            task = rank.recv()
            try:
                rank.send(self._compute(task))
            except OSError as error:
                rank.send(f"cannot start a process for it: {with_cure(error)}")

    def _compute(self, task: Task) -> str | None:
        """Runs a metric in a fork or, if a fork cannot, in a new interpreter. Returns as `run`."""
        copy = self._copies.get(task.metric_name)
        note = ""
        if copy is None:
            function = self._functions[task.metric_name]
            open_files.reopen_readers(self._file_positions)
            failure = MetricProcess(
                lambda link: child.run_in_fork(task, link, function, self._random_state)
            ).wait(task.timeout, is_fork=True)
            if not failure or not failure.may_be_from_fork:
                return failure.reason if failure else None
            note = f"\nThat was in a new interpreter, since a fork failed: {failure.reason}"
        failure = MetricProcess(
            lambda link: child.start_interpreter(
                task, link, lambda: (self._settings(), copy or copying.dumps(function))
            )
        ).wait(task.timeout, is_fork=False)
        return failure.reason + note if failure else None


def serve_copies() -> None:
    """The main program of a new interpreter that is a Snapshot for a rank which cannot fork."""
    forking.reopen_output()
    snapshot = Snapshot.__new__(Snapshot)
    rank_pid, sys.argv, gathered, snapshot._copies = pickle.load(sys.stdin.buffer)
    snapshot._settings = lambda: gathered
    os.set_inheritable(_SPAWNED_SOCKET, False)
    forking.follow_parent(rank_pid)
    leave_job()
    with contextlib.suppress(EOFError, OSError):  # the rank has gone
        snapshot._serve(Connection(_SPAWNED_SOCKET))
