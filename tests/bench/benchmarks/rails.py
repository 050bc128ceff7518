"""`verbs` between the two virtual machines of tests/rdma/softroce-pair."""

import contextlib
import functools
import os
import shutil
import subprocess
from collections.abc import Iterator
from unittest import mock

from benchmarks import perftest
from benchmarks.lab import Lab
from benchmarks.program import Program
from benchmarks.rows import Failure, Gap, Goal, Ratio, Row, Rows, interleave
from benchmarks.team import ANSWER_TIMEOUT_SECONDS

MIB = 2**20
AGGREGATOR = "192.0.2.1"
MACHINES = {"aggregator": 1, "workers": 2}  # the last byte of each one's addresses
WHERE = "between two Soft-RoCE machines (not a NIC)"


def _run(*command: str) -> None:
    ended = perftest.run(list(command))
    if ended.returncode != 0:
        raise Failure(f"`{' '.join(command)}` failed: {ended.stdout}{ended.stderr}")


@contextlib.contextmanager
def _machines() -> Iterator[None]:
    """Boots them, and lets this process use `on` and `rail`."""
    command = ["tests/rdma/softroce-pair", "sh", "-c", "printenv SOFTROCE_PAIR PATH && exec cat"]
    with subprocess.Popen(
        command,
        env={"VM_TIMEOUT": str(4 * ANSWER_TIMEOUT_SECONDS)} | dict(os.environ),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as pair:
        assert pair.stdout
        found = {name: pair.stdout.readline().rstrip("\n") for name in ("SOFTROCE_PAIR", "PATH")}
        if not all(found.values()):
            raise Failure("the virtual machines did not boot")
        with mock.patch.dict(os.environ, found):
            yield


@contextlib.contextmanager
def _served_rank(path: str, *arguments: object, nics: str) -> Iterator[Program]:
    """A fresh aggregator on its machine, and a program on the other that may use `nics`."""
    lab = Lab(AGGREGATOR, None, quick=False)
    with lab.aggregator("verbs", ("--keep", "1"), under=("on", "-i", "aggregator")) as aggregator:
        variables = aggregator.environment | {"MUSTER_NICS": nics, "MUSTER_WORLD_SIZE": "1"}
        under = "on", "-i", "workers", "env", *map("=".join, variables.items())
        with contextlib.closing(Program(path, *arguments, under=under)) as program:
            yield program


def _connect_seconds(ranks: int) -> float:
    for machine in MACHINES:
        _run("on", machine, "ip", "neighbour", "flush", "all")
    with _served_rank("bench/crowd", ranks, 1, nics="rxe") as rank:
        return rank.ask("connect")[0]


def _with_a_rail_cut() -> float:
    """Two ranks begin on different rails, so just one of them tries the cut one."""
    _run("rail", "cut", "0")
    seconds = _connect_seconds(2)
    _run("rail", "up", "0")
    return seconds


def _readdress_rail_1(address: str) -> None:
    for machine, number in MACHINES.items():
        script = f"ip -4 address flush dev rail1 && ip address add {address}{number}/24 dev rail1"
        _run("on", machine, "sh", "-c", script)
    _run("rail", "up", "1")


def _swap_the_aggregators_names() -> None:
    renames = ("rxe0", "spare"), ("rxe1", "rxe0"), ("spare", "rxe1")
    script = " && ".join(f"rdma dev set {old} name {new}" for old, new in renames)
    _run("on", "aggregator", "sh", "-c", script)


def _with_no_hints() -> float:
    """Both rails are in one subnet, and a NIC's namesake is on the rail that it does not reach."""
    _readdress_rail_1("198.51.100.1")
    _swap_the_aggregators_names()
    seconds = _connect_seconds(1)
    _swap_the_aggregators_names()
    _readdress_rail_1("203.0.113.")
    return seconds


def _set_up_rows(lab: Lab) -> Rows:
    for case, hindered, ranks in (
        ("two ranks, and one of two rails cut", _with_a_rail_cut, 2),
        ("both rails in one subnet, and names crossed", _with_no_hints, 1),
    ):
        ours, theirs = interleave(
            lab.passes(), hindered, functools.partial(_connect_seconds, ranks)
        )
        peer = "whole rails, each in its own subnet"
        yield Row(
            f"Connecting {WHERE}: {case}", peer, "s", ours, theirs, Goal(Ratio.MORE, at_most=1)
        )


def _write_rate(count: int) -> float:
    command = ["ib_write_bw", "--ib-dev=rxe0", "--gid-index=1", *perftest.write_flags(MIB, count)]
    client = functools.partial(perftest.run, ["on", "workers", *command, AGGREGATOR])
    return perftest.bandwidth(perftest.measure(["on", "aggregator", *command], client))


def _rate_row(lab: Lab) -> Row:
    count = lab.size(64, 8)
    with _served_rank("bench/stream", MIB, count, nics="rxe0") as rank:
        ours, theirs = interleave(
            lab.passes(31),  # single passes differ by a third
            lambda: MIB * count / rank.ask()[0],
            lambda: _write_rate(count),
        )
    goal = Goal(Ratio.TIMES, at_least=0.9)
    return Row(f"1 MiB pushes {WHERE}", "`ib_write_bw`", "B/s", ours, theirs, goal)


def rails(lab: Lab) -> Rows:
    if not all(map(shutil.which, ("qemu-system-x86_64", "ib_write_bw"))):
        yield Gap(f"`verbs` {WHERE}", "it needs perftest, and what `tests/run.sh rdma` installs")
        return
    with _machines():
        yield _rate_row(lab)
        yield from _set_up_rows(lab)
