"""Tells the ranks that have only a spare batch whether a step needs them.

A spare batch would count in whatever the step adds up, so a rank runs it only to take part in a
collective. Rank 0 has a batch in every step, and says through torch's store when it begins one.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from muster import Timeout

_POLL_SECONDS = 0.005


def count_collectives() -> int | None:
    """How many collectives this process has begun in all its groups, or None if that is unknown."""
    if not dist.is_initialized():
        return None
    try:
        groups: Any = dist.distributed_c10d._world.pg_map
        return sum(group._get_sequence_number_for_group() for group in list(groups))
    except RuntimeError:  # the backend does not number them, as MPI does not
        return None


def _store() -> Any:
    """The key-value store of torch's default group."""
    return dist.distributed_c10d._get_default_store()  # noqa: SLF001


class SpareRequests:
    """One pass's messages from rank 0. Each has a step's index, and whether it needs all ranks.

    The steps before that one did not. No message follows one that needs them.
    """

    def __init__(self, name: str, timeout: float) -> None:
        """Sets up the key in torch's store by which rank 0 says whether a step needs all ranks.

        `name` is the same on all ranks, and new for each evaluation. The others wait up to
        `timeout` seconds for each answer.
        """
        # torchrun's store outlives a restart of the ranks.
        self._key = f"muster/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"
        self._timeout = timeout
        self._has_requested = False

    def _send(self, index: int, is_needed: bool) -> None:
        """On rank 0: writes to torch's store whether step `index` needs all ranks.

        Once a step has needed them, later calls do nothing.
        """
        if not self._has_requested:
            self._has_requested = is_needed
            _store().set(self._key, f"{index} {is_needed:d}")

    @contextlib.contextmanager
    def answering(self, index: int) -> Iterator[None]:
        """On rank 0, around step `index`: tells the ranks with no batch whether they are needed.

        A thread says yes as soon as the step begins a collective, or no if it ends without one.
        """
        before, has_ended = count_collectives(), threading.Event()

        def watch() -> None:
            """Polls until the step begins a collective or ends, and tells the other ranks which."""
            while not has_ended.wait(_POLL_SECONDS) and count_collectives() == before:
                pass
            self._send(index, count_collectives() != before)

        watcher = threading.Thread(target=watch, name="muster-spare-ranks", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            has_ended.set()
            watcher.join()

    def release(self) -> None:
        """On rank 0, when its pass ends or fails: says that no later step needs the other ranks."""
        with contextlib.suppress(RuntimeError, ValueError):  # the store or the group may be gone
            self._send(sys.maxsize, False)

    def is_needed(self, index: int) -> bool:
        """On a rank with no batch for step `index`: whether it must join in a collective there.

        It waits for rank 0 to say, and raises Timeout if that takes too long.
        """
        store = _store()
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            if store.check([self._key]):
                answered, is_needed = map(int, store.get(self._key).split())
                if answered >= index:
                    return answered == index and bool(is_needed)
            time.sleep(_POLL_SECONDS)
        raise Timeout(
            f"rank 0 has not finished step {index} of the evaluation in {self._timeout:g} s; if it "
            "is only slow, raise ddp_timeout in the training arguments"
        )
