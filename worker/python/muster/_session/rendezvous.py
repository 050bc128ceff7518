"""How the ranks agree on their launch, or an embedded aggregator, through torch's store."""

import contextlib
import datetime
import hashlib
import os
import queue
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from muster._base import deadlines
from muster._base.errors import Denied, Disconnected
from muster._base.messages import log
from muster._base.optional import needs_package
from muster._native import torchrun_attempt
from muster._session.addresses import PROBE_SECONDS, hosts_to_listen_on, is_listening
from muster._session.aggregator import EmbeddedAggregator
from muster._session.beacon import Beacon, beacon_answers
from muster._session.ranks import Place, place_in_process_group, process_group

if TYPE_CHECKING:
    from torch.distributed import Store  # type: ignore[attr-defined]

T = TypeVar("T")

_STORE_SECONDS = 60.0
_POLL_SECONDS = 0.05
_AGGREGATOR_KEY = "muster/aggregator"  # its value is "ADDRESSES TOKEN"
_LAUNCH_KEY = "muster/launch"  # "BEACON LAUNCH_ID" in torchrun's store, and else "LAUNCH_ID"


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


def has_torchrun_store() -> bool:
    """Whether torchrun has started this process, and shares its own store with it."""
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _unwrap(store: "Store") -> Any:
    """The store that is behind any prefixes. Only a TCPStore has `host` and `port`."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return store


def group_store_has_gone() -> bool:
    """Whether the default process group has a store whose server refuses connections."""
    if process_group() is None:
        return False
    from torch.distributed import distributed_c10d

    store = _unwrap(distributed_c10d._get_default_store())
    if not hasattr(store, "port"):
        return False
    try:
        socket.create_connection((store.host, store.port), PROBE_SECONDS).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


class Rendezvous:
    """The job's torch store, where the first rank to come leaves an entry for the others.

    A process group's store lasts for one launch. torchrun's outlives a restart, so a rank takes an
    entry there only if it knows the entry to be of its own attempt.
    """

    def __init__(
        self, store: "Store", place: Place, awaited_ranks: Callable[[], int], served_here: bool
    ) -> None:
        """Wraps torch.distributed's store, where ranks share a launch id or aggregator address.

        `place` is this rank and the world size. `awaited_ranks` returns how many ranks must read
        the store before this rank's datasets can end. `served_here` says that this process runs
        the store's server, so that its exit must wait for them.
        """
        self._awaited_ranks = awaited_ranks
        self._store = store  # holding it keeps its server up past destroy_process_group
        self._place = place
        self._exit_waits = served_here
        self._group = None if has_torchrun_store() else weakref.ref(process_group())
        if served_here:
            weakref.finalize(process_group(), self._release_store, os.getpid()).atexit = False
        self._arrivals_key = ""  # counts the ranks that have taken the same entry as this one
        self._host: str | None = getattr(_unwrap(store), "host", None)

    @staticmethod
    def find(place: Place, awaited_ranks: Callable[[], int]) -> "Rendezvous | None":
        """A Rendezvous on torchrun's store, or else on that of the default process group.

        `place` is this rank and the world size, and `awaited_ranks` returns how many ranks must
        read the store. Returns None if there is no torchrun store and no group of several ranks.
        """
        if has_torchrun_store():
            host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            with needs_package("torch", "running under torchrun"):
                from torch.distributed import TCPStore  # type: ignore[attr-defined]
            timeout = datetime.timedelta(seconds=_STORE_SECONDS)
            store = _call_store(lambda: TCPStore(host, port, timeout=timeout))
            return Rendezvous(store, place, awaited_ranks, served_here=False)
        in_group = place_in_process_group()
        if in_group is None or in_group.world_size == 1:
            return None
        from torch.distributed import distributed_c10d

        group_store = distributed_c10d._get_default_store()
        return Rendezvous(group_store, place, awaited_ranks, in_group.rank == 0)

    def is_of_earlier_group(self) -> bool:
        """Whether its store is that of a process group which another has since replaced."""
        group = process_group()
        return self._group is not None and group is not None and group is not self._group()

    def join_aggregator(self, connect: Callable[[str, str], None]) -> EmbeddedAggregator | None:
        """Calls `connect(address, token)` for the aggregator named in the store, or for a new one.

        If the store names no live one, it starts one and offers it to the other ranks. Returns that
        aggregator if it is the one that all will use, and otherwise None.
        """
        seen = self._read(_AGGREGATOR_KEY)
        # After a restart, the entry may name a dead aggregator, or a reused port.
        if seen and not self._has_restarted_since(seen) and is_listening(seen.split()[0]):
            with contextlib.suppress(Denied, Disconnected):
                connect(*seen.split())
                self._record_arrival(seen)
                return None

        own = EmbeddedAggregator(*hosts_to_listen_on(self._host, self._place.world_size))
        with contextlib.ExitStack() as unless_chosen:
            unless_chosen.callback(own.close)
            entry = f"{own.address} {own.token}"
            chosen = self._replace(_AGGREGATOR_KEY, seen, entry)
            connect(*chosen.split())
            self._record_arrival(chosen)
            if chosen != entry:
                return None
            unless_chosen.pop_all()
        return own

    def agree_on_launch(self) -> str:
        """Returns a random identity that all the ranks of this launch get, and no others."""
        if has_torchrun_store():
            entry = self._agree_on_attempt(os.environ["MASTER_ADDR"])
            self._exit_waits = True  # a late rank needs the beacon, and the first host's store
        else:
            entry = self._replace(_LAUNCH_KEY, "", secrets.token_hex(16))
        self._record_arrival(entry)
        return entry.split()[-1]

    def _agree_on_attempt(self, store_host: str) -> str:
        """Returns the "ADDRESS LAUNCH_ID" that all ranks of torchrun's present (re)start share.

        It is kept in the store, and its writer answers at ADDRESS for as long as it lives. If it is
        missing or stale, this rank listens and writes a new one, unless another is first. torchrun
        stops the old ranks before it starts new ones, so the value is current if its writer is
        alive, or if a rank of this start on this host has used it.
        """
        seen = self._read(_LAUNCH_KEY)
        if seen and not self._has_restarted_since(seen):
            address, launch_id = seen.split()
            taken_here = torchrun_attempt() and self._read(_attempt_key(seen))
            if taken_here or beacon_answers(address, launch_id, store_host):
                return seen
        own = Beacon(store_host)
        entry = f"{own.address} {own.launch_id}"
        chosen = self._replace(_LAUNCH_KEY, seen, entry)
        if chosen != entry:
            own.close()
        return chosen

    def _has_restarted_since(self, entry: str) -> bool:
        """Whether torchrun has restarted this host's ranks since they used a value in the store.

        `entry` is that launch id or aggregator address. Its writer may be alive even so, since
        static torchrun restarts each host by itself.
        """
        return has_torchrun_store() and self._read(_attempt_key(entry)) not in ("", _attempt())

    def _record_arrival(self, entry: str) -> None:
        """Counts this rank among those that have read `entry`, a launch id or aggregator address.

        The rank that serves the store waits for that count before it exits. Under torchrun, this
        also stores the restart attempt. A store that has disconnected is ignored.
        """
        self._arrivals_key = _key_of(entry, "arrivals")

        def record() -> None:
            """Counts this rank in the store, only once, and under torchrun notes the restart."""
            if has_torchrun_store():
                self._store.set(_attempt_key(entry), _attempt())
            if self._store.add(_key_of(entry, f"rank/{self._place.rank}"), 1) == 1:
                self._store.add(self._arrivals_key, 1)

        # Rank 0 may exit as soon as it sees the count, before the store has answered.
        with contextlib.suppress(Disconnected):
            _call_store(record)

    def _count_arrivals(self) -> int:
        """How many ranks have read the same launch id or aggregator address as this one."""
        return _call_store(lambda: self._store.add(self._arrivals_key, 0))

    def _release_store(self, owner_pid: int) -> None:
        """At the process group's end: lets its store stop, unless an awaited rank is yet to come.

        A new group on the same port would reuse the store, and find the old group's addresses.
        """
        with contextlib.suppress(Disconnected):
            if os.getpid() == owner_pid and self._count_arrivals() >= self._awaited_ranks():
                self._exit_waits = False
                del self._store

    def _read(self, key: str) -> str:
        """The key's value in the store, or "" if it has none."""
        store = self._store
        return _call_store(lambda: store.get(key).decode() if store.check([key]) else "")

    def _replace(self, key: str, old: str, new: str) -> str:
        """Sets the key to `new` if it is still `old` ("" for unset). Returns the value it has."""
        return _call_store(lambda: self._store.compare_set(key, old, new).decode())

    def wait_for_arrivals(self, timeout: float) -> None:
        """Before exit: waits for the other ranks to read the launch id or aggregator's address.

        It waits only if they need this process for that, and prints why. It returns with no error
        after `timeout` seconds, or if the store has gone.
        """
        intervals = deadlines.report_intervals(timeout if self._exit_waits else 0)
        for index, interval in enumerate(intervals):
            if index and interval:
                log("the other ranks need this process until they open, so its exit waits")
            end = time.monotonic() + interval
            while interval and time.monotonic() < end:
                try:
                    if self._count_arrivals() >= self._awaited_ranks():
                        return
                except Disconnected:
                    return
                time.sleep(_POLL_SECONDS)


def _key_of(entry: str, name: str) -> str:
    """The store key for the fact `name` about `entry`, a launch id or an aggregator's address.

    The key has only a hash of the entry, which may hold a token.
    """
    return f"muster/{hashlib.sha256(entry.encode()).hexdigest()[:16]}/{name}"


def _attempt() -> str:
    """An id of torchrun's present (re)start of this host's ranks, which differs for each."""
    return torchrun_attempt() or os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")


def _attempt_key(entry: str) -> str:
    """The store key that holds which torchrun (re)start of this host's ranks has used `entry`.

    `entry` is a launch id or an aggregator's address, as the store holds it.
    """
    return _key_of(entry, f"host/{os.environ.get('GROUP_RANK')}")
