"""A job that outlives its token."""

import fcntl
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import run_muster, wait_until
from harness.aggregator import ScriptedRank
from harness.paths import SCRIPTED_RANK

LIFETIMES = 2, 8, 32, 128  # in seconds; a loaded machine may need more than the first to connect


def replace_token(*flags, text=None):
    """Puts a new token in the file "token", and returns it."""
    token = text or run_muster("token", "default", *flags).stdout.strip()
    Path("draft").write_text(token + "\n")
    Path("draft").rename("token")
    return token


@pytest.fixture
def start_rank():
    """Starts a rank whose MUSTER_TOKEN_FILE is "token". What it prints goes to "printed"."""
    processes = []

    def start(server, rank=0, world_size=1, token="", **variables):
        with Path("printed").open("a") as printed:
            process = subprocess.Popen(
                [SCRIPTED_RANK, server.address, token, str(rank), str(world_size)],
                env=os.environ | {"MUSTER_TOKEN_FILE": "token"} | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
                text=True,
            )
        processes.append(process)
        return ScriptedRank(process)

    yield start
    for process in processes:
        with process:
            process.kill()


def connect_before_expiry(server, start_rank, is_replaced=False, **variables):
    """Returns a token that expires within seconds, and a rank that has opened a dataset with it."""
    for seconds in LIFETIMES:
        Path("printed").write_text("")
        token = replace_token(f"--expires={seconds}s")
        if is_replaced:
            replace_token("--expires=1d")
        rank = start_rank(server, token=token if is_replaced else "", **variables)
        if rank.answer("connect; open") == "0":
            return token, rank
        rank.process.kill()
    raise AssertionError("every token expired before its rank had connected")


def wait_for_expiry(server, token):
    wait_until(lambda: server.request("/api/v1/jobs", token).status == 401)


def printed():
    return Path("printed").read_text()


@pytest.mark.parametrize("transport", ["local", "tcp"])
def test_at_the_expiry_pushes_fail_and_none_that_succeeded_is_lost(server, start_rank, transport):
    token, rank = connect_before_expiry(server, start_rank, MUSTER_TRANSPORT=transport)
    pushed = 0
    while (answer := rank.answer(f"push {pushed} 0")) == "0":
        pushed += 1
    assert "the token expired at" in answer
    rank.do("finish")
    wait_for_expiry(server, token)
    assert "the token expired at" in rank.answer("open")
    server.wait_for_state("sealed")
    assert server.dataset()["rows"] == pushed
    (line,) = printed().splitlines()
    assert time.strftime("%F %T UTC", time.gmtime(int(token.split(".")[3]))) in line
    assert "MUSTER_TOKEN_FILE" in line
    assert token[-20:] not in line


def test_a_lease_after_the_expiry_the_rank_is_disconnected(serve, start_rank):
    server = serve("--lease=3s")
    _, rank = connect_before_expiry(server, start_rank)
    server.wait_for_log("disconnected a client: the token expired at")
    assert "the token expired at" in rank.answer("flush")


@pytest.mark.parametrize("transport", ["local", "tcp"])
def test_a_job_goes_on_with_a_new_token_in_the_file(server, start_rank, transport):
    token, rank = connect_before_expiry(server, start_rank, True, MUSTER_TRANSPORT=transport)
    ids = itertools.count()
    while server.request("/api/v1/jobs", token).status == 200:
        rank.do(f"push {next(ids)} 0")
    rank.do(f"push {next(ids)} 0; finish")
    server.wait_for_state("sealed")
    assert server.dataset()["rows"] == next(ids)
    rank.do("open; finish; close")
    assert printed() == ""


def test_a_token_that_is_replaced_after_its_expiry_still_helps(server, start_rank):
    _, rank = connect_before_expiry(server, start_rank)
    wait_until(lambda: rank.answer("push 0 0") != "0")
    replace_token()
    wait_until(lambda: rank.answer("push 1 0") == "0")
    rank.do("finish; open; finish; close")


def test_slurms_time_limit_tells_rank_0_at_once_unless_a_file_can_renew_the_token(
    server, start_rank
):
    token = replace_token("--expires=1h")
    now = int(time.time())
    no_file = {"token": token, "MUSTER_TOKEN_FILE": ""}
    # A job with no limit ends a year from its start, which may have been weeks ago.
    for limit, given in (1800, no_file), (340 * 86400, no_file), (7200, {}):
        rank = start_rank(server, SLURM_JOB_END_TIME=str(now + limit), **given)
        rank.do("connect; open; finish; close")
    assert printed() == ""

    variables = {"SLURM_JOB_END_TIME": str(now + 7200), "MUSTER_LAUNCH": "two"} | no_file
    for number in range(2):
        start_rank(server, number, 2, **variables).do("connect; close; connect; close")
    (line,) = printed().splitlines()
    assert "before its Slurm time limit" in line


def test_after_a_rotation_a_job_leaves_the_old_secret_and_a_wrong_token_does_no_harm(
    serve, start_rank
):
    server = serve("--lease=4s")
    replace_token()
    rank = start_rank(server).do("connect; open; push 0 0")
    assert run_muster("token", "--rotate").returncode == 0
    server.wait_for_log("still uses a token of an old secret")
    logins = server.log.count("logged in")
    replace_token()
    wait_until(lambda: server.log.count("logged in") > logins)
    rank.do("push 1 0; flush")

    replace_token(text="default.rw.0.0.00000000." + "0" * 64)
    server.wait_for_log("connection_refused")
    assert run_muster("token", "--retire").returncode == 0
    server.wait_until_serving().api("jobs")  # which has the aggregator read its secrets
    rank.do("push 2 0; finish; close")
    server.wait_for_state("sealed")
    assert "disconnected a client" not in server.log
    assert (server.dataset()["rows"], printed()) == (3, "")


def test_a_token_file_that_hangs_does_not_cost_a_job_its_lease(serve, start_rank):
    server = serve("--lease=4s")
    replace_token()
    rank = start_rank(server).do("connect; open; push 0 0; flush")
    with Path("token").open() as held:  # another process's open() blocks while this has a lease
        fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        wait_until(lambda: fcntl.fcntl(held, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        rank.do("push 1 0; finish; close")
        assert fcntl.fcntl(held, fcntl.F_GETLEASE) == fcntl.F_RDLCK  # the open() still waits
    server.wait_for_state("sealed")
    assert server.dataset()["rows"] == 2


def test_a_process_whose_token_was_retired_resumes_once_its_file_has_another(server, start_rank):
    replace_token()
    rank = start_rank(server).do("connect; open; push 0 0; flush")
    for edit in "--rotate", "--retire":
        assert run_muster("token", edit).returncode == 0
    server.wait_for_log("secret has been retired")
    assert "secret has been retired" in rank.answer("push 1 0; finish")
    assert "retired" in rank.answer("resume")
    replace_token()
    rank.do("resume; push 2 0; finish")
    server.wait_until_serving().wait_for_state("sealed")
    assert server.dataset()["rows"] == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_that_has_the_address_file_survives_a_retirement(serve, start_rank, restarts):
    server = serve("--data-dir=data")
    (address_file,) = Path().glob("aggregator-*/address")
    rank = start_rank(server, MUSTER_TOKEN_FILE=str(address_file)).do("connect; open; push 0 0")
    if restarts:
        server.kill()
    for edit in "--rotate", "--retire":
        assert run_muster("token", edit).returncode == 0
    if restarts:
        server.start()
    else:
        server.wait_for_log("secret has been retired")
    rank.do("push 1 0; finish; close")
    server.wait_until_serving().wait_for_state("sealed")
    assert (server.dataset()["rows"], printed()) == (2, "")


READER = """
import os, muster
from muster._native import DatasetHandle, WorkerHandle
os.environ["MUSTER_TOKEN"] = input()
held = DatasetHandle.attach(WorkerHandle(0, reader=True), "val", 0, 1)
print(flush=True)
input()
try:
    held.wait(60_000)
except muster.Denied as error:
    print(error)
"""


def test_a_reader_that_holds_a_dataset_reads_nothing_after_the_expiry(server):
    server.rank().do("open; push 0 0; finish; close")
    for seconds in LIFETIMES:
        reader = server.start_client(sys.executable, "-c", READER)
        token = replace_token(f"--expires={seconds}s")
        print(token, file=reader.stdin, flush=True)
        if reader.stdout.readline():
            break
    wait_for_expiry(server, token)
    assert "the token expired at" in reader.communicate("\n")[0]
