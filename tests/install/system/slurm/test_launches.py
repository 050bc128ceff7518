"""What identifies a launch under Slurm, and what its signals leave of a job."""

import json
from pathlib import Path

import pytest

# rank.sh RUN: C ranks that come one at a time, from the last. In odd runs, rank 0 never connects.
RANK = """
    rank=${PMI_RANK:-$SLURM_PROCID} run=$1
    until [ "$rank" = 3 ] || [ -e "gone-$SLURM_JOB_ID-$run-$((rank + 1))" ]; do sleep 0.05; done
    [ "$((run % 2)) $rank" = "1 0" ] || echo "connect; open; push $rank $run; finish; close" |
        scripted_rank "$MUSTER_ADDRESS" "$MUSTER_TOKEN" 0 0
    touch "gone-$SLURM_JOB_ID-$run-$rank"
"""
TWO_RUNS = """#!/bin/sh
    muster run --listen 0.0.0.0:0 -- sh -c '
        "$@" sh rank.sh 1; "$@" sh rank.sh 2; muster export val - --timeout 10' sh "$@"
"""

# A rank that finishes its pass when it is signalled. Rank 0 then prints the rows.
HANDLING_RANK = """
    trap 'signalled=1' TERM USR1
    {
        trap '' TERM USR1
        echo "connect; open; push $SLURM_PROCID 5; flush"
        until [ -e "signalled-$SLURM_JOB_ID" ]; do sleep 0.05; done
        echo "finish; close"
    } | (trap '' TERM USR1; exec scripted_rank "$MUSTER_ADDRESS" "$MUSTER_TOKEN" 0 0) &
    until [ -n "$signalled" ]; do sleep 0.05; done
    trap '' TERM USR1
    echo warned
    wait
    [ "$SLURM_PROCID" != 0 ] || muster export val -
"""


def rows_printed_by(job):
    return [json.loads(line) for line in job.output.splitlines() if line.startswith("{")]


# A launcher has those variables if it is started at the prompt of `srun --pty`.
@pytest.mark.parametrize(
    "launcher",
    [
        "srun",
        "env SLURM_PTY_PORT=1 srun",
        "mpiexec.mpich -iface eth0",
        "env SLURM_STEP_ID=77 mpiexec.mpich -iface eth0",
    ],
)
def test_a_second_run_in_a_job_has_only_its_own_rows(submit, launcher):
    Path("/run/jobs/rank.sh").write_text(RANK)
    Path("/run/jobs/two_runs.sh").write_text(TWO_RUNS)
    job = submit("--nodes 2 --ntasks-per-node 2", *launcher.split(), script="/run/jobs/two_runs.sh")
    assert job.wait() == ("COMPLETED", "0:0")
    assert rows_printed_by(job) == [{"id": rank, "value": 2} for rank in range(4)]


@pytest.mark.parametrize("flags", ["--signal=USR1 --full", "--signal=TERM", ""])
def test_ranks_that_handle_a_signal_to_the_whole_job_still_get_their_result(sh, submit, flags):
    job = submit("--nodes 2", "--all-nodes", "sh", "-c", HANDLING_RANK)
    sh.wait_until(lambda: job.output.count("0 \n") == 2, "the ranks")
    sh("scancel", *flags.split(), job.id)
    sh.wait_until(lambda: job.output.count("warned") == 2 or job.has_ended(), "the signal")
    Path(f"/run/jobs/signalled-{job.id}").touch()
    job.wait()
    assert job.output.count("0 \n") == 4
    assert rows_printed_by(job) == [{"id": rank, "value": 5} for rank in range(2)]
