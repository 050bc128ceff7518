"""A relay between a worker and its aggregator changes, repeats or replays TLS records."""

import contextlib
import socket
import threading

import pytest

from harness import SCRIPTED_RANK, wire
from harness.aggregator import ScriptedRank

CONTROL, LINK = 0, 1  # the order in which a worker over tcp connects
UP, DOWN = "to the aggregator", "to the worker"


class Relay:
    """Passes on TLS records. A direction of a connection is named by (its number, UP or DOWN).

    `sent` has the bytes that each direction has carried. `changes` may give a direction a function,
    which is taken out and applied to its next record."""

    def __init__(self, target):
        self.sent, self.changes = {}, {}
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._threads = [], []
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                worker, aggregator = self._listener.accept()[0], wire.connect(self._target)
                number = len(self._sockets) // 2
                self._sockets += [worker, aggregator]
                for ends in (
                    (worker, aggregator, (number, UP)),
                    (aggregator, worker, (number, DOWN)),
                ):
                    self._threads.append(threading.Thread(target=self._pass_on, args=ends))
                    self._threads[-1].start()

    def _pass_on(self, source, sink, direction):
        self.sent[direction] = b""
        with contextlib.suppress(OSError):
            while record := wire.receive_record(source):
                self.sent[direction] += record
                sink.sendall(self.changes.pop(direction, bytes)(record))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        for connection in self._sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        for connection in self._listener, *self._sockets:
            connection.close()


@pytest.fixture
def relay(server):
    with contextlib.closing(Relay(server.address)) as started:
        yield started


@pytest.fixture
def rank(server, relay):
    """A rank that has pushed row 0 over tcp, through the relay."""
    command = [SCRIPTED_RANK, relay.address, server.token, 0, 1]
    process = server.start_client(*command, MUSTER_TRANSPORT="tcp")
    return ScriptedRank(process).do("connect; open").push([0])


def flip_a_bit(record):
    """Changes the last byte of the data, before the record's type and tag: of a push, its value."""
    changed = bytearray(record)
    changed[-18] ^= 1
    return changed


def repeat(record):
    return 2 * record


@pytest.mark.parametrize("change", [flip_a_bit, repeat])
@pytest.mark.parametrize("direction", [(LINK, UP), (CONTROL, UP), (CONTROL, DOWN)], ids=str)
def test_a_changed_record_costs_only_the_connection(server, relay, rank, direction, change):
    relay.changes[direction] = change
    rank.push([1]).push([2]).do("finish")
    assert not relay.changes
    assert (2, UP) in relay.sent  # the worker has connected again
    exported = server.command("export", "val", "-", "--format", "csv").stdout
    assert exported.split()[1:] == ["0,0", "1,0", "2,0"]
    assert server.dataset()["duplicates"] == 0


def test_a_replayed_job_stores_nothing(server, relay, rank):
    rank.do("finish; close")
    assert server.command("rm", "val").returncode == 0
    for number in CONTROL, LINK:
        with wire.connect(server.address) as connection:
            connection.sendall(relay.sent[number, UP])
            answer = wire.receive_all(connection)
        assert answer.startswith(b"\x16\x03\x03")  # only the handshake's end can tell a replay
    assert server.api("datasets")["datasets"] == []
    assert server.log.count("TLS handshake failed") == 2


@pytest.mark.parametrize("way", [UP, DOWN])
@pytest.mark.parametrize("connection", [CONTROL, LINK])
def test_a_changed_handshake_after_the_login_costs_only_the_connection(
    server, relay, rank, connection, way
):
    relay.changes[connection, UP] = relay.changes[2, way] = flip_a_bit
    rank.push([1]).push([2]).do("finish")
    assert not relay.changes
    server.wait_for_state("sealed")
    assert server.dataset()["rows"] == 3
