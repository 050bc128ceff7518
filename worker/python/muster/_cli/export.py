"""The child of `muster export` that encodes Parquet and Arrow: see worker/cli/export/python.h.

Its standard input is a socket. The request comes in as a line of JSON, and the bytes of each file
go back. The command writes them, and handles names, signals and progress.
"""

import contextlib
import dataclasses
import enum
import io
import json
import os
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from typing import Any

from muster._base.errors import Error, Unsupported
from muster._base.fields import Field, field_tree
from muster._base.messages import to_c_string
from muster._base.optional import is_installed
from muster._native import DEFAULT_TIMEOUT, VERSION, DatasetHandle, WorkerHandle, die_with_parent

# A part's size is known only as its rows are written, so each part is written in this many steps.
_STEPS_PER_PART = 8


class _Message(enum.IntEnum):
    """The kinds of message to the command, as python.c numbers them."""

    READY = 1
    TOTAL_ROWS = 2
    BYTES = 3
    ROWS_WRITTEN = 4
    END_OF_FILE = 5
    FAILURE = 6


def _send(parent: socket.socket, kind: _Message, value: int = 0, body: Any = b"") -> None:
    """Sends the parent, `muster export`, one message: its kind and value, and then any body."""
    parent.sendall(struct.pack("<qq", kind, value))
    parent.sendall(body)


class _RemoteFile(io.RawIOBase):
    """A file for pyarrow to write to, which sends its bytes to the command."""

    def __init__(self, parent: socket.socket) -> None:
        """Makes a write-only file whose bytes go over the socket `parent`, to `muster export`."""
        self._parent = parent
        self._size = 0

    def writable(self) -> bool:
        """Always True: pyarrow asks this of a file before it writes to it."""
        return True

    def write(self, data: Any) -> int:
        """Sends the bytes to the parent, `muster export`, and returns their count."""
        size = memoryview(data).nbytes
        _send(self._parent, _Message.BYTES, size, data)
        self._size += size
        return size

    def tell(self) -> int:
        """The count of bytes sent to `muster export` so far."""
        return self._size


class _PartSplitter:
    """Divides the batches among files, splitting a batch where a file is full."""

    def __init__(
        self, parent: socket.socket, batches: Iterator[Any], request: Any, group_bytes: int
    ) -> None:
        """Prepares to divide Arrow batches among files, and fetches the first batch.

        `request` has each file's limits of rows and bytes. Progress is sent to `parent`, the socket
        to `muster export`, and at most about `group_bytes` are written at a time.
        """
        self._parent, self._batches = parent, batches
        self._max_rows: int = request["part_rows"]
        self._max_bytes: int = request["part_bytes"]
        self.step_bytes = min(group_bytes, self._max_bytes // _STEPS_PER_PART)
        self._pending = next(batches, None)

    def is_done(self) -> bool:
        """Whether every batch has gone into a file."""
        return self._pending is None

    def batches_for(self, file: _RemoteFile) -> Iterator[Any]:
        """Yields the batches for one file, until it reaches the limit of rows or bytes.

        After each, it tells the parent how many rows were written.
        """
        rows = 0
        while self._pending is not None and rows < self._max_rows:
            if rows and file.tell() >= self._max_bytes:
                return
            step_rows = len(self._pending) * self.step_bytes // max(self._pending.nbytes, 1) + 1
            batch = self._pending.slice(0, min(self._max_rows - rows, step_rows))
            yield batch
            _send(self._parent, _Message.ROWS_WRITTEN, len(batch))
            rows += len(batch)
            self._pending = self._pending.slice(len(batch))
            if not len(self._pending):
                self._pending = next(self._batches, None)


def _select_fields(column: Field, places: dict[int, int]) -> Field:
    """Returns a copy of a tree of columns, with only the nested ones that `places` lists.

    `places` maps the index of each column to keep to its position in the output.
    """
    kept = [child for child in column.children.values() if child.index in places]
    kept.sort(key=lambda child: places[child.index])
    return dataclasses.replace(
        column, children={child.key: _select_fields(child, places) for child in kept}
    )


def _export(parent: socket.socket, worker: WorkerHandle, request: Any) -> None:
    """Fetches the requested rows, encodes them as Parquet or Arrow, and sends them to the parent.

    It also sends the total of rows, the progress, and the end of each file.
    """
    from muster._files import arrow  # imports pyarrow, which _check_installation has found

    dataset = DatasetHandle.attach(worker, request["name"], request["step"], request["generation"])
    timeout_ms = 0 if request["partial"] else DEFAULT_TIMEOUT
    result = dataset.wait(timeout_ms, request["partial"], unpublished=True)
    summary = result.summary()
    root = field_tree(summary["fields"])
    if request["columns"] is not None:
        indices = {field[0]: index for index, field in enumerate(summary["fields"])}
        root = _select_fields(
            root, {indices[name]: place for place, name in enumerate(request["columns"])}
        )
    _send(parent, _Message.TOTAL_ROWS, summary["rows"])

    schema, batches = arrow.read_batches(result, root, request["format"])
    parts = _PartSplitter(parent, batches, request, arrow.ROW_GROUP_BYTES)
    while True:
        file = _RemoteFile(parent)
        arrow.write_file(file, request["format"], schema, parts.batches_for(file), parts.step_bytes)
        _send(parent, _Message.END_OF_FILE)
        if parts.is_done():
            return


def _check_installation(version: str) -> None:
    """Raises Unsupported unless this package is of that version, and pyarrow is installed."""
    if version != VERSION:
        raise Unsupported(
            f"this command is Muster {version}, but {sys.executable} has {VERSION} of the "
            f"package; use `{sys.executable} -m muster export`"
        )
    if not is_installed("pyarrow"):
        raise Unsupported(
            f"Parquet and Arrow need pyarrow: {sys.executable} -m pip install pyarrow"
        )


def _serve(parent: socket.socket) -> None:
    """Checks the installation, sends READY to the parent, and carries out its one export request.

    It connects to the aggregator for the length of the export.
    """
    _check_installation(sys.argv[1])
    _send(parent, _Message.READY)
    if not (line := parent.makefile("rb").readline()):
        return
    request = json.loads(line)
    worker = WorkerHandle(threading.get_ident(), request["address"], request["token"], reader=True)
    try:
        _export(parent, worker, request)
    finally:
        with contextlib.suppress(Error):
            worker.close(DEFAULT_TIMEOUT)


def main() -> None:
    """Serves one export over the socket on stdin, and sends any failure back as text.

    The process dies with its parent, `muster export`.
    """
    die_with_parent(os.getppid())
    with socket.socket(fileno=0) as parent, contextlib.suppress(OSError):  # the command has gone
        try:
            _serve(parent)
        except Exception as error:
            text = to_c_string(str(error) if isinstance(error, Error | OSError) else repr(error))
            _send(parent, _Message.FAILURE, len(text), text)
