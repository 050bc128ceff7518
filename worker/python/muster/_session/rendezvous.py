"""How the ranks agree on one embedded aggregator, through torch.distributed's store."""

import contextlib
import datetime
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from muster._base import deadlines
from muster._base.errors import Denied, Disconnected
from muster._base.messages import log
from muster._base.optional import needs_package
from muster._session.addresses import hosts_to_listen_on, is_listening
from muster._session.aggregator import EmbeddedAggregator

if TYPE_CHECKING:
    from torch.distributed import Store  # type: ignore[attr-defined]

T = TypeVar("T")

_STORE_SECONDS = 60.0
_AGGREGATOR_KEY = "muster/aggregator"  # its value is "ADDRESSES TOKEN"
_ARRIVALS_KEY = "muster/arrivals"  # counts the ranks that have connected


def _call_store(call: Callable[[], T]) -> T:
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


def torch_rank_and_size() -> tuple[int, int] | None:
    """This process's rank and world size, if the program has initialised torch.distributed."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


class Rendezvous:
    """The job's torch store, where the first rank to start an aggregator publishes it."""

    def __init__(self, store: "Store", served_here: bool) -> None:
        self._store = store  # holding it keeps its server up past destroy_process_group
        self._served_here = served_here
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        self._host: str | None = getattr(store, "host", None)

    @staticmethod
    def find() -> "Rendezvous | None":
        """A Rendezvous on torchrun's store, or else on that of the default process group.

        Returns None if there is no torchrun store and no group of several ranks.
        """
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
            host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            with needs_package("torch", "running under torchrun"):
                from torch.distributed import TCPStore  # type: ignore[attr-defined]
            timeout = datetime.timedelta(seconds=_STORE_SECONDS)
            store = _call_store(lambda: TCPStore(host, port, timeout=timeout))
            return Rendezvous(store, served_here=False)
        rank, world_size = torch_rank_and_size() or (0, 1)
        if world_size == 1:
            return None
        from torch.distributed import distributed_c10d

        return Rendezvous(distributed_c10d._get_default_store(), served_here=rank == 0)

    def join(self, connect: Callable[[str, str], T]) -> tuple[T, EmbeddedAggregator | None]:
        """Connects to the aggregator that the store names. If none is alive, starts and names one.

        Returns the connection, and the aggregator if it is this rank's that all will use.
        """
        store = self._store
        seen = _call_store(
            lambda: store.get(_AGGREGATOR_KEY).decode() if store.check([_AGGREGATOR_KEY]) else ""
        )
        # A store outlives a restart, so the entry may name a dead aggregator, or a reused port.
        if seen and is_listening(seen.split()[0]):
            with contextlib.suppress(Denied, Disconnected):
                return self._count_arrival(connect(*seen.split())), None

        own = EmbeddedAggregator(*hosts_to_listen_on(self._host))
        with contextlib.ExitStack() as unless_chosen:
            unless_chosen.callback(own.kill)
            entry = f"{own.address} {own.token}"
            chosen = _call_store(lambda: store.compare_set(_AGGREGATOR_KEY, seen, entry).decode())
            worker = self._count_arrival(connect(*chosen.split()))
            if chosen != entry:
                return worker, None
            unless_chosen.pop_all()
        return worker, own

    def _count_arrival(self, worker: T) -> T:
        """Adds one to the store's count of connected ranks, and returns `worker` unchanged."""
        # Rank 0 may exit as soon as it sees the count, before the store has answered.
        with contextlib.suppress(Disconnected):
            _call_store(lambda: self._store.add(_ARRIVALS_KEY, 1))
        return worker

    def wait_for_arrivals(self, ranks: int, timeout: float) -> None:
        """If this process serves the store, waits until that many ranks have connected.

        It prints why it waits, and returns with no error after `timeout` seconds.
        """
        for interval in deadlines.report_intervals(timeout if self._served_here else 0):
            end = time.monotonic() + interval
            while interval and time.monotonic() < end:
                if self._store.add(_ARRIVALS_KEY, 0) >= ranks:
                    return
                time.sleep(0.02)
            if interval:
                log("this process serves torch's store, so its exit waits for all ranks to open")
