"""A worker that speaks the protocol by hand, and so can say what libworker never would."""

import os
import socket
import struct

from harness.waiting import DEADLINE_SECONDS

HELLO, HEARTBEAT, WELCOME, ACK = 1, 4, 32, 38


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=DEADLINE_SECONDS)


def exchange(connection, kind, body):
    """Sends a message, and returns the type of the answer."""
    connection.sendall(struct.pack("<IIQ", kind, 0, len(body)) + body + bytes(-len(body) % 8))
    kind, _, size = struct.unpack("<IIQ", connection.recv(16, socket.MSG_WAITALL))
    while size > 0:
        size -= len(connection.recv(size + -size % 8))
    return kind


def log_in(server, host=b"node", rank=0, world_size=1):
    """Returns a connection that has logged in as a rank."""
    connection = connect(server.address)
    hello = b"MSTR" + struct.pack("<I", 2) + b"any release\0" + server.token.encode() + b"\0"
    hello += os.urandom(32) + bytes(16) + struct.pack("<?III", False, rank, world_size, 0)
    hello += b"\0" + struct.pack("<?I?Q", False, 0, False, 0)
    hello += host + b"\0" + struct.pack("<I17Q", 7, *[0] * 17)
    assert exchange(connection, HELLO, hello) == WELCOME
    return connection


def report(connection, notes=b"", gpu_path=b"", stalls=0):
    """Sends a heartbeat with these stats, and waits until the aggregator has stored them."""
    body = b"\0".join([notes, gpu_path, notes, struct.pack("<4Q", 0, stalls, 0, 0)])
    assert exchange(connection, HEARTBEAT, body) == ACK
    assert exchange(connection, HEARTBEAT, body) == ACK  # by now the first has been taken in
