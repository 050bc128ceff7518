"""A low `ulimit -n`, on the aggregator and on the ranks."""

import contextlib
import os
import socket
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from harness import MUSTER, SCRIPTED_RANK

CURE = "Too many open files; raise `ulimit -Hn`, which is 64"
WORKERS_CURE = "raise `ulimit -Hn` where it is started"
TAKE_DESCRIPTORS = """
    import contextlib, os
    def take_descriptors(leaving=0):
        taken = []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.dup(0))
        for _ in range(leaving):
            os.close(taken.pop())
        return taken
"""


def start_ranks(launch, server, count, **variables):
    """Starts ranks that all connect at once. Returns those that did, and the others' errors."""
    command = SCRIPTED_RANK, server.address, server.token
    ranks = [
        launch.start(*command, 0, 1, f"launch-{rank}", MUSTER_RING_SIZE="64K", **variables)
        for rank in range(count)
    ]
    for rank in ranks:
        print("connect", file=rank.stdin, flush=True)
    answers = {rank: rank.stdout.readline() for rank in ranks}
    connected = [rank for rank in ranks if answers[rank] == "0 \n"]
    return connected, [answers[rank] for rank in ranks if rank not in connected]


def test_the_aggregator_raises_its_soft_limit_and_no_other(launch, confined):
    source = """
        import resource
        with muster.open("val", "mean(x)") as out:
            out.push(x=[2.0])
        print(out.result()["mean"], *resource.getrlimit(resource.RLIMIT_NOFILE))
    """
    host, script = confined(limits=["--nofile=32:512"]), launch.script(source)
    for wrapper in [], [MUSTER, "run", "--"]:
        assert launch.run(*host, *wrapper, sys.executable, script).stdout == "2.0 32 512\n"


def test_an_aggregator_under_too_low_a_hard_limit_says_so(launch, confined, job):
    host = confined(limits=["--nofile=63"])
    cure = "an aggregator needs 64 open files, and the hard limit is 63; raise `ulimit -Hn`\n"
    assert launch.run(*host, MUSTER, "run", "--", "true", status=1).stderr == f"muster: {cure}"
    assert launch.run(*host, MUSTER, "doctor", status=1).stderr == f"muster: {cure}"
    errors = launch.run(*host, sys.executable, job, status=1).stderr
    assert errors.endswith(f"muster.Error: cannot start an aggregator: {cure}")


def serve_with_96_files(serve, transports):
    flags = "--data-dir=journal", f"--transports={transports}"
    return serve(*flags, wrapper=["prlimit", "--nofile=96"])


@pytest.mark.parametrize("transport", ["local", "tcp"])
def test_workers_past_the_aggregators_limit_are_refused_at_once(launch, serve, transport):
    server = serve_with_96_files(serve, transport)
    connected, errors = start_ranks(launch, server, 60, MUSTER_TRANSPORT=transport)
    assert len(connected) >= 20
    assert errors
    for error in errors:
        assert f"its limit on open files, with {len(connected)} workers; {WORKERS_CURE}" in error

    assert connected[0].communicate("open; push 1 5; finish; close\n")[0] == "0 \n"
    assert "5" in server.command("eval", "val", "sum(value)").stdout
    assert len(start_ranks(launch, server, 2, MUSTER_TRANSPORT=transport)[0]) == 1


def test_a_transport_that_takes_more_files_is_refused_sooner(launch, serve):
    server = serve_with_96_files(serve, "ucx")
    connected, errors = [], []
    while not errors:
        joined, errors = start_ranks(launch, server, 1, MUSTER_TRANSPORT="ucx")
        connected += joined
    assert WORKERS_CURE in errors[0]
    assert len(connected) >= 5
    assert connected[-1].communicate("open; push 1 5; finish; close\n")[0] == "0 \n"
    assert "5" in server.command("eval", "val", "sum(value)").stdout
    assert "Too many open files" not in server.log


def test_a_full_aggregator_logs_that_once_and_recovers(serve):
    server = serve(wrapper=["prlimit", "--nofile=64"])
    host, port = server.http_address.split(":")
    with contextlib.ExitStack() as clients:
        for _ in range(60):
            clients.enter_context(socket.create_connection((host, int(port))))
        server.wait_for_log(CURE)
    server.rank().do("open; push 1 5; finish; close")
    assert server.log.count("Too many open files") == 1


@pytest.mark.parametrize("limit", [4, 5, 6])
def test_a_c_worker_with_too_few_says_so_at_once(launch, server, limit):
    command = "prlimit", f"--nofile={limit}:", SCRIPTED_RANK, server.address, server.token, 0, 1
    answer = launch.start(*command, MUSTER_CONNECT_TIMEOUT="3600").communicate("connect\n", 60)[0]
    assert f"Too many open files; raise `ulimit -n`, which is {limit}" in answer
    assert "muster serve" not in answer


def test_open_either_names_the_limit_or_leaves_room_for_the_whole_pass(launch, confined):
    source = """
    for free in range(32):
        taken = take_descriptors(leaving=free)
        try:
            out = muster.open("val", {"rows": lambda table: len(table)}, save="out/rows.csv")
            break
        except muster.Error as error:
            assert "raise `ulimit -Hn`, which is 64" in str(error), error
            for descriptor in taken:
                os.close(descriptor)
    with out:
        out.push(id=[5])
    print(free > 0, out.result()["rows"])
    """
    script = launch.script(TAKE_DESCRIPTORS + source)
    done = launch.run(*confined(limits=["--nofile=64"]), sys.executable, script)
    assert (done.stdout, done.stderr) == ("True 1\n", "")
    assert Path("out/rows.csv").read_text().split() == ['"id"', "5"]


@pytest.mark.parametrize(
    ("end", "status", "saved"), [("pass", 0, "rows.parquet"), ("1 / 0", 1, "rows.partial.parquet")]
)
def test_a_rank_that_runs_out_during_a_pass_loses_nothing(launch, confined, end, status, saved):
    source = f"""
    with muster.open("val", {{"rows": lambda table: len(table)}}, save="out/rows.parquet") as out:
        out.push(id=[5])
        take_descriptors()
        {end}
    print(out.result()["rows"])
    """
    script = launch.script(TAKE_DESCRIPTORS + source)
    done = launch.run(*confined(limits=["--nofile=64"]), sys.executable, script, status=status)
    assert done.stdout == ("" if status else "1\n")
    assert "Too many open files" not in done.stderr
    assert os.listdir("out") == [saved]
    assert pyarrow.parquet.read_table(Path("out", saved))["id"].to_pylist() == [5]
