"""Programs that start no aggregator and set no variable, by the commands of docs/running.md."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

PAGE = "docs/running.md"
TWO_NODES = "srun --nodes 2 --ntasks-per-node 1"


def whole(ranks, scale=1):
    """What eval.py prints for all its samples."""
    return f"{ranks} 101 {5050 * scale}\n"


def folders(user):
    return list(user.home.glob(".muster-step-*"))


@pytest.fixture(autouse=True)
def program(user):
    shutil.copy(Path(__file__).parent / "eval.py", user.home)
    yield
    assert folders(user) == []


def run_job(user, flags, script, **variables):
    (user.home / "job.sh").write_text(f"#!/bin/bash\n{script}")
    job = user.submit(f"sbatch {flags} job.sh", **variables)
    assert job.wait() == ("COMPLETED", "0:0")
    return job.output


def type_into(user, shell, commands):
    """Types commands at the prompt of `shell`, and returns their output and errors."""
    line = f"{{ {'; '.join(commands)}; }} >typed 2>&1 </dev/null; exit\n"
    user.run('script -qec "$1" /dev/null', shell, input=line)
    return (user.home / "typed").read_text()


def test_tasks_on_two_nodes_need_no_torch(user, documented):
    (user.home / "without").mkdir()
    (user.home / "without/torch.py").write_text("raise SystemExit('torch was imported')")
    path = f"{user.home}/without:{user.variables['PYTHONPATH']}"
    command = documented(PAGE, "--ntasks-per-node 2 python")
    assert user.run(command, LAUNCHER="srun", PYTHONPATH=path) == whole(4)


def test_steps_at_once_and_programs_in_turn_keep_their_own_rows(user):
    script = f"""
        {TWO_NODES} --overlap sh -c 'for n in 1 2; do SCALE=$n python eval.py; done' >loop &
        SCALE=3 {TWO_NODES} --overlap python eval.py
        wait
        cat loop
    """
    output = run_job(user, "--nodes 2", script, LAUNCHER="srun")
    assert output == whole(2, 3) + whole(2, 1) + whole(2, 2)


def test_programs_that_each_task_runs_at_once_keep_their_own_rows(user):
    script = "for n in 1 2; do SCALE=$n python eval.py --shard $SLURM_PROCID & done; wait"
    output = user.run(f'{TWO_NODES} bash -c "$1"', script, LAUNCHER="srun")
    assert sorted(output.splitlines(keepends=True)) == sorted([whole(2, 1), whole(2, 2)])


def test_the_parts_of_a_heterogeneous_step_are_one_job(user):
    script = "srun python eval.py : python eval.py"
    assert run_job(user, "-N1 : -N1", script, LAUNCHER="srun") == whole(2)


@pytest.mark.parametrize(
    ("flags", "host"),
    [("-w node1 -n2", "127.0.0.1"), ("-w node1,node2 -n2", "198.51.100.1")],
)
def test_the_token_is_private_and_the_aggregator_listens_only_for_its_ranks(sh, user, flags, host):
    late = 'until [ "$SLURM_PROCID" = 0 ] || [ -e go-$SLURM_JOB_ID ]; do sleep 0.05; done'
    job = user.submit(
        f'sbatch {flags} --wrap "$1"', f"srun sh -c '{late}; python eval.py'", LAUNCHER="srun"
    )
    (login,) = sh.wait_until(lambda: list(user.home.glob(".muster-step-*/first/login*")), "rank 0")
    address, token, _ = json.loads(login.read_text())
    listening = sh("ip", "netns", "exec", "node1", "ss", "-Hltnp").splitlines()
    assert [line.split()[3] for line in listening if '"muster"' in line] == [address]
    assert address.startswith(f"{host}:")
    other_user = ["setpriv", "--reuid=daemon", "--regid=nogroup", "--clear-groups"]
    assert "Permission denied" in sh(*other_user, "cat", login, status=1)
    assert token not in sh("ps", "-eww", "e") + sh("scontrol", "show", "steps")
    (user.home / f"go-{job.id}").touch()
    assert job.wait() == ("COMPLETED", "0:0")
    assert job.output.endswith(whole(2))  # after any report of the wait


def test_nodes_that_share_no_directory_are_told_the_cure(user):
    program = "import muster; out = muster.open('val', join_timeout=1); out.finish(); out.result()"
    command = f'cd /dev/shm; {TWO_NODES} python -c "$1"'
    output = user.run(command, program, status=1, HOME="/nowhere")
    assert output.count("Incomplete: ") == 2
    assert len(re.findall(r"do not share that directory.*`muster run -- srun", output)) == 2


@pytest.mark.parametrize(("words", "ranks"), [("--rdzv-backend", 4), ("--node-rank", 2)])
def test_torchruns_store_joins_the_nodes(user, documented, words, ranks):
    """The ranks' output is kept apart, since one torchrun complains if the other exits first."""
    logs = user.home / f"logs{words}"
    redirect = {"PET_REDIRECTS": "3", "PET_LOG_DIR": str(logs)}
    run_job(user, "--nodes 2", documented(PAGE, words), LAUNCHER="torchrun", **redirect)
    streams = list(logs.glob("*/attempt_0/*/std*.log"))
    assert (len(streams), "".join(map(Path.read_text, streams))) == (2 * ranks, whole(ranks))


def test_a_process_groups_store_joins_the_nodes(user, documented):
    assert run_job(user, "--nodes 2", documented(PAGE, "RANK=$i"), LAUNCHER="script") == whole(2)


# A C rank, which takes its rank from the environment.
C_RANK = "muster run -- digits /opt/muster/digits.csv | grep -o '^[0-9]* rows'"


def test_what_is_typed_into_a_shell_is_not_one_of_its_steps_tasks(user, documented):
    typed = {
        "python eval.py": whole(1),
        "SCALE=2 sh -c 'python eval.py; :'": whole(1, 2),
        C_RANK: "797 rows\n",
        "LAUNCHER=torchrun torchrun --standalone --nproc-per-node 2 eval.py": whole(2),
        "LAUNCHER=spawn python eval.py": whole(2),
        "LAUNCHER=srun srun --overlap python eval.py": whole(4),
        "sbatch -Q -N1 -n1 -o log --wrap 'python eval.py >new 2>&1; mv new batch'": "",
        "until [ -e batch ]; do sleep 0.05; done; cat batch": whole(1),
    }
    assert type_into(user, documented(PAGE, "--pty bash"), typed) == "".join(typed.values())


@pytest.mark.parametrize(
    "shell", ["salloc -N2 -n2", "srun -n2 --mpi=pmi2 --pty sh -c 'bash -l; :'"]
)
def test_other_ways_to_a_prompt(user, shell):
    restore = f"PATH={shlex.quote(user.variables['PATH'])}"  # which a login shell resets
    typed = [restore, "hostname", "python eval.py", "LAUNCHER=srun srun --overlap python eval.py"]
    assert re.fullmatch(rf"node\d\n{whole(1)}{whole(2)}", type_into(user, shell, typed))


@pytest.mark.parametrize(
    "command",
    ["python eval.py", "bash --norc -ic 'python eval.py; :'", "sh -c 'echo python eval.py | bash'"],
)
def test_tasks_with_a_terminal_are_ranks_all_the_same(user, command):
    output = user.run('script -qec "$1" /dev/null', f"srun -n2 --pty {command}", LAUNCHER="srun")
    assert output.strip("\0^@") == whole(2)
