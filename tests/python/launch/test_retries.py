"""Scripts that start their ranks again and again, under one launcher's identity."""

import sys

import pytest

# RANK_SCRIPT ATTEMPT END: pushes its attempt in each of two passes, unless it ends early.
RANK_SCRIPT = """
    import os, sys
    attempt, end = int(sys.argv[1]), sys.argv[2]
    rank = int(os.environ["MUSTER_RANK"])
    for _ in range(2):
        with muster.open("val") as out:
            out.push(id=[rank], weights=[attempt])
            if end == "raises in a pass":
                raise RuntimeError
            if end == "killed in a pass":
                os._exit(9)
        out.flush()
        if end == "raises after a pass":
            raise RuntimeError
        if end == "killed after a pass":
            os._exit(9)
        if end == "reads":
            print(out.step, out.result(20).table()["weights"].tolist(), flush=True)
"""

# DRIVER RANK_SCRIPT "RANK,ATTEMPT,END"...: runs those ranks of two, one after the other.
DRIVER = """
    import os, subprocess, sys
    for rank, attempt, end in (argument.split(",") for argument in sys.argv[2:]):
        variables = os.environ | {"MUSTER_RANK": rank, "MUSTER_WORLD_SIZE": "2"}
        subprocess.run([sys.executable, sys.argv[1], attempt, end], env=variables, timeout=60)
"""


def run_in_turn(launch, *ranks):
    command = sys.executable, launch.script(DRIVER), launch.script(RANK_SCRIPT), *ranks
    return launch.run(sys.executable, "-m", "muster", "run", "--keep", "9", "--", *command)


@pytest.mark.parametrize(
    "end", ["raises in a pass", "killed in a pass", "raises after a pass", "killed after a pass"]
)
def test_a_retry_does_not_complete_the_passes_of_the_attempt_that_failed(launch, end):
    done = run_in_turn(launch, "0,1,ends", f"1,1,{end}", "0,2,ends", "1,2,reads")
    assert done.stdout == "0 [2, 2]\n1 [2, 2]\n"


def test_a_rank_may_be_programs_ahead_of_the_other(launch):
    done = run_in_turn(launch, "0,1,ends", "0,2,ends", "1,1,killed in a pass", "1,2,reads")
    assert done.stdout == "0 [2, 2]\n1 [2, 2]\n"


def test_a_rank_that_missed_a_failed_attempt_is_refused(launch):
    done = run_in_turn(launch, "0,1,killed after a pass", "1,2,reads")
    assert done.stdout == ""
    assert "give each attempt its own MUSTER_LAUNCH" in done.stderr
