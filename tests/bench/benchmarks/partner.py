"""The second host. It connects once for each process that the first host needs of it."""

import contextlib
import hashlib
import importlib
import multiprocessing
import socket
import struct
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from pathlib import Path

from benchmarks import host, team
from benchmarks.rows import Failure

JOIN_TIMEOUT_SECONDS = 3600  # the second host may have everything still to install
CONNECT_TIMEOUT_SECONDS = 60
_DIFFERENT = "the hosts have different benchmarks; check out the same commit on both"


def _version() -> bytes:
    """A digest of the benchmarks' sources, which both hosts must share."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def _connection(peer: socket.socket) -> Connection:
    """A Connection's reads have no deadline, so the kernel gives them one. Longer waits poll."""
    peer.settimeout(None)
    peer.setsockopt(
        socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", CONNECT_TIMEOUT_SECONDS, 0)
    )
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(peer.detach())


class Partner:
    """The first host's handle on the second."""

    def __init__(self, address: str, port: int, key: str) -> None:
        self._listener = socket.create_server((address, port))
        self._key = key.encode()
        self.port: int = self._listener.getsockname()[1]

    def wait_for_join(self) -> str:
        """Waits for the second host, and returns its description."""
        with self._accept(JOIN_TIMEOUT_SECONDS) as connection:
            connection.send(_version())
            description = connection.recv()
        if not description:
            raise Failure(_DIFFERENT)
        return str(description)

    @contextlib.contextmanager
    def process(self, module: str) -> Iterator[Connection]:
        """Gives a connection to a new process on the second host, which has imported `module`."""
        with self._accept(team.ANSWER_TIMEOUT_SECONDS) as connection:
            connection.send(module)
            try:
                yield connection
            finally:
                connection.poll(
                    team.EXIT_TIMEOUT_SECONDS
                )  # for it to leave before the aggregator does

    def end(self) -> None:
        """Tells the second host that the run is over."""
        with (
            self._listener,
            contextlib.suppress(Failure, OSError),
            self._accept(CONNECT_TIMEOUT_SECONDS) as last,
        ):
            last.send(None)

    def _accept(self, seconds: float) -> Connection:
        """Waits for a connection that proves the key."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._listener.settimeout(left)
            with contextlib.suppress(OSError, EOFError, multiprocessing.AuthenticationError):
                connection = _connection(self._listener.accept()[0])
                deliver_challenge(connection, self._key)
                answer_challenge(connection, self._key)
                return connection
        raise Failure(f"the second host did not connect in {seconds:g} s")


def join(address: str, port: int, key: str) -> None:
    """Acts as the second host, until the first has no more for it to do."""
    with _connect(address, port, key, CONNECT_TIMEOUT_SECONDS) as connection:
        with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as own:
            host.use_interface_of(own.getsockname()[0])
        same = connection.recv() == _version()
        connection.send(host.describe() if same else None)
    if not same:
        raise Failure(_DIFFERENT)
    while module := (connection := _connect(address, port, key, 0)).recv():
        importlib.import_module(module)
        process = team.start_serving(connection)
        process.join(JOIN_TIMEOUT_SECONDS)
        process.kill()


def _connect(address: str, port: int, key: str, retry_seconds: float) -> Connection:
    """Connects to the first host, and proves the key."""
    deadline = time.monotonic() + retry_seconds
    while True:
        try:
            connection = _connection(
                socket.create_connection((address, port), CONNECT_TIMEOUT_SECONDS)
            )
            break
        except OSError as error:
            if time.monotonic() >= deadline:
                raise Failure(f"cannot reach the first host at {address}:{port}: {error}") from None
            time.sleep(0.1)
    try:
        if not connection.poll(JOIN_TIMEOUT_SECONDS):
            raise Failure(f"the first host had nothing to say for {JOIN_TIMEOUT_SECONDS} s")
        answer_challenge(connection, key.encode())
        deliver_challenge(connection, key.encode())
    except multiprocessing.AuthenticationError:
        raise Failure("BENCH_KEY is not the one that the first host printed") from None
    except (EOFError, OSError):
        raise Failure("the first host has gone") from None
    return connection
