"""The evaluator: a child of one rank that runs its Python metrics and writes its files.

It reads the rows and publishes the values as any client would. Only its orders, with the pickled
functions, come from the rank, over a private socket.
"""

import contextlib
import faulthandler
import os
import pickle
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from muster import _native
from muster._base.errors import Error
from muster._convert import metric_json as _values
from muster._evaluator import pickling as _pickling
from muster._results.table import Table

_sources = _pickling.ImportedSources()


def _compute(worker: _native.Worker, dataset: tuple[str, int, int], name: str, code: bytes) -> None:
    attached = _native.Dataset()
    attached._attach(worker, *dataset)
    result = attached._wait(-1, unpublished=True)
    _sources.forget_if_edited()
    try:
        text = _values.dumps(pickle.loads(code)(Table(result, result.summary())))
    finally:
        _sources.note()  # before anyone sees the value, and edits a file
    _values.publish(result, name, text)


def _explain(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    if (
        isinstance(error, Error)
        and frames
        and frames.tb_frame.f_globals["__name__"].startswith(("muster._", "muster.torchmetrics"))
    ):
        return str(error)
    return "\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def main() -> None:
    parent, socket, trace = map(int, sys.argv[1:])
    _native.die_with_parent(parent)
    for descriptor in (socket, trace):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(trace)
    orders = Connection(socket)
    address, token, sys.path[:], early = orders.recv()
    worker = _native.Worker(threading.get_ident(), address, token, reader=True)
    for code in early:  # does their imports while the ranks are still pushing
        with contextlib.suppress(Exception):
            pickle.loads(code)
    _sources.note()

    while (order := orders.recv()) is not None:
        dataset, name, code, timeout, directory, sys.path[:] = order
        orders.send("begun")
        faulthandler.dump_traceback_later(timeout, exit=True, file=trace)
        try:
            with contextlib.suppress(OSError):
                os.chdir(directory)
            _compute(worker, dataset, name, code)
            failure = None
        except BaseException as error:  # even SystemExit is only this metric's failure
            failure = _explain(error)
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        orders.send(failure)
    worker.close(-1)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionResetError, BrokenPipeError):  # the rank has gone
        main()
