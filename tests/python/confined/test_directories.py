"""Homes, temporary directories and shared memory that are missing, read-only, full or noexec."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness import MUSTER, SCRIPTED_RANK, wait_until

XDG = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
READ_ONLY_ROOT = 'read_only /tmp /var/tmp "$PWD"'
NO_SHARED_MEMORY = "mount -t tmpfs -o ro none /dev/shm"
HOSTS = {
    "no home, and nothing writable": [READ_ONLY_ROOT, NO_SHARED_MEMORY],
    "full": ['full "$TMPDIR"; full /dev/shm; export HOME=$TMPDIR'],
    "missing": [f"export {name}=/missing" for name in ("HOME", "TMPDIR", *XDG)],
    "noexec, and small": [
        'mount -t tmpfs -o noexec,mode=777 none "$TMPDIR"; export HOME=$TMPDIR',
        "mount -t tmpfs -o noexec,size=64k,mode=777 none /dev/shm",
    ],
}
POOL = """
    import multiprocessing
    def run(rank):
        with muster.open("val", save="out/rows.jsonl", rank=rank, world_size=2) as out:
            out.push(id=[rank])
    with muster.serve():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(run, range(2))
"""


def expect_rows(done, ranks):
    assert (done.stdout, done.stderr) == (f"2 {ranks}\n" * ranks, "")
    assert Path("out/rows.safetensors").stat().st_size > ranks << 22


@pytest.mark.parametrize("host", HOSTS)
def test_a_job_runs_alone(launch, confined, job, host):
    expect_rows(launch.run(*confined(*HOSTS[host]), sys.executable, job), 1)


@pytest.mark.parametrize("transport", ["local", "tcp", "ucx"])
def test_muster_run_needs_no_directory_or_shared_memory(launch, confined, job, transport):
    command = MUSTER, "run", "-n", 2, "--transports", transport, "--", sys.executable, job
    host = confined(READ_ONLY_ROOT, NO_SHARED_MEMORY)
    expect_rows(launch.run(*host, *command, MUSTER_TRANSPORT=transport), 2)


def test_torchrun_needs_only_its_own_temporary_directory(launch, confined, job):
    host = confined(*HOSTS["noexec, and small"], READ_ONLY_ROOT, "unset HOME")
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    store = "--master-addr=127.0.0.1", f"--master-port={launch.free_port()}"
    expect_rows(launch.run(*host, *torchrun, *store, job), 2)


def test_a_pool_is_served_under_a_read_only_root(launch, confined):
    host = confined(READ_ONLY_ROOT, "mount -t tmpfs -o size=64m,mode=777 none /dev/shm")
    assert launch.run(*host, sys.executable, launch.script(POOL)).stderr == ""
    rows = map(json.loads, Path("out/rows.jsonl").read_text().splitlines())
    assert [row["id"] for row in rows] == [0, 1]


def test_a_serve_block_with_nowhere_to_write_names_tmpdir(launch, confined):
    host = confined(READ_ONLY_ROOT, NO_SHARED_MEMORY)
    errors = launch.run(*host, sys.executable, launch.script(POOL), status=1).stderr
    assert "set TMPDIR to one that you can write to" in errors.splitlines()[-1]


def test_a_c_worker_and_the_commands_need_no_directory(launch, confined, server):
    host = confined(READ_ONLY_ROOT, NO_SHARED_MEMORY)
    rank = launch.start(*host, SCRIPTED_RANK, server.address, server.token, 0, 1)
    assert rank.communicate("connect; open; push 7 9; finish; close\n") == ("0 \n", "")
    for command, shown in [
        ("eval val sum(value)", "9"),
        ("export val - --format csv", "7,9"),
        ("export val out/rows.parquet", ""),
        ("ls", "val"),
        ("stats", "default"),
        ("top", "default"),
        ("doctor", "logged in"),
        ("rm val", ""),
    ]:
        assert shown in launch.run(*host, MUSTER, *command.split(), **server.variables).stdout
    assert Path("out/rows.parquet").read_bytes().startswith(b"PAR1")


@pytest.mark.parametrize("command", ["serve --listen=127.0.0.1:0", "token job"])
@pytest.mark.parametrize(
    ("step", "status", "variable"),
    [
        ("", 2, "HOME"),
        ("export HOME=/missing", 1, "HOME"),
        ('export HOME=$TMPDIR; read_only "$HOME"', 1, "HOME"),
        ('export HOME=$TMPDIR; full "$HOME"', 1, "HOME"),
        ("export HOME=$TMPDIR XDG_CONFIG_HOME=/missing", 1, "XDG_CONFIG_HOME"),
    ],
)
def test_a_secret_with_no_place_names_the_cure(launch, confined, command, step, status, variable):
    host = confined(step, "[ ! -e /var/lib/muster ] || mount -t tmpfs none /var/lib")
    errors = launch.run(*host, MUSTER, *command.split(), status=status).stderr
    cure = f"; set {variable} to a directory that you can write to, or give --secret-file\n"
    assert errors.endswith(cure)
    assert errors.count("\n") == 1


def test_a_journal_with_no_place_names_the_cure(launch, confined):
    command = MUSTER, "serve", "--listen=127.0.0.1:0", "--secret-file=out/secret"
    assert launch.run(*confined(), *command, status=2).stderr == (
        "muster: you have no home to keep a journal in; give --data-dir a directory for it, or "
        "--no-journal\n"
    )


def test_without_the_variable_the_home_is_that_of_the_user_database(launch, confined, uid):
    home = Path("out").absolute()
    Path("passwd").write_text(f"user:x:{uid}:{uid}::{home}:/bin/sh\n")
    host = confined("mount --bind passwd /etc/passwd")
    server = launch.start(*host, MUSTER, "serve", "--listen=127.0.0.1:0", "--address-file=address")
    wait_until(lambda: os.path.exists("address") or server.poll() is not None)
    token = launch.start(*host, MUSTER, "token", "default").communicate()[0]
    assert f"MUSTER_TOKEN={token}" in Path("address").read_text()
    server.terminate()
    assert f"its journal is in {home}/.local/state/muster/journals/" in server.communicate()[1]
    assert (home / ".config/muster/secret").exists()


def test_doctor_makes_its_round_trip_with_no_directory(launch, confined):
    report = launch.run(*confined(READ_ONLY_ROOT, NO_SHARED_MEMORY), MUSTER, "doctor").stdout
    assert "read it back intact" in report
