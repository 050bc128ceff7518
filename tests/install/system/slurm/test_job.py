import re
from pathlib import Path

import pytest

EVALUATE = """
    echo "on $(hostname) for $MUSTER_ADDRESS"
    [ "$SLURM_PROCID" != 0 ] || [ "$MASTER_ADDR" = "$(hostname)" ] || exit
    exec digits /opt/muster/digits.csv
"""
FAIL = """
    [ "$SLURM_PROCID" = 1 ] || exec sh -c 'touch started; exec sleep 1000'
    until [ -e started ]; do sleep 0.1; done
    exit 7
"""


def processes(sh):
    return sh("pgrep", "--list-full", "--euid", "nobody", "--runstates", "D,R,S,T", status=None)


@pytest.mark.parametrize(
    "allocation",
    [
        "--nodes 3 --ntasks-per-node 2 --export PATH",
        "--nodes 1 --ntasks 1 : --nodes 2 --ntasks-per-node 2",
    ],
)
def test_the_ranks_push_to_an_aggregator_on_another_node(sh, submit, allocation):
    job = submit(allocation, "sh", "-c", EVALUATE)
    assert job.wait() == ("COMPLETED", "0:0")
    assert "797 rows, 3 duplicates removed" in job.output
    assert job.output.count("pushed over tcp") == 4
    places = re.findall(r"on node(\d) for \S*198\.51\.100\.(\d):", job.output)
    (aggregator,) = {address for _, address in places}
    assert sorted(node for node, _ in places) == sorted(list({"1", "2", "3"} - {aggregator}) * 2)
    assert processes(sh) == ""


def test_a_rank_that_fails_ends_the_job_with_its_status(sh, submit):
    job = submit("--nodes 3", "sh", "-c", FAIL)
    assert job.wait() == ("FAILED", "7:0")
    assert processes(sh) == ""


def test_the_token_is_in_no_command_line_and_scancel_leaves_nothing(sh, submit):
    rank = 'trap "echo warned" USR1; echo "token $MUSTER_TOKEN"; while :; do sleep 1000; done'
    job = submit("--nodes 3", "--label", "sh", "-c", rank, MUSTER_FLAGS="--address-file address")
    sh.wait_until(lambda: job.output.count(": token ") == 2, "the ranks")
    (token,) = set(re.findall(r"token (\S+)", job.output))
    assert f"MUSTER_TOKEN={token}\n" in Path("/run/jobs/address").read_text()
    everything = sh("ps", "-eww", "-o", "args") + sh("scontrol", "show", "steps")
    assert "muster run" in everything
    assert token not in everything

    sh("scancel", "--signal=USR1", job.id)  # as before a checkpoint
    sh.wait_until(lambda: job.output.count(": warned") == 2, "the signal")
    sh("scancel", job.id)
    assert job.wait()[0] == "CANCELLED"
    sh.wait_until(lambda: processes(sh) == "", "its processes to end")
    assert not Path("/run/jobs/address").exists()


def test_an_allocation_that_cannot_work_is_refused_with_the_cure(submit):
    cures = {"--nodes 1": "--nodes 2 or more", "--nodes 2 --ntasks 5": "--ntasks-per-node"}
    for job, cure in [(submit(allocation, "true"), cure) for allocation, cure in cures.items()]:
        assert job.wait() == ("FAILED", "2:0")
        assert cure in job.output
