"""A new launch computes only what the last one did not."""

import signal
import sys

import pytest

import muster
from harness import DEADLINE_SECONDS

RANK = """
    import os, sys
    rank, world = int(os.environ["MUSTER_RANK"]), int(os.environ["MUSTER_WORLD_SIZE"])
    with muster.open("predict", step=1200, resume=True, expected_rows=10) as out:
        present = out.present_ids()
        mine = [i for i in range(10) if i not in present][rank::world]
        for i in mine if world == 3 else mine[:3]:
            out.push(id=i, world=world)
        out.flush()
        print(sorted(present), mine, flush=True)
        if world == 2:
            sys.stdin.read()
    print(out.result().table()["world"].tolist())
"""


@pytest.fixture
def aggregator(serve):
    """The variables that give a rank an aggregator with a journal."""
    return serve("--data-dir", "data").variables


def test_three_ranks_finish_what_two_began(launch, aggregator):
    def start(world):
        variables = aggregator | {"MUSTER_WORLD_SIZE": str(world)}
        script = launch.script(RANK)
        return [
            launch.start(sys.executable, script, MUSTER_RANK=str(rank), **variables)
            for rank in range(world)
        ]

    first = start(2)
    assert [rank.stdout.readline() for rank in first] == [
        "[] [0, 2, 4, 6, 8]\n",
        "[] [1, 3, 5, 7, 9]\n",
    ]
    for rank in first:
        rank.kill()
        assert rank.wait() == -signal.SIGKILL

    for rank, computed in zip(start(3), ([6, 9], [7], [8]), strict=True):
        stdout, stderr = rank.communicate(timeout=DEADLINE_SECONDS)
        assert stdout.splitlines() == [f"{list(range(6))} {computed}", str([2] * 6 + [3] * 4)], (
            stderr
        )


def test_a_key_of_several_columns_is_present_as_tuples(launch, aggregator):
    script = """
        for _ in range(2):
            with muster.open("parts", step=0, resume=True, key=("doc", "part")) as out:
                print(sorted(out.present_ids()))
                out.push(doc=["a", "b"], part=[1, 0])
            out.flush()
    """
    process = launch.start(sys.executable, launch.script(script), **aggregator)
    stdout, stderr = process.communicate(timeout=DEADLINE_SECONDS)
    assert stdout == "[]\n[('a', 1), ('b', 0)]\n", stderr


def test_new_copies_of_resumed_rows_may_differ(launch, aggregator):
    script = """
        for run, batches in enumerate([[[0, 1], [2]], [[0, 1, 2, 3], [4]]]):
            with muster.open("sampled", step=0, resume=True) as out:
                present = out.present_ids()
                for ids in batches:
                    if not present.issuperset(ids):
                        out.push(id=ids, text=f"run {run}")
            result = out.result()
        print(*result.table()["text"], result.duplicates, result.conflicts)
    """
    process = launch.start(sys.executable, launch.script(script), **aggregator)
    output = process.communicate(timeout=DEADLINE_SECONDS)
    assert output == ("run 0 run 0 run 0 run 1 run 1 3 0\n", "")


def test_resume_needs_a_step_and_an_aggregator_that_outlives_the_job():
    with pytest.raises(muster.Error, match="explicit step"):
        muster.open("predict", resume=True)
    with pytest.raises(muster.Error, match="outlives the job"):
        muster.open("predict", step=0, resume=True)
