"""Release 0.1.0 speaks another protocol, so it and this one refuse each other by name."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import muster
from harness import DEADLINE_SECONDS, run_muster, wire

FIXTURE = Path(__file__).parent / "0.1.0"
FATAL, UNSUPPORTED, DENIED = 34, -14, -7
CURE = "upgrade the aggregator and the workers together, between jobs"


@pytest.mark.parametrize("first_message", ["hello.bin", "question.bin"])
def test_its_clients_are_refused(server, first_message):
    sent = (FIXTURE / first_message).read_bytes()
    with wire.connect(server.address) as connection:
        connection.sendall(sent)
        kind, _, size = struct.unpack("<IIQ", connection.recv(16, socket.MSG_WAITALL))
        body = connection.recv(size, socket.MSG_WAITALL)
    # As 0.1.0 reads a FATAL: a status, a handle that it ignores, and text.
    assert (kind, struct.unpack_from("<i", body)[0]) == (FATAL, UNSUPPORTED)
    assert body[8:].decode() == (
        f"the client is Muster 0.1.0 and the aggregator is Muster {muster.__version__}, "
        f"which speak different protocols; {CURE}\0"
    )
    assert server.api("jobs", server.admin_token)["jobs"] == []


def refuse_as_0_1_0(listener):
    """Answers one login as 0.1.0 answers a greeting, which it takes for a wrong token."""
    connection, _ = listener.accept()
    with connection:
        connection.settimeout(DEADLINE_SECONDS)
        body = struct.pack("<iI", DENIED, 0) + b"the token is wrong\0"
        connection.sendall(struct.pack("<IIQ", FATAL, 0, len(body)) + body + bytes(-len(body) % 8))
        while connection.recv(4096):
            continue


@pytest.mark.parametrize("command", [["rm", "val"], ["ls"]])
def test_its_aggregator_is_named_in_the_refusal(command):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(DEADLINE_SECONDS)
        refusal = pool.submit(refuse_as_0_1_0, listener)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        done = run_muster(*command, MUSTER_ADDRESS=address, MUSTER_TOKEN=wire.MADE_UP_TOKEN)
        refusal.result()
    assert done.returncode == 1
    assert (
        f"client is Muster {muster.__version__} and the aggregator is Muster 0.1.0" in done.stderr
    )
    assert CURE in done.stderr
