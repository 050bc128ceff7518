"""While one job's file is being removed, only that removal waits for it."""

import contextlib
import functools
import os
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, MUSTER, wait_until

MORE_THAN_THE_INGEST_THREADS = 9
ONE_PASS = """
    with muster.open("val", {"sum": "sum(x)"}) as out:
        out.push(id=[0, 1], x=[3, 4])
    assert out.result()["sum"] == 7 and out.result().table()["x"].tolist() == [3, 4]
"""


def open_once_read(fifo):
    """Returns the FIFO's writing end once the aggregator has opened the other, and else None."""
    with contextlib.suppress(OSError):
        return os.fdopen(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "w")
    return None


@pytest.fixture
def serve_slowly(serve):
    """Starts an aggregator whose removals of rows wait at the FIFO named "gate"."""
    os.mkfifo("gate")
    slow = {"LD_PRELOAD": str(BUILD / "bench/slow_removal.so"), "REMOVAL_GATE": "gate"}
    return functools.partial(serve, "--data-dir=data", **slow)


@pytest.mark.parametrize("fsync", ["1s", "always"])
def test_other_jobs_go_on_and_rm_answers_once_the_file_is_gone(serve_slowly, fsync):
    server = serve_slowly(f"--fsync={fsync}")
    server.run_python(ONE_PASS)
    (rows,) = Path("data").glob("*.rows")
    removal = server.start_client(MUSTER, "rm", "val")

    with wait_until(lambda: open_once_read("gate")):
        other = server.token_for("other")
        # Connections are dealt to the threads in turn, so one of these shares the removal's.
        for _ in range(MORE_THAN_THE_INGEST_THREADS):
            server.run_python(ONE_PASS, token=other)
        assert server.api("datasets")["datasets"] == []
        assert rows.exists() and removal.poll() is None
    assert removal.wait(DEADLINE_SECONDS) == 0
    assert not rows.exists()


def test_a_dataset_stays_removed_if_a_kill_comes_before_its_files_go(serve_slowly):
    server = serve_slowly()
    other = server.token_for("other")
    server.run_python(ONE_PASS, token=other)
    server.run_python(ONE_PASS)
    removals = [server.start_client(MUSTER, "rm", "val", token=other)]

    with wait_until(lambda: open_once_read("gate")):
        removals.append(server.start_client(MUSTER, "rm", "val"))
        wait_until(lambda: server.api("datasets")["datasets"] == [])
        server.run_python(ONE_PASS.replace("[3, 4]", "[2, 5]"))
        assert len(list(Path("data").glob("*.dataset"))) == 2
        server.kill()
    for removal in removals:  # or each would ask the next aggregator again
        removal.kill()
        removal.wait(DEADLINE_SECONDS)
    os.remove("gate")
    server.start()
    assert [each["generation"] for each in server.api("datasets")["datasets"]] == [1]
    assert [len(list(Path("data").glob(f"*.{kind}"))) for kind in ("dataset", "label", "rows")] == [
        1
    ] * 3
    assert wait_until(lambda: server.api("rows", name="val")["rows"]) == [[0, 2], [1, 5]]


def test_a_stop_leaves_a_slow_removal_to_the_next_start(serve_slowly):
    server = serve_slowly()
    server.run_python(ONE_PASS)
    server.start_client(MUSTER, "rm", "val")
    with wait_until(lambda: open_once_read("gate")):
        server.stop()
    os.remove("gate")
    server.start()
    assert server.api("datasets")["datasets"] == []
    wait_until(lambda: not list(Path("data").glob("*.rows")))
