"""Keeps pushed GPU arrays alive until their rows are stored.

It is for libraries other than torch, which might reuse an array's memory during the copy.
"""

import threading
from typing import NamedTuple

from muster._base.errors import Error
from muster._native import TensorView, WorkerHandle


class _Push(NamedTuple):
    """One push's arrays."""

    end: int  # the bytes that the worker had pushed, with these
    dataset: object
    arrays: list[TensorView]


class GpuArrays:
    """The arrays of one worker's pushes. Any object may stand for a dataset."""

    def __init__(self, worker: WorkerHandle) -> None:
        """Starts with none."""
        self._worker = worker
        self._lock = threading.Lock()
        self._pushes: list[_Push] = []

    def keep(self, dataset: object, arrays: list[TensorView]) -> None:
        """Keeps the arrays of the push that was just made, and releases those that are stored."""
        if arrays:
            self.release_stored()
            with self._lock:
                self._pushes.append(_Push(self._worker.stats()["bytes"], dataset, arrays))

    def release_stored(self, whole: object = None) -> None:
        """Releases the arrays whose rows are known to be stored, as are all of dataset `whole`."""
        if not self._pushes:
            return
        try:
            stats = self._worker.stats()
        except Error:  # the worker is closed, which the caller has a better message for
            return
        stored = stats["bytes"] - stats["unacknowledged_bytes"]
        with self._lock:
            self._pushes = [
                push for push in self._pushes if push.end > stored and push.dataset is not whole
            ]
