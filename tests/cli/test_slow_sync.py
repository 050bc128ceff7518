"""What waits for the journal's sync, and what does not."""

import select
from pathlib import Path

import pytest

from harness import BUILD

MORE_THAN_THE_INGEST_THREADS = 9
GATE = Path("gate")


@pytest.fixture
def serve_slowly(serve):
    """Starts an aggregator whose syncs hang until the gate is removed."""

    def start(*flags):
        slow = {"LD_PRELOAD": str(BUILD / "bench/slow_sync.so"), "SYNC_GATE": str(GATE)}
        server = serve(*flags, default_journal=True, **slow)
        GATE.touch()
        return server

    yield start
    GATE.unlink(missing_ok=True)


def has_output(process):
    return bool(select.select([process.stdout], [], [], 0)[0])


def test_a_flush_a_close_and_a_result_wait_for_it_and_pushes_do_not(serve_slowly):
    server = serve_slowly("--fsync", "1h")  # so that no timer ends the waits
    waiting = []
    for number, commands in enumerate(["flush", "finish; close", "close"]):
        rank = server.rank(token=server.token_for(f"job{number}")).do("open; push 0 1")
        print(commands, file=rank.process.stdin, flush=True)
        waiting.append(rank.process)
    server.rank().do("open; push 0 1; finish")
    server.wait_for_state("scoring")
    reader = server.start_client("muster", "export", "val", "-")

    for number in range(MORE_THAN_THE_INGEST_THREADS):
        server.rank(token=server.token_for(f"other{number}")).do("open; push 0 1; open")
    server.run_python(
        """
        import os
        out = muster.open("large", key=None)
        for _ in range(48):  # three times the ring, so most must have been acknowledged
            out.push(x=np.zeros((1, 2**20), np.uint8))
        try:
            out.flush(timeout=0.1)
        except muster.Timeout:
            os._exit(0)
        os._exit(1)
    """,
        token=server.token_for("large"),
    )
    assert not any(map(has_output, [*waiting, reader]))

    GATE.unlink()
    assert [process.stdout.readline() for process in waiting] == ["0 \n"] * 3
    assert '"value":1' in reader.stdout.readline().replace(" ", "")


def test_a_flush_and_a_close_do_not_wait_with_fsync_never(serve_slowly):
    server = serve_slowly("--fsync", "never")
    server.rank().do("open; push 0 1; flush; finish; close")
