"""How a rank gets the embedded aggregator's token, which is never in torch's store in the clear.

On the aggregator's host it asks a Unix socket, where each end checks that the other is of the same
user. On another host it adds "RANK:PUBLIC_KEY" to a list in the store, and the rank that started
the aggregator stores the token encrypted to that key. Only a rank's first request is answered.

That rank does not poll the store, since torch prints a warning if a store ends during a call. It
waits for a notice over TCP: "ID RANK asks", or "ID RANK has" from a rank on its own host.
"""

import contextlib
import os
import re
import secrets
import selectors
import socket
import struct
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from muster._base import deadlines
from muster._base.errors import Denied, Disconnected, Timeout
from muster._native import decrypt_with, encrypt_to, public_key_of, reserve_standard_descriptors
from muster._session.addresses import is_listening
from muster._session.ranks import Place
from muster._session.store import PROBE_SECONDS, call_store, connect_to_store, unwrap

if TYPE_CHECKING:
    from torch.distributed import Store  # type: ignore[attr-defined]

_KEY_BYTES = 32
_REQUEST = re.compile(rb"(\d{1,9}):([0-9a-f]{64}|) ")  # with no key, the rank has the token
_NOTICE = re.compile(rb"([0-9a-f]{32}) (\d{1,9}) (asks|has)")
_MAX_NOTICE_BYTES = 64
_NOTICE_SECONDS = 2.0  # a rank that is slower sends its notice again
_SOCKET_SECONDS = 60.0
_ANSWER_SECONDS = 600.0  # the answer needs the GIL of a process that may be busy
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.25
_OTHER_WAY = "start an aggregator with `muster serve` or `muster run`"

_PROCESS_KEY = secrets.token_bytes(_KEY_BYTES)  # made at import, so that forks have it too


def _find_private_key() -> bytes:
    """This user's private key on this host, or this process's if no private file can hold one.

    Several processes may act as one rank, in turn or at once, and all must read its one answer.
    """
    with contextlib.suppress(OSError):
        path = Path(tempfile.gettempdir(), f"muster-key-{os.geteuid()}")
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with open(descriptor, "ab", buffering=0) as file:
            status = os.fstat(descriptor)
            if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
                if status.st_size < _KEY_BYTES:
                    file.write(secrets.token_bytes(_KEY_BYTES))  # of several, the first counts
                if len(key := os.pread(descriptor, _KEY_BYTES, 0)) == _KEY_BYTES:
                    return key
    return _PROCESS_KEY


def _poll_intervals() -> Iterator[float]:
    """Yields the seconds to sleep between looks at the store: a tenth of the time so far."""
    start = time.monotonic()
    while True:
        seconds = (time.monotonic() - start) / 10
        yield min(max(seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)


class TokenExchange:
    """The Unix socket and the store's keys by which one aggregator's token reaches the ranks."""

    def __init__(self, store: "Store", aggregator_id: str, place: Place) -> None:
        """`place` is this process's rank among all that share the store, and their number."""
        self._store = unwrap(store)
        self._place = place
        self._id = aggregator_id
        self._requests_key = f"muster/{aggregator_id}/requests"
        self._answer_prefix = f"muster/{aggregator_id}/answer/"
        # With the port, an id that is copied from another job's store names no socket.
        self.socket_name = f"muster-{getattr(self._store, 'port', 0)}-{aggregator_id}"

    def ask_on_this_host(self) -> tuple[str, str] | None:
        """Returns the aggregator's addresses and token, or None if it does not run on this host.

        Raises Denied if it is another user's, and Disconnected if it does not answer.
        """
        timeout = deadlines.seconds_from_environment("MUSTER_CONNECT_TIMEOUT", _SOCKET_SECONDS)
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(timeout)
            try:
                peer.connect(f"\0{self.socket_name}")
                credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                if (user := struct.unpack("iII", credentials)[1]) != os.geteuid():
                    raise Denied(
                        f"the aggregator that torch's store names is run by user {user}, and this "
                        f"rank by user {os.geteuid()}; run a host's ranks as one, or {_OTHER_WAY}"
                    )
                with peer.makefile() as answer:
                    words = answer.readline().split()
            except ConnectionError:
                return None
            except OSError as error:
                raise Disconnected(
                    f"the aggregator that another rank started on this host did not give its token "
                    f"within {timeout:g} s ({error})"
                ) from error
        return (words[0], words[1]) if words else None

    def close_own_request(self, sender: str) -> None:
        """For a rank that has the token: has no later request in its name answered.

        `sender` is the TokenSender's `addresses`. Raises Denied if there was an earlier request.
        """
        self._request(b"")
        requests = _REQUEST.findall(call_store(lambda: self._store.get(self._requests_key)))
        if next((key for rank, key in requests if int(rank) == self._place.rank), None):
            raise self._taken_error()
        self._notify(sender, "has")

    def ask_through_store(self, aggregator: str, sender: str) -> str | None:
        """Returns the token, or None if the aggregator has ended.

        The arguments are its addresses and the TokenSender's. Raises Denied if another process has
        asked in this rank's name, and Timeout.
        """
        private_key = _find_private_key()
        self._request(public_key_of(private_key))
        answer_key = f"{self._answer_prefix}{self._place.rank}"
        intervals = _poll_intervals()

        def wait(milliseconds: int) -> bytes | None:
            """Returns the answer, or None if the aggregator has ended. Raises Timeout."""
            end = time.monotonic() + milliseconds / 1000
            self._notify(sender, "asks")
            while not call_store(lambda: self._store.check([answer_key])):
                if time.monotonic() >= end:
                    if not is_listening(aggregator):
                        return None
                    raise Timeout(
                        "waiting for the rank that started the aggregator to send its token; that "
                        "process may be stopped, or in a call that holds the GIL"
                    )
                time.sleep(next(intervals))
            return bytes(call_store(lambda: self._store.get(answer_key)))

        timeout = deadlines.seconds_from_environment("MUSTER_CONNECT_TIMEOUT", _ANSWER_SECONDS)
        if (answer := deadlines.wait_with_reports(wait, timeout)) is None:
            return None
        try:
            return decrypt_with(private_key, bytes.fromhex(answer.decode())).decode()
        except ValueError:
            raise self._taken_error() from None

    def _request(self, public_key: bytes) -> None:
        """Adds this rank and the key to the list of requests."""
        request = f"{self._place.rank}:{public_key.hex()} "
        call_store(lambda: self._store.append(self._requests_key, request))

    def _notify(self, sender: str, verb: str) -> None:
        """Sends a notice to the TokenSender at those addresses, unless it has ended."""
        is_listening(sender, f"{self._id} {self._place.rank} {verb}".encode())

    def _taken_error(self) -> Denied:
        """The error for a rank whose place another process has taken."""
        return Denied(
            f"another process has asked for the aggregator's token as rank {self._place.rank}. If "
            "it is not this job's, someone has written to torch's store and can read the job's "
            f"rows: stop the job, and close the store's port to others. If it is, {_OTHER_WAY}"
        )

    def answer_requests(self, token: str, notices: Iterator[bytes]) -> None:
        """Answers each other rank once, until all have come or there are no more `notices`."""
        awaited = set(range(self._place.world_size)) - {self._place.rank}
        store, seen = self._store, 0
        for notice in filter(None, map(_NOTICE.fullmatch, notices)):
            if notice[1].decode() != self._id or int(notice[2]) not in awaited:
                continue
            if notice[3] == b"has":
                awaited.remove(int(notice[2]))
            else:
                if store is self._store and hasattr(store, "port"):
                    # A client makes one call at a time, and the program may be waiting in one.
                    store = connect_to_store(store.host, store.port)
                store.append(self._requests_key, " ")  # `get` would wait for a missing key
                requests, answers = store.get(self._requests_key), {}
                for digits, key in _REQUEST.findall(requests, seen):
                    if (rank := int(digits)) in awaited:
                        awaited.remove(rank)
                        answers[f"{self._answer_prefix}{rank}"] = _encrypt(token, key)
                if answers:
                    store.multi_set(list(answers), list(answers.values()))
                seen = len(requests)
            if not awaited:
                return


def _encrypt(token: str, public_key: bytes) -> str:
    """The token encrypted to a public key, both in hex. It is empty if there is no valid key."""
    with contextlib.suppress(ValueError):
        return encrypt_to(bytes.fromhex(public_key.decode()), token.encode()).hex()
    return ""


class TokenSender(threading.Thread):
    """A thread of the rank that started the aggregator, which answers the other hosts' ranks."""

    def __init__(self, exchange: TokenExchange, aggregator: str, token: str) -> None:
        """Starts the thread, which ends by itself once every rank has come.

        It listens for notices at `addresses`: a port beside each of the `aggregator`'s addresses.
        """
        super().__init__(name="muster-token", daemon=True)
        self._exchange, self._token = exchange, token
        self._listeners: list[socket.socket] = []
        addresses = []
        for host in (address.rpartition(":")[0] for address in aggregator.split(",")):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            where = (host.strip("[]"), 0)
            listener = socket.create_server(where, family=family, backlog=socket.SOMAXCONN)
            self._listeners.append(listener)
            addresses.append(f"{host}:{listener.getsockname()[1]}")
        self.addresses = ",".join(addresses)
        self._is_stopped = False
        self.start()

    def run(self) -> None:
        """Answers requests. If the store fails, it ends, and any rank that asks gets that error."""
        with contextlib.suppress(RuntimeError):
            self._exchange.answer_requests(self._token, self._read_notices())
        del self._exchange  # which would keep the store's server running
        self._stop_listening()
        for listener in self._listeners:
            listener.close()

    def _read_notices(self) -> Iterator[bytes]:
        """Yields what each connection sends, until `stop`."""
        with selectors.PollSelector() as selector:
            for listener in self._listeners:
                selector.register(listener, selectors.EVENT_READ, listener)
            while not self._is_stopped:
                for ready, _ in selector.select():
                    reserve_standard_descriptors()
                    with contextlib.suppress(OSError), ready.data.accept()[0] as peer:
                        peer.settimeout(_NOTICE_SECONDS)
                        yield peer.recv(_MAX_NOTICE_BYTES)

    def _stop_listening(self) -> None:
        """Wakes the thread, and has the ports refuse connections though a fork has them open."""
        self._is_stopped = True
        for listener in self._listeners:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        """Ends the thread. Python's exit would abort the process if it were in a call to torch."""
        self._stop_listening()
        if threading.current_thread() is not self:
            self.join(PROBE_SECONDS)
