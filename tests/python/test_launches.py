"""Runs that repeat, overlap or try one rank again, in one job of an aggregator that stays."""

import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS

# Runs each line of its input, and answers with its value or its error.
RANK = """
import os, sys, muster

def write(value, **options):
    global out
    with muster.open("val", {"total": lambda table: int(table["value"].sum())}, **options) as out:
        out.push(id=[out.stats()["rank"]], value=[value])
    out.flush()

def in_fork(function):
    if not (child := os.fork()):
        function()
        os._exit(0)
    return os.waitpid(child, 0)[1]

for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except muster.Error as error:
        print(type(error).__name__, error, flush=True)
"""
TOTAL = f"out.result({DEADLINE_SECONDS / 2})['total']"


class Rank:
    """A Python process with that rank, and with MUSTER_LAUNCH if `launch` is given."""

    def __init__(self, server, rank, launch="", world_size=2):
        variables = {"MUSTER_RANK": str(rank), "MUSTER_WORLD_SIZE": str(world_size)}
        self.process = server.start_client(
            sys.executable, "-c", RANK, MUSTER_LAUNCH=launch, **variables
        )

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def write(self, arguments):
        assert self.ask(f"write({arguments})") == "None"
        return self

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait(DEADLINE_SECONDS) == 0


@pytest.mark.parametrize("retried", [0, 1])
@pytest.mark.parametrize("other_stays", [False, True])
def test_a_retried_rank_gets_the_python_metrics_and_file_of_the_new_rows(
    server, retried, other_stays
):
    ranks = [Rank(server, rank, "array").write("1, save='out.csv'") for rank in range(2)]
    assert ranks[0].ask(TOTAL) == "2"
    ranks[retried].exit()
    if not other_stays:
        ranks[1 - retried].exit()
    retry = Rank(server, retried, "array").write("10, save='out.csv'")
    assert retry.ask(TOTAL) == "11"
    retry.exit()
    assert Path("out.csv").read_text().splitlines()[1 + retried] == f"{retried},10"


def test_a_rank_that_is_retried_after_its_failure_gets_the_python_metrics(server):
    first = Rank(server, 0, "array").write("1")
    failing = Rank(server, 1, "array")
    assert failing.ask("muster.open('val').abort('out of memory')") == "None"
    assert first.ask(TOTAL).startswith("Incomplete")
    assert Rank(server, 1, "array").write("10").ask(TOTAL) == "11"
    assert first.ask(TOTAL) == "11"


def test_a_rerun_does_not_complete_the_run_that_lacked_a_rank(server):
    old = Rank(server, 0, "old").write("1")
    new = Rank(server, 1, "new").write("20")
    assert Rank(server, 0, "new").write("10").ask(TOTAL) == new.ask(TOTAL) == "30"
    assert old.ask("out.peek().rows") == "1"
    assert Rank(server, 1, "old").write("2").ask(TOTAL) == old.ask(TOTAL) == "3"


@pytest.mark.parametrize("launch", ["", "array"])
def test_a_notebook_and_a_forked_child_leave_a_live_launch_alone(server, launch):
    first = Rank(server, 0, launch).write("1")
    assert Rank(server, 0, world_size=1).write("100").ask(TOTAL) == "100"
    assert first.ask("in_fork(lambda: write(200, ranks=1))") == "0"
    second = Rank(server, 1, launch).write("2")
    assert first.ask(TOTAL) == second.ask(TOTAL) == "3"
    for rank in first, second:
        assert rank.write("5").ask("out.step") == "1"
    assert first.ask(TOTAL) == "10"
