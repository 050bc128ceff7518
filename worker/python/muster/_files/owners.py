"""Remembers which dataset each `save=` file came from, so that another's rows never replace it."""

import contextlib
import fcntl
import functools
import itertools
import json
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from muster._base.messages import log
from muster._native import create_memory_file

# The record is a file in memory, with a line for each saved file. Child processes find it by this
# variable, since Lightning's ddp_spawn runs each stage in new ones.
_RECORD_VARIABLE = "MUSTER_SAVED_FILES"
_RECORD_NAME = "muster-saved-files"

_MAX_STEM_BYTES = 160  # with the owner, a number and a suffix, a name has at most 255
_MAX_OWNER_BYTES = 64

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


def _line_start(file: Path) -> bytes:
    """How a file's line in the record begins. A rename keeps that, and a write changes it."""
    status = file.stat()
    return f"\n{status.st_ino} {status.st_mtime_ns} {status.st_size} ".encode()


def _origin(file: Path) -> list[str] | None:
    """The owner of a file and the name that it was saved under, or None if `save=` made none."""
    try:
        start = _line_start(file)
    except OSError:
        return None
    _, found, rest = os.pread(_record(), os.fstat(_record()).st_size, 0).rpartition(start)
    return list(json.loads(rest.partition(b"\n")[0])) if found else None


def _shorten(text: str, size: int) -> str:
    """The start of a name, of at most that many bytes."""
    return os.fsencode(text)[:size].decode(errors="ignore")


def _name_aside(file: Path, origin: list[str]) -> str:
    """A new name for a file of that origin: STEM-OWNER.EXT, with a number if another has that."""
    owner = _shorten(re.sub(r"[^\w.-]", "_", origin[0]), _MAX_OWNER_BYTES)
    stem, suffix = f"{_shorten(file.stem, _MAX_STEM_BYTES)}-{owner}", _shorten(file.suffix, 16)
    first = file.with_name(stem + suffix)
    later = (file.with_name(f"{stem}-{number}{suffix}") for number in itertools.count(2))
    paths = itertools.chain([first], later)
    aside = next(each for each in paths if not os.path.lexists(each) or _origin(each) == origin)
    if aside != first and not os.path.lexists(aside):
        log(f"the rows of {origin[0]!r} move to {str(aside)!r}, since {first.name!r} is not theirs")
    return aside.name


@contextlib.contextmanager
def replacing(path: Path, owner: str | None) -> Iterator[str]:
    """For a block that saves `owner`'s rows to `path`: yields a new name for the file there.

    That is "" unless the file has another owner, and always if `owner` is None.
    """
    if owner is None:
        yield ""
        return
    file = Path(os.path.realpath(path))
    with _lock:
        origin = _origin(file)
        yield _name_aside(file, origin) if origin and origin[0] != owner else ""
        with contextlib.suppress(FileNotFoundError):  # the program may move it at once
            os.write(_record(), _line_start(file) + json.dumps([owner, file.name]).encode())
