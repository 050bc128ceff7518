"""A worker that speaks the protocol by hand, and so can say what libworker never would.

Its TLS is `openssl s_client`, since Python's has no pre-shared keys before 3.13."""

import contextlib
import os
import socket
import struct
import subprocess

from harness.waiting import DEADLINE_SECONDS

PROTOCOL_NUMBER = 3
HELLO, HEARTBEAT, WELCOME, ACK = 1, 4, 32, 38

# It has a token's form, and no secret made it.
MADE_UP_TOKEN = "job.rw.0.0.00000000." + "0" * 64


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=DEADLINE_SECONDS)


def receive(connection, size):
    """Returns the next `size` bytes, or fewer if the connection ends first."""
    received = b""
    with contextlib.suppress(ConnectionError):
        while len(received) < size and (more := connection.recv(size - len(received))):
            received += more
    return received


def receive_all(connection):
    """Returns what comes until the peer ends the connection, up to 1 MiB."""
    return receive(connection, 1 << 20)


def receive_record(connection):
    """Returns the next TLS record with its header, or b"" if the connection has ended."""
    header = receive(connection, 5)
    return header + receive(connection, int.from_bytes(header[3:], "big"))


@contextlib.contextmanager
def connect_by_tls(address, token, *flags):
    """Gives a socket whose bytes pass through TLS with the token's key. `flags` are s_client's."""
    identity, _, key = token.rpartition(".")
    command = ["openssl", "s_client", "-connect", address, "-psk_identity", identity, "-psk", key]
    near, far = socket.socketpair()
    with far:
        client = subprocess.Popen([*command, "-quiet", *flags], stdin=far, stdout=far)
    with client, near:
        near.settimeout(DEADLINE_SECONDS)
        try:
            yield near
        finally:
            client.kill()


def exchange(connection, kind, body):
    """Sends a message, and returns the type of the answer, or None if the connection ends."""
    with contextlib.suppress(ConnectionError):
        connection.sendall(struct.pack("<IIQ", kind, 0, len(body)) + body + bytes(-len(body) % 8))
    if not (header := receive(connection, 16)):
        return None
    kind, _, size = struct.unpack("<IIQ", header)
    receive(connection, size + -size % 8)
    return kind


def hello(host=b"node", rank=0, world_size=1):
    """The body of a new rank's login."""
    body = b"MSTR" + struct.pack("<I", PROTOCOL_NUMBER) + b"any release\0"
    body += os.urandom(32) + bytes(16) + struct.pack("<?III", False, rank, world_size, 0)
    body += b"\0" + struct.pack("<?I?QQ", False, 0, False, 0, 0)
    body += bytes(-len(body) % 8)
    return body + host + b"\0" + struct.pack("<I17Q", 7, *[0] * 17)


@contextlib.contextmanager
def log_in(server, **worker):
    """Gives a connection that has logged in as a rank. `worker` is as for `hello`."""
    with connect_by_tls(server.address, server.token) as connection:
        assert exchange(connection, HELLO, hello(**worker)) == WELCOME
        yield connection


def report(connection, notes=b"", gpu_path=b"", stalls=0):
    """Sends a heartbeat with these stats, and waits until the aggregator has stored them."""
    body = b"\0".join([notes, gpu_path, notes, struct.pack("<4Q", 0, stalls, 0, 0)])
    assert exchange(connection, HEARTBEAT, body) == ACK
    assert exchange(connection, HEARTBEAT, body) == ACK  # by now the first has been taken in
