"""Descriptors that are held from `open` on, and closed while Muster needs their room.

A program may use up its own during a pass, as a DataLoader's shared tensors do. Its rows must be
saved and scored all the same.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

from muster._native import create_memory_file

_COUNT = 8


class _Spares:
    """Those of one process."""

    def __init__(self) -> None:
        """Begins with none."""
        self.lock = threading.RLock()  # a signal's handler may save a file
        self.held: dict[int, os.stat_result] = {}
        self.are_wanted = False
        self.borrowers = 0

    def reset_after_fork(self) -> None:
        """In a forked child: forgets the parent's threads."""
        self.lock, self.borrowers = threading.RLock(), 0


_spares = _Spares()
os.register_at_fork(after_in_child=_spares.reset_after_fork)


def keep() -> None:
    """Holds them from now on. Raises OSError if there are too few, and holds those."""
    with _spares.lock:
        _spares.are_wanted = True
        while not _spares.borrowers and len(_spares.held) < _COUNT:
            descriptor = create_memory_file("muster-spare")
            _spares.held[descriptor] = os.fstat(descriptor)


def release() -> None:
    """Closes them, until the next `keep`."""
    with _spares.lock:
        _spares.are_wanted = False
        _close_all()


def _close_all() -> None:
    """Closes them, except any that the program has closed, whose number may be its own by now."""
    while _spares.held:
        descriptor, status = _spares.held.popitem()
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), status):
                os.close(descriptor)


@contextlib.contextmanager
def lent() -> Iterator[None]:
    """Closes them for the block, and for good in a fork that it makes."""
    with _spares.lock:
        _spares.borrowers += 1
        _close_all()
    try:
        yield
    finally:
        with _spares.lock, contextlib.suppress(OSError):
            _spares.borrowers = max(_spares.borrowers - 1, 0)
            if _spares.are_wanted:
                keep()
