"""The child of `muster export` that encodes Parquet and Arrow: worker/cli/export/python.h.

Its standard input is a socket. The order comes in as a line of JSON, and the bytes of each file go
back. The command writes them, and sees to names, signals and progress.
"""

import contextlib
import dataclasses
import enum
import importlib.util
import io
import json
import os
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from typing import Any

from muster import _native
from muster._base.errors import Error, Unsupported, to_message
from muster._files import arrow
from muster._results.blocks import Field
from muster._results.table import Table

# A part's size is known only as its rows are written, so they are written this finely.
_STEPS_IN_A_PART = 8


class _Message(enum.IntEnum):
    READY = 1
    TOTAL_ROWS = 2
    BYTES = 3
    ROWS_WRITTEN = 4
    END_OF_FILE = 5
    FAILURE = 6


def _send(parent: socket.socket, kind: _Message, value: int = 0, body: Any = b"") -> None:
    parent.sendall(struct.pack("<qq", kind, value))
    parent.sendall(body)


class _File(io.RawIOBase):
    """What pyarrow writes to."""

    def __init__(self, parent: socket.socket) -> None:
        self._parent = parent
        self._size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        _send(self._parent, _Message.BYTES, size, data)
        self._size += size
        return size

    def tell(self) -> int:
        return self._size


class _Parts:
    """Deals batches out to files, cutting them where a file is full."""

    def __init__(self, parent: socket.socket, batches: Iterator[Any], order: Any) -> None:
        self._parent, self._batches = parent, batches
        self._max_rows: int = order["part_rows"]
        self._max_bytes: int = order["part_bytes"]
        self.step_bytes = min(arrow.ROW_GROUP_BYTES, self._max_bytes // _STEPS_IN_A_PART)
        self._rest = next(batches, None)

    def are_done(self) -> bool:
        return self._rest is None

    def fill(self, file: _File) -> Iterator[Any]:
        rows = 0
        while self._rest is not None and rows < self._max_rows:
            if rows and file.tell() >= self._max_bytes:
                return
            in_a_step = len(self._rest) * self.step_bytes // max(self._rest.nbytes, 1) + 1
            batch = self._rest.slice(0, min(self._max_rows - rows, in_a_step))
            yield batch
            _send(self._parent, _Message.ROWS_WRITTEN, len(batch))
            rows += len(batch)
            self._rest = self._rest.slice(len(batch))
            if not len(self._rest):
                self._rest = next(self._batches, None)


def _keep(column: Field, places: dict[int, int]) -> Field:
    """With only the fields inside it that have a place, in the order of those."""
    kept = [child for child in column.children.values() if child.index in places]
    kept.sort(key=lambda child: places[child.index])
    return dataclasses.replace(column, children={child.key: _keep(child, places) for child in kept})


def _export(parent: socket.socket, worker: _native.Worker, order: Any) -> None:
    dataset = _native.Dataset()
    dataset._attach(worker, order["name"], order["step"], order["generation"])
    result = dataset._wait(0 if order["partial"] else -1, order["partial"], unpublished=True)
    summary = result.summary()
    table = Table(result, summary)
    root = table._root
    if order["columns"] is not None:
        indices = {field[0]: index for index, field in enumerate(summary["fields"])}
        root = _keep(root, {indices[name]: place for place, name in enumerate(order["columns"])})
    _send(parent, _Message.TOTAL_ROWS, len(table))

    schema, batches = arrow.read(table, root, order["format"])
    parts = _Parts(parent, batches, order)
    while True:
        file = _File(parent)
        arrow.write(file, order["format"], schema, parts.fill(file), parts.step_bytes)
        _send(parent, _Message.END_OF_FILE)
        if parts.are_done():
            return


def _check_installation(version: str) -> None:
    if version != _native.version:
        raise Unsupported(
            f"this command is Muster {version}, but {sys.executable} has {_native.version} of the "
            f"package; use `{sys.executable} -m muster export`"
        )
    if not importlib.util.find_spec("pyarrow"):
        raise Unsupported(
            f"Parquet and Arrow need pyarrow: {sys.executable} -m pip install pyarrow"
        )


def _serve(parent: socket.socket) -> None:
    _check_installation(sys.argv[1])
    _send(parent, _Message.READY)
    if not (line := parent.makefile("rb").readline()):
        return
    order = json.loads(line)
    worker = _native.Worker(threading.get_ident(), order["address"], order["token"], reader=True)
    try:
        _export(parent, worker, order)
    finally:
        with contextlib.suppress(Error):
            worker.close(-1)


def main() -> None:
    _native.die_with_parent(os.getppid())
    with socket.socket(fileno=0) as parent, contextlib.suppress(OSError):  # it has gone
        try:
            _serve(parent)
        except Exception as error:
            text = to_message(str(error) if isinstance(error, Error | OSError) else repr(error))
            _send(parent, _Message.FAILURE, len(text), text)
