"""`muster run -- srun` and the job script. The commands of docs/deploying.md run as they stand."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD

PAGE = "docs/deploying.md"

# Each rank pushes its share of the numbers below 1,000, and the first prints their mean.
EVAL_PY = """
import os, socket, muster

rank, size = (int(os.environ[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS"))
gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
address = os.environ["MUSTER_ADDRESS"]
os.write(1, f"on {socket.gethostname()} with GPUs {gpus} for {address}\\n".encode())
with muster.open("val", metrics={"mean": "mean(value)"}) as out:
    out.push(id=list(range(rank, 1000, size)), value=[float(n) for n in range(rank, 1000, size)])
if rank == 0:
    os.write(1, f"mean {out.result()['mean']} of {len(out.result().table())}\\n".encode())
"""
MEAN = "mean 499.5 of 1000\n"
DIGITS = "digits /opt/muster/digits.csv"
ACCURACY = f"797 rows, 3 duplicates removed\naccuracy = {736 / 797:.17g}\n"
FAIL = """
    [ "$SLURM_PROCID" = 1 ] || exec sh -c 'touch started; exec sleep 1000'
    until [ -e started ]; do sleep 0.1; done
    exit 7
"""


@pytest.fixture(autouse=True)
def idle_cluster(sh, user):
    """With every node free, a job gets the first ones."""
    sh.wait_until(lambda: sh("sinfo", "-ho", "%T") == "idle\n", "earlier jobs to end")
    (user.home / "eval.py").write_text(EVAL_PY)


def processes(sh):
    return sh("pgrep", "--list-full", "--euid", "nobody", "--runstates", "D,R,S,T", status=None)


def output_of(job):
    assert job.wait() == ("COMPLETED", "0:0")
    return job.output


def check_eval(output, ranks_on, aggregator_on, gpus):
    """Checks the value, where things ran, and that nothing else was printed."""
    places = re.findall(r"^on node(\d) with GPUs (\S+) for \S*198\.51\.100\.(\d+):", output, re.M)
    assert sorted(places) == [
        (str(n), gpus, str(aggregator_on)) for n in ranks_on for _ in range(4)
    ]
    assert re.sub(r"^(on node|salloc: |srun: job \d+ ).*\n", "", output, flags=re.M) == MEAN


def test_a_batch_script_of_the_users_own(user, documented):
    (user.home / "job.sh").write_text(documented(PAGE, "#SBATCH"))
    check_eval(output_of(user.submit("sbatch job.sh")), [1, 2], 1, "0,1,2,3")


@pytest.mark.parametrize("words", ["salloc --nodes", "-- srun --nodes"])
def test_from_a_login_node_whose_name_is_a_loopback_address(user, documented, words):
    check_eval(user.run(documented(PAGE, words)), [1, 2], 254, "None")


@pytest.mark.parametrize(
    ("words", "ranks_on", "aggregator_on"),
    [
        ("sbatch --nodes 2", [1, 2], 1),
        ("sbatch --nodes 3", [2, 3], 1),
        ("--partition cpu", [1, 2], 6),
    ],
)
def test_the_job_script(sh, user, documented, words, ranks_on, aggregator_on):
    check_eval(output_of(user.submit(documented(PAGE, words))), ranks_on, aggregator_on, "0,1,2,3")
    assert processes(sh) == ""


def test_the_command_of_the_first_release_has_its_32_ranks(submit):
    job = submit("--nodes 5 --ntasks-per-node 8 --gpus-per-node 8", *DIGITS.split())
    output = output_of(job)
    assert output.count("pushed over") == output.count("pushed over tcp") == 32
    assert f"accuracy = {736 / 797:.17g}\n" in output


def test_the_ranks_of_each_part_get_that_parts_resources_and_none_of_the_firsts(submit):
    parts = [
        "--ntasks 1 --cpus-per-task 12 --mem 64G --gpus-per-task 7 --distribution cyclic",
        "--nodes 2 --ntasks-per-node 1 --gpus-per-node 2",
        "--nodes 1 --ntasks 1 --cpus-per-task 3 --mem 5G",
        "--partition cpu --nodes 1",
    ]
    rank = """
        [ "$SLURM_PROCID" != 0 ] || [ "$MASTER_ADDR" = "$(hostname)" ] || exit
        echo "$SLURM_PROCID: $SLURM_CPUS_ON_NODE cores, GPUs ${CUDA_VISIBLE_DEVICES:-none}"
    """
    output = output_of(submit(" : ".join(parts), "sh", "-c", rank))
    assert sorted(re.sub(r"GPUs \d,\d$", "2 GPUs", output, flags=re.M).splitlines()) == [
        "0: 1 cores, 2 GPUs",
        "1: 1 cores, 2 GPUs",
        "2: 3 cores, GPUs none",
        "3: 1 cores, GPUs none",
    ]


def test_the_aggregator_keeps_within_half_of_the_jobs_memory_on_its_node(submit):
    budgets = {
        "--mem 600M": 300,
        "--cpus-per-task 2 --mem-per-cpu 200M": 200,
        "--gpus 2 --mem-per-gpu 100M": 100,
        "--partition cpu --mem 800M : --mem 100M": 400,
    }
    jobs = {submit(flags, "muster", "stats", "--json"): size for flags, size in budgets.items()}
    for job, mebibytes in jobs.items():
        assert json.loads(output_of(job))["totals"]["memory_budget_bytes"] == mebibytes << 20


def test_the_job_script_takes_the_muster_of_an_environment_that_is_not_active(sh, user):
    programs = Path("/opt/environment/bin")
    sh(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    (packages,) = programs.parent.glob("lib/*/site-packages")
    (packages / "tests.pth").write_text("\n".join([str(BUILD / "python"), *sys.path]))
    script = "from muster._cli.command import main\nmain()\n"  # as pip writes it
    (programs / "muster").write_text(f"#!{programs}/python\n{script}")
    shutil.copymode(sys.executable, programs / "muster")
    command = "sbatch --nodes 2 --ntasks-per-node 4 deploy/slurm/muster.sbatch --all-nodes"

    job = user.submit(f"{command} {programs}/python eval.py", SBATCH_EXPORT="NONE")
    check_eval(output_of(job), [1, 2], 1, "None")
    job = user.submit(f"{command} python eval.py", PATH="/usr/bin")
    assert job.wait() == ("FAILED", "2:0")
    assert "activate its environment" in job.output


@pytest.mark.parametrize(
    "command",
    [
        "salloc -N 2 -n 4 muster run -- make -s",
        f"muster run -- srun -N 2 -n 4 --export NONE /opt/muster/bin/{DIGITS}",
        f"SLURM_EXPORT_ENV=PATH salloc -N 2 -n 4 muster run -- sh -c 'srun {DIGITS}'",
        f"salloc -N 2 -n 4 muster run -- mpiexec.mpich -iface eth0 {DIGITS}",
    ],
)
def test_make_mpirun_and_export_need_no_flag(user, command):
    (user.home / "Makefile").write_text(f"evaluate:\n\tsrun {DIGITS}\n")
    output = user.run(command)
    assert output.count("pushed over tcp") == 4
    assert ACCURACY in output


def test_open_mpi_needs_no_flag_where_remote_shells_get_no_variables(user):
    shell = user.home / "remote_shell"  # as ssh, with Slurm to get there
    shell.write_text('#!/bin/sh\nh=$1; shift; exec srun -Qw "$h" env -i PATH="$PATH" sh -c "$*"\n')
    shell.chmod(0o755)
    flags = f"--mca plm_rsh_agent {shell} --mca plm_rsh_no_tree_spawn 1 --leave-session-attached"
    mpirun = (
        f"muster run -- mpirun.openmpi {flags} --mca oob_tcp_if_include eth0 -H node1:2,node2:2"
    )
    assert ACCURACY in user.run(f"{mpirun} {DIGITS}")
    output = user.run(f"{mpirun} -x HOME {DIGITS}", status=1)
    assert "Give mpirun -x MUSTER_ADDRESS -x MUSTER_TOKEN" in output


def test_a_batch_job_that_exports_nothing(user):
    line = f"/opt/muster/bin/muster run -- srun /opt/muster/bin/{DIGITS}"
    job = user.submit('sbatch -N 2 -n 4 --wrap "$1"', line, SBATCH_EXPORT="NONE")
    assert ACCURACY in output_of(job)


def test_ranks_pass_over_an_address_of_the_login_node_that_never_answers(sh, user):
    sh("ip", "addr", "add", "203.0.113.1/24", "dev", "docker0")
    for node in "node1", "node2":  # to a neighbour that is not there
        lost = "route add 203.0.113.1 dev eth0\n"
        lost += "neigh add 203.0.113.1 lladdr 02:00:00:00:00:01 dev eth0"
        sh("ip", "-netns", node, "-batch", "-", input=lost)
    try:
        output = user.run("muster run -- srun --nodes 2 --ntasks-per-node 4 python eval.py")
    finally:
        sh("ip", "addr", "del", "203.0.113.1/24", "dev", "docker0")
    assert re.search(r"203\.0\.113\.1:\d+,198\.51\.100\.254:", output)
    check_eval(output, [1, 2], 254, "None")


@pytest.mark.parametrize(
    "command",
    [
        "sbatch --nodes 1 deploy/slurm/muster.sbatch sh listeners.sh",
        "sbatch --nodes 1 --wrap 'muster run -- srun sh listeners.sh'",
        "sbatch --nodes 2 --wrap 'muster run -n 1 -- sh listeners.sh'",
        "muster run -- sh listeners.sh srun",
    ],
)
def test_it_listens_on_loopback_alone_if_the_ranks_share_its_host(user, command):
    (user.home / "listeners.sh").write_text(': srun\nss -Hltn "sport = ${MUSTER_ADDRESS##*:}"\n')
    is_batch = command.startswith("sbatch")
    (listener,) = (output_of(user.submit(command)) if is_batch else user.run(command)).splitlines()
    assert listener.split()[3].startswith("127.0.0.1:")


def test_doctor_stays_on_loopback_in_an_allocation(user):
    output = user.run("salloc --nodes 2 muster doctor", status=None)
    assert "127.0.0.1:" in output
    assert "198.51.100.254:" not in output


def test_a_rank_names_the_cure_if_its_launcher_was_hidden(user, documented):
    (user.home / "Makefile").write_text(f"evaluate:\n\t@srun --nodes 2 --ntasks 4 {DIGITS}\n")
    output = user.run("muster run -- make evaluate", status=2, MUSTER_CONNECT_TIMEOUT="100ms")
    assert "give it --listen 0.0.0.0:0" in output
    assert ACCURACY in user.run(documented(PAGE, "make evaluate"))


def test_a_rank_names_the_cure_if_a_script_holds_its_variables_back(user):
    command = 'salloc --nodes 2 --ntasks 4 muster run -- sh -c "$1"'
    line = f"srun --export=%s /opt/muster/bin/{DIGITS}"
    output = user.run(command, line % "NONE", status=1)
    assert "add MUSTER_ADDRESS,MUSTER_TOKEN to its list" in output
    assert ACCURACY in user.run(command, line % "MUSTER_ADDRESS,MUSTER_TOKEN")


def test_a_rank_that_fails_ends_the_job_with_its_status(sh, submit):
    job = submit("--nodes 2", "--all-nodes", "sh", "-c", FAIL)
    assert job.wait() == ("FAILED", "7:0")
    assert processes(sh) == ""


def test_the_token_is_in_no_command_line_and_scancel_leaves_nothing(sh, submit):
    rank = 'trap "echo warned" USR1; echo "token $MUSTER_TOKEN"; while :; do sleep 1000; done'
    flags = ["--all-nodes", "--label", "--export=PATH"]
    job = submit("--nodes 2", *flags, "sh", "-c", rank, MUSTER_FLAGS="--address-file address")
    sh.wait_until(lambda: job.output.count(": token ") == 2, "the ranks")
    (token,) = set(re.findall(r"token (\S+)", job.output))
    assert f"MUSTER_TOKEN={token}\n" in Path("/run/jobs/address").read_text()
    everything = sh("ps", "-eww", "-o", "args") + sh("scontrol", "show", "steps")
    everything += "".join(log.read_text() for log in sh.daemons)
    assert "muster run" in everything
    assert token not in everything

    sh("scancel", "--signal=USR1", job.id)  # as before a checkpoint
    sh.wait_until(lambda: job.output.count(": warned") == 2, "the signal")
    sh("scancel", job.id)
    assert job.wait()[0] == "CANCELLED"
    sh.wait_until(lambda: processes(sh) == "", "its processes to end")
    assert not Path("/run/jobs/address").exists()


def test_an_allocation_that_does_not_suit_the_flags_is_refused_with_the_cure(submit):
    jobs = {
        "put --all-nodes before": submit("--nodes 2 --ntasks 5", "true"),
        "drop --all-nodes": submit("--nodes 1 : --nodes 1", "--all-nodes", "true"),
    }
    for cure, job in jobs.items():
        assert job.wait() == ("FAILED", "2:0")
        assert cure in job.output
