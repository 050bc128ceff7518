"""How a rank gets the embedded aggregator's token, which is never in torch's store in the clear.

On the aggregator's host it asks a Unix socket, where each end checks that the other is of the same
user. On another host it adds "RANK:PUBLIC_KEY" to a list in the store, and the rank that started
the aggregator stores the token encrypted to that key. Only a rank's first request is answered.
"""

import contextlib
import os
import re
import secrets
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from muster._base import deadlines
from muster._base.errors import Denied, Disconnected, Timeout
from muster._native import decrypt_with, encrypt_to, public_key_of, reserve_standard_descriptors
from muster._session.ranks import Place
from muster._session.store import PROBE_SECONDS, call_store, connect_to_store, unwrap

if TYPE_CHECKING:
    from torch.distributed import Store  # type: ignore[attr-defined]

_KEY_BYTES = 32
_REQUEST = re.compile(rb"(\d{1,9}):([0-9a-f]{64}|) ")  # with no key, the rank has the token
_SOCKET_SECONDS = 60.0
_ANSWER_SECONDS = 600.0  # the answer needs the GIL of a process that may be busy
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.005, 0.25
_OTHER_WAY = "start an aggregator with `muster serve` or `muster run`"

_PROCESS_KEY = secrets.token_bytes(_KEY_BYTES)  # made at import, so that forks have it too


def _find_private_key() -> bytes:
    """This rank's private key.

    torchrun may run several scripts in turn as one rank. They share a key through a private file in
    the directory that it makes for that rank and attempt.
    """
    if error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        path = Path(error_file).with_name("muster-key")
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            with open(descriptor, "r+b", buffering=0) as file:
                status = os.fstat(descriptor)
                if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
                    if len(key := file.read(_KEY_BYTES)) == _KEY_BYTES:
                        return key
                    os.pwrite(descriptor, _PROCESS_KEY, 0)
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

    def close_own_request(self) -> None:
        """For a rank that has the token: has no later request in its name answered.

        Raises Denied if there has been an earlier one.
        """
        self._request(b"")
        requests = _REQUEST.findall(call_store(lambda: self._store.get(self._requests_key)))
        if next((key for rank, key in requests if int(rank) == self._place.rank), None):
            raise self._taken_error()

    def ask_through_store(self, is_running: Callable[[], bool]) -> str | None:
        """Returns the token, or None once `is_running` says that the aggregator has ended.

        Raises Denied if another process has asked in this rank's name, and Timeout.
        """
        private_key = _find_private_key()
        self._request(public_key_of(private_key))
        answer_key = f"{self._answer_prefix}{self._place.rank}"
        intervals = _poll_intervals()

        def wait(milliseconds: int) -> bytes | None:
            """Returns the answer, or None if the aggregator has ended. Raises Timeout."""
            end = time.monotonic() + milliseconds / 1000
            while not call_store(lambda: self._store.check([answer_key])):
                if time.monotonic() >= end:
                    if not is_running():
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

    def _taken_error(self) -> Denied:
        """The error for a rank whose place another process has taken."""
        return Denied(
            f"another process has asked for the aggregator's token as rank {self._place.rank}. If "
            "it is not this job's, someone has written to torch's store and can read the job's "
            f"rows: stop the job, and close the store's port to others. If it is, {_OTHER_WAY}"
        )

    def answer_requests(self, token: str, stopped: threading.Event) -> None:
        """Answers each other rank once, until all have asked, the store has gone, or `stopped`."""
        awaited = set(range(self._place.world_size)) - {self._place.rank}
        with contextlib.ExitStack() as sockets:
            store, watched = self._store, select.poll()
            if hasattr(store, "port"):
                # The end of an idle connection shows that the store has gone, where a call would
                # have torch print a warning.
                reserve_standard_descriptors()
                idle = socket.create_connection((store.host, store.port), PROBE_SECONDS)
                watched.register(sockets.enter_context(idle), select.POLLIN)
                # A client makes one call at a time, and the program may be waiting in one.
                store = connect_to_store(store.host, store.port)
            intervals, seen = _poll_intervals(), 0
            while awaited and not stopped.wait(next(intervals)) and not watched.poll(0):
                requests = (
                    store.get(self._requests_key) if store.check([self._requests_key]) else b""
                )
                answers = {}
                for digits, key in _REQUEST.findall(requests, seen):
                    if (rank := int(digits)) in awaited:
                        awaited.remove(rank)
                        answers[f"{self._answer_prefix}{rank}"] = _encrypt(token, key)
                if answers:
                    store.multi_set(list(answers), list(answers.values()))
                seen = len(requests)


def _encrypt(token: str, public_key: bytes) -> str:
    """The token encrypted to a public key, both in hex. It is empty if there is no valid key."""
    with contextlib.suppress(ValueError):
        return encrypt_to(bytes.fromhex(public_key.decode()), token.encode()).hex()
    return ""


class TokenSender(threading.Thread):
    """A thread of the rank that started the aggregator, which answers the other hosts' ranks."""

    def __init__(self, exchange: TokenExchange, token: str) -> None:
        """Starts the thread. It ends by itself once every rank has come."""
        super().__init__(name="muster-token", daemon=True)
        self._exchange, self._token = exchange, token
        self._stopped = threading.Event()
        self.start()

    def run(self) -> None:
        """Answers requests. If the store goes, it ends, and any rank that asks gets that error."""
        with contextlib.suppress(OSError, RuntimeError):
            self._exchange.answer_requests(self._token, self._stopped)
        del self._exchange  # which would keep the store's server running

    def stop(self) -> None:
        """Ends the thread. Python's exit would abort the process if it were in a call to torch."""
        self._stopped.set()
        if threading.current_thread() is not self:
            self.join(PROBE_SECONDS)
