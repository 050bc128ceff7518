"""Calls to torch's key-value store, with deadlines."""

import datetime
import os
import queue
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from muster._base import deadlines
from muster._base.errors import Disconnected
from muster._session.ranks import place_in_process_group, process_group

if TYPE_CHECKING:
    from torch.distributed import Store  # type: ignore[attr-defined]

T = TypeVar("T")

PROBE_SECONDS = 10.0  # for a TCP connection to open
_STORE_SECONDS = 60.0


def call_store(call: Callable[[], T]) -> T:
    """Returns the value of a call to torch's store. Raises Disconnected if it fails or times out.

    It runs on another thread, since a call can hang if the store's server has gone.
    """
    outcomes: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()

    def run() -> None:
        """Makes the call, and queues (value, None) or (None, its exception)."""
        try:
            outcomes.put((call(), None))
        except Exception as error:
            outcomes.put((None, error))

    threading.Thread(target=run, name="muster-store", daemon=True).start()
    timeout = deadlines.seconds_from_environment("MUSTER_CONNECT_TIMEOUT", _STORE_SECONDS)
    cause: Exception | None
    try:
        value, cause = outcomes.get(timeout=timeout)
    except queue.Empty:
        value, cause = None, TimeoutError(f"no answer in {timeout:g} s")
    if cause is not None:
        raise Disconnected(
            f"cannot ask torch.distributed's store where the aggregator is ({cause}); if rank 0 "
            "has exited, start the job with `muster run -- COMMAND`"
        ) from cause
    return value  # type: ignore[no-any-return]


def has_torchrun_store() -> bool:
    """Whether torchrun has started this process, and shares its own store with it."""
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def has_store() -> bool:
    """Whether this process has torchrun's store, or that of a group of several ranks."""
    in_group = place_in_process_group()
    return has_torchrun_store() or (in_group is not None and in_group.world_size > 1)


def connect_to_store(host: str, port: int) -> "Store":
    """Returns a new client of the TCPStore there."""
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    return TCPStore(host, port, timeout=datetime.timedelta(seconds=_STORE_SECONDS))


def unwrap(store: "Store") -> Any:
    """The store that is behind any prefixes. Only a TCPStore has `host` and `port`."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return store


def group_store_has_gone() -> bool:
    """Whether the default process group has a store whose server refuses connections."""
    if process_group() is None:
        return False
    from torch.distributed import distributed_c10d

    store = unwrap(distributed_c10d._get_default_store())
    if not hasattr(store, "port"):
        return False
    try:
        socket.create_connection((store.host, store.port), PROBE_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
