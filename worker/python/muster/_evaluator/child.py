"""The main program of the evaluator, the child process that runs one rank's Python metrics.

It reads the rows and publishes the values as any client would. Only its tasks, with the pickled
functions, come from the rank.
"""

import contextlib
import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from muster._base.errors import Error
from muster._convert import metric_values
from muster._convert.pickling import UserModules
from muster._evaluator.protocol import Setup, Task
from muster._evaluator.publishing import publish_value
from muster._native import DEFAULT_TIMEOUT, DatasetHandle, WorkerHandle, die_with_parent
from muster._results.metric_table import call_metric

_JOB_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)

_user_modules = UserModules()


def _compute_and_publish(worker: WorkerHandle, task: Task) -> None:
    """Calls a metric's function on its dataset's rows, and sends the value to the aggregator.

    It first waits for the dataset to be complete, and if the user has edited any of their modules,
    unloads them all so that they are imported afresh.
    """
    result = DatasetHandle.attach(worker, *task.dataset).wait(DEFAULT_TIMEOUT, unpublished=True)
    _user_modules.unload_if_edited()
    try:
        value_json = metric_values.dumps(call_metric(pickle.loads(task.pickled_function), result))
    finally:
        _user_modules.record_new()  # before anyone sees the value, and edits a file
    publish_value(result, task.metric_name, value_json)


def _describe_failure(error: BaseException) -> str:
    """A metric's exception as text: its traceback, or only its message if Muster raised it."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    module = frames.tb_frame.f_globals.get("__name__", "") if frames else ""
    if isinstance(error, Error) and module.startswith("muster._"):
        return str(error)
    return "\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _run_task(worker: WorkerHandle, task: Task, stacks_pipe: int) -> str | None:
    """Computes and publishes one metric. Returns None, or the text of why it failed.

    It first takes on the task's sys.path and directory. Past the task's timeout, the process writes
    its stacks to `stacks_pipe` and exits.
    """
    sys.path[:] = task.search_path
    faulthandler.dump_traceback_later(task.timeout, exit=True, file=stacks_pipe)
    try:
        with contextlib.suppress(OSError):
            os.chdir(task.directory)
        _compute_and_publish(worker, task)
        failure = None
    except BaseException as error:  # even SystemExit is only this metric's failure
        failure = _describe_failure(error)
    faulthandler.cancel_dump_traceback_later()
    sys.stdout.flush()
    return failure


def main() -> None:
    """Runs the child process that computes a rank's Python metrics.

    It connects to the aggregator, and then computes each metric that the rank sends over a socket,
    until the rank says to exit.
    """
    parent_pid, socket, stacks_pipe = map(int, sys.argv[1:])
    die_with_parent(parent_pid)
    # A scheduler signals every process of a job, and the rank decides whether that is the end. An
    # ignored signal would stay ignored in programs that a metric runs.
    for number in _JOB_SIGNALS:
        signal.signal(number, lambda *_: None)
    for descriptor in (socket, stacks_pipe):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stacks_pipe)
    parent = Connection(socket)
    setup: Setup = parent.recv()
    sys.path[:] = setup.search_path
    worker = WorkerHandle(threading.get_ident(), setup.address, setup.token, reader=True)
    for pickled_function in setup.preload:
        with contextlib.suppress(Exception):
            pickle.loads(pickled_function)
    _user_modules.record_new()

    while (task := parent.recv()) is not None:
        parent.send(True)
        parent.send(_run_task(worker, task, stacks_pipe))
    worker.close(DEFAULT_TIMEOUT)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionResetError, BrokenPipeError):  # the rank has gone
        main()
