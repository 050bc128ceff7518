"""Lets a rank and its forks use the files that the rank has open, without harm to each other."""

import contextlib
import fcntl
import gc
import io
import itertools
import os
import socket
import stat
from collections.abc import Iterable, Iterator
from typing import Any

_BUFFERED_TYPE_IDS = frozenset(map(id, (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)))


def _descriptors(file_type: int) -> Iterator[int]:
    """Yields this process's descriptors of one type of file, such as stat.S_IFREG."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_IFMT(os.fstat(descriptor).st_mode) == file_type:
                yield descriptor


def buffered_writers(others: Iterable[Any] = ()) -> Iterator[Any]:
    """Yields the buffered writers of regular files: those not frozen by gc, and among `others`."""
    # The list is filled, searched and emptied in one call into C. Another thread that ran meanwhile
    # would fail to resize a tuple that it is building, because of the list's reference to it.
    objects = list(others)
    fill = map(objects.extend, itertools.starmap(gc.get_objects, [()]))
    is_buffered = map(_BUFFERED_TYPE_IDS.__contains__, map(id, map(type, objects)))
    search, empty = itertools.compress(objects, is_buffered), itertools.starmap(objects.clear, [()])
    files: list[Any] = list(filter(None, itertools.chain(fill, search, empty)))
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # it is closed or detached
            buffer = getattr(file, "buffer", file)
            raw = getattr(buffer, "raw", buffer)
            is_writer = type(raw) is io.FileIO and raw.writable()
            if is_writer and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
                yield file


def flush_writers() -> None:
    """Flushes the files that this process is writing, so that a fork has none of their bytes."""
    for file in buffered_writers():
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # its owner will meet that
            file.flush()


def read_positions() -> dict[int, int]:
    """The position in each regular file that this process has open to read only, by descriptor."""
    positions = {}
    for descriptor in _descriptors(stat.S_IFREG):
        with contextlib.suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def reopen_readers(positions: dict[int, int]) -> None:
    """In a fork: opens the files of `read_positions` anew, so that reading moves no one else's."""
    for descriptor, position in positions.items():
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{descriptor}", "rb", 0) as file:
            file.seek(position)
            os.dup2(file.fileno(), descriptor, os.get_inheritable(descriptor))


def release_listeners() -> None:
    """In a fork: lets go of the rank's listening sockets, so that it can use their ports again."""
    for descriptor in _descriptors(stat.S_IFSOCK):
        # Given this type, Python leaves the blocking mode, which the rank shares, as it is.
        with (
            contextlib.suppress(OSError),
            socket.socket(type=socket.SOCK_NONBLOCK, fileno=os.dup(descriptor)) as duplicate,
        ):
            if duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                with open(os.devnull, "rb", 0) as null:  # the number stays taken, for its owner
                    os.dup2(null.fileno(), descriptor, inheritable=False)
