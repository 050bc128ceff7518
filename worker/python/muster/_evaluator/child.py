"""Computes one Python metric, in a process of its own: a fork, or else a new interpreter.

It reads the rows and publishes the value as any client would. On its connection it sends the ids
of Muster's threads as the metric starts, and then None, or why the metric failed.
"""

import atexit
import contextlib
import faulthandler
import os
import pickle
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

from muster._base.errors import Error
from muster._base.messages import flush_output
from muster._convert import metric_values
from muster._convert.references import References
from muster._evaluator import copying, earlier_results, forking, settings
from muster._evaluator.deadlock import thread_ids
from muster._evaluator.open_files import buffered_writers
from muster._evaluator.publishing import publish_value
from muster._native import (
    DEFAULT_TIMEOUT,
    DatasetHandle,
    WorkerHandle,
    create_memory_file,
)
from muster._results.metric_forms import Function
from muster._results.metric_table import call_metric

STOP_SIGNAL = signal.SIGRTMAX  # makes the process write its stacks, and die
HAS_RETURNED = 1  # a message to the parent: any wait is now for the aggregator, and no deadlock
NEEDS_GPU_STATUS = 75  # a fork exits with this when its metric starts CUDA


class Task(NamedTuple):
    """One metric to compute and publish."""

    address: str | None
    token: str | None
    dataset: tuple[str, int, int]  # name, step and generation
    metric_name: str
    timeout: float

    def __repr__(self) -> str:
        """Leaves out the token, since debuggers and error reporters show local variables."""
        return f"Task({self.dataset!r}, {self.metric_name!r})"


class Link(NamedTuple):
    """How a metric's process reports to its parent."""

    parent_pid: int
    socket: int
    stacks_pipe: int  # for faulthandler


def run_in_fork(task: Task, link: Link, function: Function, random_state: tuple[int, ...]) -> None:
    """The main program of a fork. `random_state` is the rank's, since a fork reseeds `random`."""
    if os.environ.get("MUSTER_TRANSPORT") == "ucx":  # which a fork cannot use
        del os.environ["MUSTER_TRANSPORT"]
    torch, pid = sys.modules.get("torch"), os.getpid()
    if torch and torch.cuda._is_in_bad_fork():
        # torch would raise, and the metric might catch that and go on to another value.
        start = torch.cuda._lazy_init
        torch.cuda._lazy_init = lambda: (
            os._exit(NEEDS_GPU_STATUS) if os.getpid() == pid else start()
        )

    used: list[object] = []

    def prepare() -> Function:
        """Returns the function, with pools and results that work, and the rank's random state."""
        used.extend(References(function).objects.values())
        forking.restart_pools(used)
        earlier_results.replace_handles(used)
        random.setstate(random_state)
        return function

    atexit._clear()  # the rank's handlers
    _run(task, link, prepare, used, [])
    # As at an interpreter's exit, these end the metric's idle pools and remove their files.
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()


def interpreter_command(main: Callable[[], None]) -> list[str]:
    """The command of a new interpreter that has this one's import path, and calls `main`."""
    start = f"from {main.__module__} import {main.__name__} as main; main()"
    return [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))}; {start}"]


def start_interpreter(
    task: Task, link: Link, copy: Callable[[], tuple[settings.Settings, bytes]]
) -> None:
    """Replaces this fork with a new interpreter, for the settings and pickle that `copy` gives."""
    forking.defer_job_signals()
    forking.follow_parent(link.parent_pid)
    try:
        with open(create_memory_file("metric"), "w+b") as file:
            pickle.dump((task, link, sys.argv, *copy()), file)
            file.seek(0)
            os.dup2(file.fileno(), 0)
        for descriptor in (0, link.socket, link.stacks_pipe):
            os.set_inheritable(descriptor, True)
        os.execve(sys.executable, interpreter_command(run_copy), os.environ)
    except Exception as error:
        Connection(link.socket).send(
            f"it cannot be pickled ({error}); have it refer only to what can be"
        )


def run_copy() -> None:
    """The main program of a new interpreter, which reads its task from the standard input."""
    forking.reopen_output()
    task, link, sys.argv, ranks_settings, copy = pickle.load(sys.stdin.buffer)
    for descriptor in (link.socket, link.stacks_pipe):
        os.set_inheritable(descriptor, False)

    notes: list[str] = []

    def prepare() -> Function:
        """Returns the function, once this process has the rank's settings."""
        with settings.restoring(ranks_settings):
            return copying.loads(copy, notes)

    _run(task, link, prepare, [], notes)


def _run(
    task: Task,
    link: Link,
    prepare: Callable[[], Function],
    inherited: list[object],
    notes: list[str],
) -> None:
    """Calls the function that `prepare` returns on the task's rows, and publishes the value.

    Before that it flushes the files that this process has opened, and those among `inherited`.
    `prepare` may add to `notes`, which follow the reason of a failure.
    """
    forking.follow_parent(link.parent_pid)
    forking.ignore_job_signals()
    # If the rank had enabled it, enabling would not restore handlers that were reset since.
    faulthandler.disable()
    faulthandler.unregister(STOP_SIGNAL)
    faulthandler.enable(link.stacks_pipe)
    faulthandler.register(STOP_SIGNAL, link.stacks_pipe, chain=True)
    parent = Connection(link.socket)
    worker = failure = None
    try:
        worker = WorkerHandle(threading.get_ident(), task.address, task.token, reader=True)
        result = DatasetHandle.attach(worker, *task.dataset).wait(DEFAULT_TIMEOUT, unpublished=True)
        own_threads = thread_ids(os.getpid()) - {threading.get_native_id()}
        earlier_results.read_through(worker)
        function = prepare()
        parent.send(own_threads)
        try:
            value_json = metric_values.dumps(call_metric(function, result))
        finally:
            flush_output()
            for file in buffered_writers(inherited):
                file.flush()
        parent.send(HAS_RETURNED)
        publish_value(result, task.metric_name, value_json)
    except BaseException as error:  # even SystemExit is only this metric's failure
        failure = "\n".join([_describe_failure(error), *notes])
    with contextlib.suppress(OSError):  # the rank has gone
        parent.send(failure)
    with contextlib.suppress(Error):
        if worker:
            worker.close(DEFAULT_TIMEOUT)


def _describe_failure(error: BaseException) -> str:
    """A metric's exception as text: its traceback, or only its message if Muster raised it."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    module = frames.tb_frame.f_globals.get("__name__", "") if frames else ""
    if isinstance(error, Error) and module.startswith("muster._"):
        return str(error)
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    return f"\n{text}".replace("\n", "\n  ")
