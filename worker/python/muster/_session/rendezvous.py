"""How the ranks agree on their launch, or an embedded aggregator, through torch's store."""

import contextlib
import functools
import hashlib
import os
import re
import secrets
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from muster._base import deadlines
from muster._base.errors import Denied, Disconnected
from muster._base.messages import log
from muster._base.optional import needs_package
from muster._native import torchrun_attempt
from muster._session.addresses import find_address_for_other_hosts, hosts_to_listen_on, is_listening
from muster._session.aggregator import EmbeddedAggregator
from muster._session.beacon import Beacon, beacon_answers
from muster._session.ranks import Place, place_in_process_group, process_group
from muster._session.store import call_store, connect_to_store, has_torchrun_store, unwrap
from muster._session.token_exchange import TokenExchange, TokenSender

if TYPE_CHECKING:
    from torch.distributed import Store  # type: ignore[attr-defined]

_POLL_SECONDS = 0.05
# "ID", and if the job spans hosts, the addresses of the aggregator and of its TokenSender.
_AGGREGATOR_KEY = "muster/aggregator"
_AGGREGATOR_ENTRY = re.compile(r"([0-9a-f]{32})(?: (\S+:\d+) (\S+:\d+))?")
_LAUNCH_KEY = "muster/launch"  # "BEACON LAUNCH_ID" in torchrun's store, and else "LAUNCH_ID"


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
        self._store_place = _place_among_store_users(place)
        self._sender: TokenSender | None = None

    @staticmethod
    def find(place: Place, awaited_ranks: Callable[[], int]) -> "Rendezvous | None":
        """A Rendezvous on torchrun's store, or else on that of the default process group.

        `place` is this rank and the world size, and `awaited_ranks` returns how many ranks must
        read the store. Returns None if there is no torchrun store and no group of several ranks.
        """
        if has_torchrun_store():
            host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            with needs_package("torch", "running under torchrun"):
                import torch.distributed  # noqa: F401  # it may outlast the call's deadline
            store = call_store(lambda: connect_to_store(host, port))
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
        if seen and not self._has_restarted_since(seen) and (login := self._ask_for_login(seen)):
            with contextlib.suppress(Denied, Disconnected):
                connect(*login)
                self._record_arrival(seen)
                return None

        own_id, address = secrets.token_hex(16), self._address_for_other_hosts
        exchange = TokenExchange(self._store, own_id, self._store_place)
        own = EmbeddedAggregator(*hosts_to_listen_on(address), socket_name=exchange.socket_name)
        with contextlib.ExitStack() as unless_chosen:
            unless_chosen.callback(own.close)
            entry, sender = own_id, None
            if address:
                sender = TokenSender(exchange, own.address, own.token)
                unless_chosen.callback(sender.stop)
                entry += f" {own.address} {sender.addresses}"
            chosen = self._replace(_AGGREGATOR_KEY, seen, entry)
            login = (own.address, own.token) if chosen == entry else self._ask_for_login(chosen)
            if login is None:
                raise Disconnected(
                    "the aggregator that another rank has just started has ended, or is out of "
                    "this host's reach; start one with `muster serve`, and set MUSTER_ADDRESS"
                )
            connect(*login)
            self._record_arrival(chosen)
            if chosen != entry:
                return None
            self._sender = sender
            unless_chosen.pop_all()
        return own

    @functools.cached_property
    def _address_for_other_hosts(self) -> str | None:
        """This host's IP address for ranks on other hosts, or None if there are no such ranks."""
        store = unwrap(self._store)
        server = (store.host, store.port) if hasattr(store, "port") else None
        return find_address_for_other_hosts(server, self._store_place.world_size)

    def _ask_for_login(self, entry: str) -> tuple[str, str] | None:
        """The addresses and token of the aggregator that `entry` names, or None if it has ended.

        Anyone may have written the entry, so a job on one host takes only its own user's word.
        """
        if not (parsed := _AGGREGATOR_ENTRY.fullmatch(entry)):
            return None
        aggregator_id, addresses, sender = parsed.groups()
        exchange = TokenExchange(self._store, aggregator_id, self._store_place)
        if login := exchange.ask_on_this_host():
            if sender:
                exchange.close_own_request(sender)
            return login
        if not (sender and self._address_for_other_hosts and is_listening(addresses)):
            return None
        token = exchange.ask_through_store(addresses, sender)
        return (addresses, token) if token else None

    @property
    def is_sending_token(self) -> bool:
        """Whether ranks on other hosts may yet ask this process for the aggregator's token."""
        return self._sender is not None and self._sender.is_alive()

    def stop_sending_token(self) -> None:
        """Answers no further request for the token. The process must do so before it exits."""
        if self._sender:
            self._sender.stop()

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
        own = Beacon(self._address_for_other_hosts or "127.0.0.1")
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
            call_store(record)

    def _count_arrivals(self) -> int:
        """How many ranks have read the same launch id or aggregator address as this one."""
        return call_store(lambda: self._store.add(self._arrivals_key, 0))

    def _release_store(self, owner_pid: int) -> None:
        """At the process group's end: lets its store stop, unless an awaited rank is yet to come.

        A new group on the same port would reuse the store, and find the old group's addresses.
        """
        with contextlib.suppress(Disconnected):
            if os.getpid() == owner_pid and self._count_arrivals() >= self._awaited_ranks():
                self._exit_waits = False
                self.stop_sending_token()
                del self._store

    def _read(self, key: str) -> str:
        """The key's value in the store, or "" if it has none."""
        store = self._store
        return call_store(lambda: store.get(key).decode() if store.check([key]) else "")

    def _replace(self, key: str, old: str, new: str) -> str:
        """Sets the key to `new` if it is still `old` ("" for unset). Returns the value it has."""
        return call_store(lambda: self._store.compare_set(key, old, new).decode())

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


def _place_among_store_users(place: Place) -> Place:
    """This process's rank and the world size as torch has them, whatever `open` was given."""
    if has_torchrun_store():
        rank, world_size = os.getenv("RANK", place.rank), os.getenv("WORLD_SIZE", place.world_size)
        return Place(int(rank), int(world_size))
    return place_in_process_group() or place


def _key_of(entry: str, name: str) -> str:
    """The store key for the fact `name` about `entry`, a launch id or an aggregator's address."""
    return f"muster/{hashlib.sha256(entry.encode()).hexdigest()[:16]}/{name}"


def _attempt() -> str:
    """An id of torchrun's present (re)start of this host's ranks, which differs for each."""
    return torchrun_attempt() or os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")


def _attempt_key(entry: str) -> str:
    """The store key that holds which torchrun (re)start of this host's ranks has used `entry`.

    `entry` is a launch id or an aggregator's address, as the store holds it.
    """
    return _key_of(entry, f"host/{os.environ.get('GROUP_RANK')}")
