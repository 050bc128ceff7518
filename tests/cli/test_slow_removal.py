"""While one job's file is being removed, only that removal waits for it."""

import contextlib
import os
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, MUSTER, wait_until

MORE_THAN_THE_INGEST_THREADS = 9


def open_once_read(fifo):
    """Returns the FIFO's writing end once the aggregator has opened the other, and else None."""
    with contextlib.suppress(OSError):
        return os.fdopen(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "w")
    return None


@pytest.mark.parametrize("fsync", ["1s", "always"])
def test_other_jobs_go_on_and_rm_answers_once_the_file_is_gone(serve, fsync):
    os.mkfifo("gate")
    slow = {"LD_PRELOAD": str(BUILD / "bench/slow_removal.so"), "REMOVAL_GATE": "gate"}
    server = serve("--data-dir=data", f"--fsync={fsync}", **slow)
    one_pass = """
        with muster.open("val", {"sum": "sum(x)"}) as out:
            out.push(id=[0, 1], x=[3, 4])
        assert out.result()["sum"] == 7 and out.result().table()["x"].tolist() == [3, 4]
    """
    server.run_python(one_pass)
    (rows,) = Path("data").glob("*.rows")
    removal = server.start_client(MUSTER, "rm", "val")

    with wait_until(lambda: open_once_read("gate")):
        other = server.token_for("other")
        # Connections are dealt to the threads in turn, so one of these shares the removal's.
        for _ in range(MORE_THAN_THE_INGEST_THREADS):
            server.run_python(one_pass, token=other)
        assert server.api("datasets")["datasets"] == []
        assert rows.exists() and removal.poll() is None
    assert removal.wait(DEADLINE_SECONDS) == 0
    assert not rows.exists()
