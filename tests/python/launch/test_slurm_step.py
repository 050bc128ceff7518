"""How a Slurm step's tasks meet with no store, in orders of arrival that the tests choose.

The variables are set by hand. tests/install/system/slurm has the real Slurm.
"""

import os
import sys
import time
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, wait_until
from harness.crossed_programs import AFTER, CROSSED
from muster._session import procfs, step_folder

# Pushes its argument and, unless told otherwise, prints every rank's.
PUSH = """
    import os, sys
    rank, (value, *options) = int(os.environ["SLURM_PROCID"]), sys.argv[1:]
    ranks = 1 if "alone" in options else 2 if "pair" in options else None
    with muster.open("val", ranks=ranks) as out:
        out.push(id=[rank], value=[int(value)])
        if "crash" in options:
            os.kill(os.getpid(), 9)
    if "leave" not in options:
        print(out.result().table()["value"].tolist())
"""


class Step:
    def __init__(self, launch, directory):
        self.launch, self.script = launch, str(Path(launch.script(PUSH)).absolute())
        self.home, self.submitted_in = directory / "home", directory / "submit"
        self.home.mkdir()
        self.submitted_in.mkdir()
        self.variables = {
            "HOME": str(self.home),
            "SLURM_SUBMIT_DIR": str(self.submitted_in),
            "SLURM_JOB_ID": "7",
            "SLURM_STEP_ID": "0",
            "SLURM_STEP_NUM_NODES": "1",
            "SLURM_STEP_NUM_TASKS": "2",
        }

    def start(self, rank, *arguments, script=None, **variables):
        variables = self.variables | {"SLURM_PROCID": str(rank)} | variables
        return self.launch.start(sys.executable, script or self.script, *arguments, **variables)

    def start_tasks(self, script, program):
        """Starts two tasks that run a shell script, in which $E runs the program."""
        command = f"{sys.executable} {self.launch.script(program)}"
        variables = self.variables | {"E": command, "SLURM_TASK_PID": str(os.getpid())}
        return [
            self.launch.start("bash", "-c", f"{script}\nwait", SLURM_PROCID=rank, **variables)
            for rank in "01"
        ]

    def await_arrivals(self, count):
        arrivals = ".muster-step-*/first/[0-9]*"
        wait_until(lambda: len(list(self.submitted_in.glob(arrivals))) == count)

    def folders(self):
        return [*self.home.iterdir(), *self.submitted_in.iterdir()]


@pytest.fixture
def step(launch, tmp_path):
    return Step(launch, tmp_path)


def output_of(process, status=0):
    stdout, stderr = process.communicate(timeout=DEADLINE_SECONDS)
    assert process.returncode == status, stderr
    return stdout if status == 0 else stderr


def test_a_host_that_ends_early_serves_a_rank_that_starts_late(step):
    early = step.start(1, 11, "leave")
    step.await_arrivals(1)
    assert output_of(step.start(0, 10)) == "[10, 11]\n"
    assert output_of(early) == ""
    assert step.folders() == []


def test_a_rank_that_is_a_program_ahead_joins_the_next_one(step):
    step.variables["SLURM_STEP_NUM_TASKS"] = "3"
    host = step.start(0, 10)
    step.await_arrivals(1)
    output_of(step.start(1, 11, "leave"))
    impatient = step.start(1, 21, MUSTER_CONNECT_TIMEOUT="0.2")
    assert "in the program that this one ran before" in output_of(impatient, 1)
    ahead = step.start(1, 21)
    assert output_of(step.start(2, 12)) == output_of(host) == "[10, 11, 12]\n"
    second = [step.start(0, 20), ahead, step.start(2, 22)]
    assert [output_of(rank) for rank in second] == ["[20, 21, 22]\n"] * 3
    assert step.folders() == []


def test_a_rank_that_is_late_for_a_failed_program_does_not_join_its_retry(step):
    output_of(step.start(0, 10, "crash"), -9)
    wait_until(lambda: not step.launch.survivors())
    retry = step.start(0, 20)
    wait_until((step.folders()[0] / "first/next").is_symlink)
    assert "has ended with that task" in output_of(step.start(1, 11), 1)
    assert output_of(step.start(1, 21)) == output_of(retry) == "[20, 21]\n"
    assert step.folders() == []


@pytest.mark.parametrize(
    "other", ["SLURM_RESTART_COUNT", "SLURM_STEP_LAUNCHER_PORT", "MUSTER_LAUNCH"]
)
def test_another_run_ignores_what_a_killed_one_left_and_removes_it_when_old(step, other):
    output_of(step.start(0, 10, "crash"), -9)
    (left,) = step.folders()
    if is_old := other == "SLURM_RESTART_COUNT":
        os.utime(left, (0, time.time() - 8 * 24 * 3600))
    ranks = [step.start(rank, 20 + rank, **{other: "1"}) for rank in range(2)]
    assert [output_of(rank) for rank in ranks] == ["[20, 21]\n"] * 2
    assert step.folders() == ([] if is_old else [left])


def test_programs_of_some_ranks_do_not_shift_those_of_all(step):
    step.variables["SLURM_STEP_NUM_TASKS"] = "3"
    waiting = step.start(2, 32)
    assert output_of(step.start(0, 10, "alone")) == "[10]\n"
    pair = [step.start(rank, 20 + rank, "pair") for rank in range(2)]
    assert [output_of(rank) for rank in pair] == ["[20, 21]\n"] * 2
    ranks = [step.start(0, 30), step.start(1, 31), waiting]
    assert [output_of(rank) for rank in ranks] == ["[30, 31, 32]\n"] * 3
    assert step.folders() == []


@pytest.mark.parametrize(
    "script",
    [
        "$E 1 --shard $SLURM_PROCID & $E 10 --shard $SLURM_PROCID",
        "export SHARD=$SLURM_PROCID; VALUE=1 $E & CUDA_VISIBLE_DEVICES=$SHARD VALUE=10 $E &",
        f"([ $SLURM_PROCID = 0 ] || {AFTER.format('0-10')}; $E 1) & "
        f"([ $SLURM_PROCID = 1 ] || {AFTER.format('1-10')}; $E 10) &",
    ],
    ids=["arguments", "variables", "not yet started"],
)
def test_programs_that_a_task_runs_at_once_keep_their_own_rows(step, script):
    for task in step.start_tasks(script, CROSSED):
        assert sorted(output_of(task).split()) == ["10:20", "1:2"]
    assert step.folders() == []


def test_a_command_line_may_depend_on_the_rank_beside_a_program_of_another_kind(step):
    server = f"{sys.executable} -c 'import time; time.sleep({DEADLINE_SECONDS})'"
    tasks = step.start_tasks(f"{server} & $E 1$SLURM_PROCID | cat; kill $!", PUSH)
    assert [output_of(task) for task in tasks] == ["[10, 11]\n"] * 2


def test_programs_that_cannot_be_paired_are_incomplete_and_told_the_cure(step):
    script = "export JOIN=0.5; VALUE=1 $E $SLURM_PROCID-a & VALUE=10 $E $SLURM_PROCID-b &"
    for task in step.start_tasks(script, CROSSED):
        stdout, stderr = task.communicate(timeout=DEADLINE_SECONDS)
        assert (stdout, stderr.count("Incomplete: ")) == ("", 2)
        assert "give each program its own MUSTER_LAUNCH" in stderr


def test_a_rank_whose_lookups_are_stale_joins_the_first_aggregator(step):
    """As on an NFS client that has cached that the link does not exist, and then an old handle."""
    stale = """
    import errno, os, pathlib
    errors, readlink = [errno.ESTALE, errno.ENOENT], os.readlink
    def stale_readlink(path):
        if errors and str(path).endswith("/first"):
            raise OSError(errors.pop(), "stale")
        return readlink(path)
    os.readlink, pathlib.Path.is_symlink = stale_readlink, lambda path: False"""
    host = step.start(0, 10)
    step.await_arrivals(1)
    late = step.start(1, 11, script=step.launch.script(stale + PUSH + "    assert not errors"))
    assert output_of(late) == output_of(host) == "[10, 11]\n"
    assert step.folders() == []


def test_with_no_directory_one_node_works_and_several_are_told_the_cure(step):
    step.variables |= {"HOME": "/nowhere", "SLURM_SUBMIT_DIR": "/nowhere/either"}
    ranks = step.start(0, 10), step.start(1, 11)
    assert [output_of(rank) for rank in ranks] == ["[10, 11]\n"] * 2
    errors = output_of(step.start(0, 10, SLURM_STEP_NUM_NODES="2"), 1)
    assert "can write neither to the home" in errors
    assert "`muster run -- srun" in errors


def test_a_folder_that_others_can_enter_gets_no_token(step):
    output_of(step.start(0, 10, "crash"), -9)
    (folder,) = step.folders()
    before = sorted(folder.iterdir())
    folder.chmod(0o750)
    assert "is not this user's alone" in output_of(step.start(0, 20), 1)
    assert sorted(folder.iterdir()) == before


def test_a_file_that_is_put_in_the_tokens_place_does_not_get_it(step, tmp_path):
    """As if the folder had been swapped for another just after its check."""
    swap = f"""
    from muster._session import step_folder
    def make_and_swap(path, make=step_folder._make_private_folder):
        make(path)
        if path.parent.name.startswith(".muster-step-"):
            login = path / path.parent.name.replace(".muster-step", "login")
            login.symlink_to("{tmp_path}/readable")
    step_folder._make_private_folder = make_and_swap"""
    (tmp_path / "readable").touch()
    rank = step.start(0, 10, script=step.launch.script(swap + PUSH), MUSTER_CONNECT_TIMEOUT="0.2")
    assert "cannot meet in" in output_of(rank, 1)
    assert (tmp_path / "readable").read_text() == ""


def test_old_data_under_a_folders_name_is_not_removed(step):
    data = step.submitted_in / ".muster-step-renamed"
    data.mkdir(0o700)
    os.utime(data, (0, 0))
    ranks = step.start(0, 10), step.start(1, 11)
    assert [output_of(rank) for rank in ranks] == ["[10, 11]\n"] * 2
    assert step.folders() == [data]


@pytest.mark.parametrize(
    ("kind", "mode", "chosen"),
    [("nfs4", 0o755, "home"), ("ext4", 0o755, "submit"), ("ext4", 0o1777, "home")],
)
def test_the_directory_is_the_one_that_is_likeliest_to_be_shared(
    step, monkeypatch, tmp_path, kind, mode, chosen
):
    device = step.home.stat().st_dev
    mounts = tmp_path / "mountinfo"
    mounts.write_text(
        f"36 35 {os.major(device)}:{os.minor(device)} / /a rw shared:1 - {kind} b rw\n"
    )
    monkeypatch.setattr(procfs, "_MOUNTS", mounts)
    for name, value in step.variables.items():
        monkeypatch.setenv(name, value)
    step.submitted_in.chmod(mode)
    assert step_folder._choose_directory(spans_nodes=True) == tmp_path / chosen
