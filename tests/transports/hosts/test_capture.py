"""What a capture on loopback holds of a whole job. The network is the suite's own."""

import collections
import contextlib
import select
import socket
import struct
import threading
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, wait_until

ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 3, 0x0800, 0x86DD
SOL_PACKET, PACKET_STATISTICS, PACKET_IGNORE_OUTGOING = 263, 6, 23
ETHERNET_HEADER_BYTES = 14

ROWS = 200
PRIVATE = {
    "dataset": b"unreleased-model",
    "column": b"diagnosis_text",
    "key column": b"patient_number",
    "key": b"patient-00042",
    "text": b"a private finding",
    "number": struct.pack("<d", 0.123456789),
    "metric": b"longest_finding",
    "metric's value": b"a private verdict",
}
JOB = f"""
    import os, pathlib
    def longest_finding(table):
        return {{"a private verdict": max(map(len, table["diagnosis_text"]))}}

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    metrics = ["mean(dose)", longest_finding]
    with muster.open("unreleased-model", metrics, key="patient_number") as out:
        for row in range(rank, {ROWS}, ranks):
            out.push(
                patient_number=[f"patient-{{row:05}}"],
                diagnosis_text=["a private finding"],
                dose=[0.123456789],
            )
    result = out.result()
    assert result["longest_finding"] == {{"a private verdict": 17}}
    assert list(result.table()["diagnosis_text"]) == ["a private finding"] * {ROWS}
    session = muster._session.current()
    assert session.worker.stats()["transport"] == os.environ["MUSTER_TRANSPORT"]
    pathlib.Path(f"token-{{rank}}").write_text(session.login.token)
"""


class Capture:
    """Collects the bytes of each direction of each TCP connection on loopback, in `streams`."""

    def __init__(self):
        self.streams = collections.defaultdict(bytearray)
        self._ended = threading.Event()
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 26)
        self._socket.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)  # or each would come twice
        self._socket.bind(("lo", 0))
        self._thread = threading.Thread(target=self._collect)
        self._thread.start()

    def _collect(self):
        while not self._ended.is_set():
            if select.select([self._socket], [], [], 0.05)[0]:
                frame, (_, protocol, *_) = self._socket.recvfrom(1 << 18)
                if protocol in (ETH_P_IP, ETH_P_IPV6):
                    packet = frame[ETHERNET_HEADER_BYTES:]
                    segment = packet[(packet[0] & 15) * 4 if protocol == ETH_P_IP else 40 :]
                    self.streams[segment[:4]] += segment[(segment[12] >> 4) * 4 :]

    def find(self, named_bytes):
        """The names of those byte strings that some stream holds."""
        streams = list(self.streams.values())
        return {name for name, text in named_bytes.items() if any(text in s for s in streams)}

    def send_and_await(self, text):
        """Sends `text` over plain TCP. Once it has been captured, so has all that came before."""
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname(), DEADLINE_SECONDS) as sender,
        ):
            sender.sendall(text)
            wait_until(lambda: self.find({"text": text}))
        _, dropped = struct.unpack("II", self._socket.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        assert dropped == 0

    def close(self):
        self._ended.set()
        self._thread.join()
        self._socket.close()


@pytest.fixture
def capture():
    with contextlib.closing(Capture()) as started:
        yield started


def expect_nothing_private(capture, token):
    claims, _, mac = token.encode().rpartition(b".")
    private = PRIVATE | {"MAC as text": mac, "MAC": bytes.fromhex(mac.decode())}
    capture.send_and_await(b"the job has ended")
    assert capture.find(private) == set()
    # The claims are public, and show that the job's connections are in the capture.
    assert capture.find({"claims": claims})
    capture.send_and_await(b" ".join(private.values()))
    assert capture.find(private) == set(private)


@pytest.mark.parametrize("transport", ["tcp", "local"])
def test_a_served_job_and_the_commands_show_nothing(capture, serve, launch, transport):
    server = serve(http=False)
    launch.python(JOB, **server.variables, MUSTER_TRANSPORT=transport)
    exported = server.command("export", "unreleased-model", "-").stdout
    assert exported.count("a private finding") == ROWS
    assert "unreleased-model" in server.command("ls").stdout
    expect_nothing_private(capture, server.token)
    rows_bytes = ROWS * len(PRIVATE["text"])
    # The table and the export, and over tcp the pushes too.
    large = [stream for stream in capture.streams.values() if len(stream) > rows_bytes]
    assert len(large) >= (3 if transport == "tcp" else 2)


def test_a_torchrun_job_with_its_embedded_aggregator_shows_nothing(capture, launch):
    launch.torchrun(2, JOB, MUSTER_TRANSPORT="tcp")
    expect_nothing_private(capture, Path("token-0").read_text())
