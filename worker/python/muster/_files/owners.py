"""Remembers which dataset each `save=` file came from, so that another's rows never replace it."""

import contextlib
import fcntl
import functools
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from muster._base.messages import log
from muster._native import create_memory_file

# The extended attribute by which any process, also of a later run, knows a file's owner.
_ATTRIBUTE = "user.muster.origin"

# The record is a file in memory, with a line for each saved file that can have no attribute. Child
# processes find it by this variable, since Lightning's ddp_spawn runs each stage in new ones.
_RECORD_VARIABLE = "MUSTER_SAVED_FILES"
_RECORD_NAME = "muster-saved-files"

_MAX_STEM_BYTES = 160  # with the owner, a number and a suffix, a name has at most 255
_MAX_OWNER_BYTES = 64
_LOCK_SECONDS = 5  # a save holds the lock for two renames; another program may never release it

_lock = threading.Lock()


def _reset_lock() -> None:
    """In a fork: replaces the lock, which a thread of the parent may have held."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_reset_lock)


@dataclass(frozen=True)
class OwnedPath:
    """A path for `save=`, with an owner to take the place of the dataset's name."""

    path: str | os.PathLike[str]
    owner: str

    def __fspath__(self) -> str:
        """The path alone."""
        return os.fspath(self.path)


@functools.cache
def _record() -> int:
    """The descriptor of the record that a parent process has shared, or else of a new one."""
    with contextlib.suppress(KeyError, OSError):
        shared = os.environ[_RECORD_VARIABLE]
        if os.readlink(shared).startswith(f"/memfd:{_RECORD_NAME} "):
            return os.open(shared, os.O_RDWR | os.O_APPEND)
    descriptor = create_memory_file(_RECORD_NAME)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    return descriptor


def share_with_children() -> None:
    """Has the processes that this one starts from now on use its record of saved files."""
    with _lock:
        os.environ[_RECORD_VARIABLE] = f"/proc/{os.getpid()}/fd/{_record()}"


class _Origin(NamedTuple):
    """Where a file that `save=` wrote came from."""

    owner: str
    saved_as: str  # the name of the owner's path
    name: str  # the last name that Muster gave it


def _line_start(file: Path) -> bytes:
    """How the line with a file's origin begins. A rename keeps that, and a write changes it."""
    status = file.stat()
    return f"\n{status.st_ino} {status.st_mtime_ns} {status.st_size} ".encode()


def _set_origin(file: Path, origin: _Origin) -> None:
    """Notes a file's origin in its attribute or, where that cannot be set, in the record."""
    with contextlib.suppress(OSError):  # the program may move the file at once
        line = _line_start(file) + json.dumps(origin).encode()
        try:
            os.setxattr(file, _ATTRIBUTE, line)
        except OSError:
            os.write(_record(), line)


def _origin(file: Path) -> _Origin | None:
    """A file's origin, or None unless `save=` wrote it and nothing has since."""
    lines = b""
    with contextlib.suppress(OSError):
        lines = os.getxattr(file, _ATTRIBUTE)
    with contextlib.suppress(OSError, ValueError, TypeError):
        lines += os.pread(_record(), os.fstat(_record()).st_size, 0)
        _, found, rest = lines.rpartition(_line_start(file))
        return _Origin(*map(str, json.loads(rest.partition(b"\n")[0]))) if found else None
    return None


def owner_of(file: Path) -> str | None:
    """The owner of the rows in a file, or None unless `save=` wrote it and nothing has since."""
    origin = _origin(file)
    return origin.owner if origin else None


def _shorten(text: str, size: int) -> str:
    """The start of a name, of at most that many bytes."""
    return os.fsencode(text)[:size].decode(errors="ignore")


def _paths_aside(file: Path, owner: str) -> tuple[list[Path], Path]:
    """Of STEM-OWNER.EXT, STEM-OWNER-2.EXT and so on: the first free path, after those before it."""
    owner = _shorten(re.sub(r"[^\w.-]", "_", owner), _MAX_OWNER_BYTES)
    stem, suffix = f"{_shorten(file.stem, _MAX_STEM_BYTES)}-{owner}", _shorten(file.suffix, 16)
    taken, path = [], file.with_name(stem + suffix)
    while os.path.lexists(path):
        taken.append(path)
        path = file.with_name(f"{stem}-{len(taken) + 1}{suffix}")
    return taken, path


@contextlib.contextmanager
def _locking(directory: Path) -> Iterator[None]:
    """Keeps other threads out of the block, and other processes if the directory can be locked."""
    with _lock, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + _LOCK_SECONDS
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may share it
                    break
                time.sleep(0.002)
        yield


@contextlib.contextmanager
def replacing(path: Path, owner: str | None) -> Iterator[str]:
    """For a block that gives `owner`'s rows the name `path`: yields a new name for the file there.

    That is "" unless the file has another owner, and always if `owner` is None. Afterwards it
    removes the owner's own earlier file, if that was moved aside and is unchanged.
    """
    if owner is None:
        yield ""
        return
    file = Path(os.path.realpath(path))
    with _locking(file.parent):
        old = _origin(file)
        if old and old.owner != owner:
            taken, aside = _paths_aside(file, old.owner)
            yield aside.name
            _set_origin(aside, _Origin(old.owner, file.name, aside.name))
            if taken:
                log(f"the rows of {old.owner!r} are in {str(aside)!r}: {taken[0].name!r} is taken")
        else:
            yield ""
        _set_origin(file, _Origin(owner, file.name, file.name))
        for earlier in _paths_aside(file, owner)[0]:
            if _origin(earlier) == (owner, file.name, earlier.name):
                with contextlib.suppress(OSError):
                    earlier.unlink()
