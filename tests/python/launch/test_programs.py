"""Scripts that run several programs at once on each rank, under one launcher's identity."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, MUSTER, SCRIPTED_RANK
from harness.crossed_programs import AFTER, CROSSED

EXACT = ["10:20", "10:20", "1:2", "1:2"]
TWO_RANKS = "-n", 2, "--"


def run_script(launch, script, program=CROSSED, launcher=TWO_RANKS):
    """Runs a shell script as each of two ranks, with no input. $E in it runs the program."""
    command = MUSTER, "run", *launcher, "bash", "-c", f"{script}\nwait"
    variables = {"E": f"{sys.executable} {launch.script(program)}"}
    return launch.run("sh", "-c", 'exec "$@" </dev/null', "sh", *command, **variables)


@pytest.mark.parametrize(
    "script",
    [
        "$E 1 --shard $RANK --out a$RANK & $E 10 --shard $RANK --out b$RANK",
        "VALUE=1 $E & CUDA_VISIBLE_DEVICES=$RANK VALUE=10 $E &",
        "DB_PASS=1 $E 0 & DB_PASS=10 $E 0 &",
        "VALUE=1 $E $(seq 50000) & VALUE=10 $E $(seq 50000) &",
        "for n in 1 10; do (timeout 60 $E $n spawn $RANK; true) & done",
        f"([ $RANK = 0 ] || {AFTER.format('0-10')}; $E 1) & "
        f"([ $RANK = 1 ] || {AFTER.format('1-10')}; $E 10) &",
    ],
    ids=["arguments", "variables", "secrets", "many arguments", "children", "not yet started"],
)
def test_programs_that_a_rank_runs_at_once_keep_their_own_rows(launch, script):
    done = run_script(launch, script)
    assert (sorted(done.stdout.split()), done.stderr) == (EXACT, "")


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's openmpi-bin")
def test_programs_keep_their_own_rows_under_mpirun(launch):
    mpirun = "--", "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 2
    mpirun += "--mca", "oob_tcp_if_include", "lo"
    done = run_script(launch, "$E 1 & $E 10 &", launcher=mpirun)
    assert sorted(done.stdout.split()) == EXACT


def test_programs_that_cannot_be_paired_are_incomplete_and_told_the_cure(launch):
    script = "export JOIN=0.5; VALUE=1 $E a$RANK & VALUE=10 $E b$RANK &"
    done = run_script(launch, script)
    assert (done.stdout, done.stderr.count("Incomplete: ")) == ("", 4)
    assert "give each program its own MUSTER_LAUNCH" in done.stderr


def test_programs_that_have_names_need_nothing_else(launch):
    script = "MUSTER_LAUNCH=a VALUE=1 $E a$RANK & MUSTER_LAUNCH=b VALUE=10 $E b$RANK &"
    assert sorted(run_script(launch, script).stdout.split()) == EXACT


# SHARD serve|eval N: waits to be ended, or pushes N and prints all that the ranks have pushed.
SHARD = """
    import os, signal, sys
    if sys.argv[1] == "serve":
        signal.pause()
    with muster.open("val", join_timeout=20) as out:
        out.push(id=[int(sys.argv[2])])
    os.write(1, b"%r\\n" % out.result().table()["id"].tolist())
"""


@pytest.mark.parametrize(
    "script",
    [
        "$E serve 8000 & $E eval $RANK; kill $!",
        "$E eval $RANK | while read -r line; do echo $line; done",
        f"({AFTER.format('ended$RANK')}) & $E eval $RANK; touch ended$RANK",
    ],
    ids=["the same script", "a pipe", "a subshell"],
)
def test_a_command_line_may_depend_on_the_rank_beside_other_processes(launch, script):
    done = run_script(launch, script, SHARD)
    assert (done.stdout, done.stderr) == ("[0, 1]\n" * 2, "")


# Runs its arguments with the system call kcmp refused, as Docker does by default.
WITHOUT_KCMP = """
    import ctypes, errno, os, struct, sys
    kcmp = {"x86_64": 312, "aarch64": 272}[os.uname().machine]
    load_call, skip_unless_kcmp = (0x20, 0, 0, 0), (0x15, 0, 1, kcmp)
    refuse, allow = (6, 0, 0, 0x50000 + errno.EPERM), (6, 0, 0, 0x7FFF0000)
    rules = struct.pack("HBBI" * 4, *load_call, *skip_unless_kcmp, *refuse, *allow)
    program = struct.pack("HP", 4, ctypes.cast(rules, ctypes.c_void_p).value)
    PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, prctl = 38, 22, ctypes.CDLL(None).prctl
    assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == prctl(PR_SET_SECCOMP, 2, program, 0, 0) == 0
    os.execvp(sys.argv[1], sys.argv[1:])
"""


def test_a_command_line_may_depend_on_the_rank_beside_a_subshell_in_a_container(launch):
    launcher = *TWO_RANKS, sys.executable, launch.script(WITHOUT_KCMP)
    done = run_script(launch, "$E eval $RANK | while read -r l; do echo $l; done", SHARD, launcher)
    assert (done.stdout, done.stderr) == ("[0, 1]\n" * 2, "")


def test_c_programs_keep_their_own_rows_across_a_restart_of_the_aggregator(launch, serve):
    server = serve("--data-dir", "journal")
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    step |= {"SLURM_TASK_PID": str(os.getpid())}
    login = server.variables["MUSTER_ADDRESS"], server.variables["MUSTER_TOKEN"], 0, 0
    programs = {}
    for rank, value in (0, 1), (0, 10), (1, 1), (1, 10):
        variables = server.variables | step | {"SLURM_PROCID": str(rank), "VALUE": str(value)}
        programs[rank, value] = launch.start(SCRIPTED_RANK, *login, **variables)

    def evaluate(rank, value):
        commands = f"connect; open; push {rank} {value}; finish; close\n"
        assert programs[rank, value].communicate(commands, DEADLINE_SECONDS) == ("0 \n", "")

    evaluate(0, 1)
    evaluate(0, 10)
    server.kill()
    server.start()
    evaluate(1, 10)
    evaluate(1, 1)
    rows = map(json.loads, server.command("export", "val", "-").stdout.splitlines())
    assert list(rows) == [{"id": rank, "value": 10} for rank in range(2)]


def test_a_description_has_no_hash_from_which_to_guess_a_password(launch):
    script = launch.script("print(muster._native.describe_program(0, 2).hex())")

    def describe(**variables):
        return launch.run(sys.executable, script, **variables).stdout

    names = "PGPASSWORD", "db_pass", "MYSQL_PWD", "OPENAI_API_KEY", "HF_TOKEN", "CLIENT_SECRET"
    secrets = dict.fromkeys(names, "hunter2") | {"https_proxy": "http://me:hunter2@proxy:3128"}
    assert describe(**secrets) == describe() != describe(MAX_TOKENS="5")


def test_a_launch_that_has_no_use_for_a_description_stores_none(serve):
    server = serve("--data-dir", "journal")
    many = {f"V{i}": "1" for i in range(600)} | {"RANK": "0", "WORLD_SIZE": "2"}
    for name in {}, {"MUSTER_LAUNCH": "named"}:
        server.run_python("muster.open('val', ranks=1).finish()", **many, **name)
    sizes = [path.stat().st_size for path in Path("journal").rglob("*.launch")]
    assert len(sizes) == 2 and max(sizes) < 600 * 4
