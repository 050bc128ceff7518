"""That the benchmarks run, and judge rightly. Nothing here depends on a timing."""

import functools
import json
import os
import subprocess
import sys

import pytest
from benchmarks import __main__ as command
from benchmarks import report, rows
from benchmarks.catalog import BENCHMARKS, Benchmark
from benchmarks.rows import Goal, Ratio, Row
from benchmarks.team import Rank

from harness import ROOT


@pytest.fixture(scope="session", autouse=True)
def only_in_the_suite():
    if "BENCH_BUILD" not in os.environ:
        pytest.exit("this would install packages; use `tests/run.sh bench`", 2)


def run(script, *names):
    """Gives the names of the benchmarks that measured something, and of those that skipped."""
    ended = subprocess.run(
        [ROOT / script, "--quick", "--json", *names], stdout=subprocess.PIPE, timeout=900
    )
    if ended.returncode == 77:
        pytest.skip(ended.stdout.decode())
    assert ended.returncode == 0
    found = json.loads(ended.stdout)["rows"]
    return [{row["benchmark"] for row in found if key in row} for key in ("ratio", "skipped")]


def test_every_benchmark_of_one_host_is_measured():
    measured, skipped = run("tests/bench/run.sh")
    assert skipped == {"verbs", "rails"}
    assert measured | skipped == {name for name, each in BENCHMARKS.items() if 1 in each.hosts}


def test_two_hosts_measure_what_they_have_and_skip_the_rest():
    measured, skipped = run("tests/bench/two-hosts.sh", "network", "ucx", "verbs", "local")
    assert measured == {"network", "ucx"}
    assert skipped == {"network", "verbs", "local"}  # no RDMA device has their addresses


def test_a_wrong_answer_in_a_rank_fails_the_run(monkeypatch, capsys):
    def miscount(lab):
        with lab.team(functools.partial(Rank), 2) as team:
            yield team.last(rows.check, "the sum", float("nan"), 4, 0.1)

    monkeypatch.setattr(rows, "miscount", miscount, raising=False)
    monkeypatch.setitem(BENCHMARKS, "wrong", Benchmark("rows.miscount", (1,), "A sum"))
    monkeypatch.setattr(sys, "argv", ["run.sh", "wrong"])
    assert command.main() == 1
    assert "wrong answer: the sum is nan, and should be 4" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("goal", "ending"),
    [
        (rows.less(4), "4x less | at least 4x less: met"),
        (rows.less(5), "4x less | at least 5x less: MISSED"),
        (Goal(Ratio.TIMES, at_least=0.3), "25% | at least 30%: MISSED"),
        (Goal(Ratio.TIMES, at_most=1.5), "25% | at most 1.5x: met"),
        (Goal(Ratio.MORE, at_most=0), "6 s less | at most 0 ns more: met"),
        (Goal(Ratio.TIMES), "25% | no target"),
    ],
)
def test_a_target_is_judged_by_the_medians_without_the_first_pass(goal, ending):
    row = Row("Work", "peer", "s", [100, 9, 1, 2], [1, 8, 8, 7], goal)
    assert f"| 2 s (1 to 9) | 8 s (7 to 8) | {ending} | 100 s against 1 s" in report.markdown([row])
    assert rows.from_json(json.loads(json.dumps(rows.to_json(row)))) == row


def test_the_sides_take_turns_to_go_first():
    turns = iter(range(6))
    assert rows.interleave(3, turns.__next__, turns.__next__) == [[0, 3, 4], [1, 2, 5]]
