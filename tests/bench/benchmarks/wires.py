"""What Muster's protocol costs, against the bare transport beneath it."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import host, perftest
from benchmarks.lab import Lab
from benchmarks.program import Program
from benchmarks.rows import Failure, Gap, Goal, Ratio, Row, Rows, from_json, interleave
from benchmarks.team import Rank, Team

KIB, MIB = 2**10, 2**20
SKIPPED = 77


class OverTcp(Program):
    def __init__(self, size: int, count: int) -> None:
        os.environ.update(_ucx_over_tcp())
        super().__init__("bench/stream", size, count)


def _ucx_over_tcp() -> dict[str, str]:
    return {"UCX_TLS": "tcp", "UCX_NET_DEVICES": host.interface()}


def _push_rate(team: Team[Any], size: int, count: int) -> float:
    return size * count / team.each(Program.ask)[0][0]


def tcp(lab: Lab) -> Rows:
    count = lab.size(512, 8)
    with (
        lab.served_team(functools.partial(Program, "bench/stream", MIB, count), 1, "tcp") as team,
        contextlib.closing(Program("bench/bare_tls", count)) as bare,
    ):
        ours, theirs = interleave(
            lab.passes(9),
            lambda: _push_rate(team, MIB, count),
            lambda: MIB * count / bare.ask()[0],
        )
    goal = Goal(Ratio.TIMES, at_least=0.7)
    yield Row("1 MiB pushes over `tcp`", "a bare OpenSSL stream", "B/s", ours, theirs, goal)


def ucx(lab: Lab) -> Rows:
    work = "1 MiB pushes over `ucx`, on TCP"
    if not host.built("lib/muster/ucx.so").exists() or not shutil.which("ucx_perftest"):
        yield Gap(work, "it needs UCX's headers for the build, and ucx_perftest")
        return
    count = lab.size(512, 8)
    make = functools.partial(OverTcp, MIB, count)
    with mock.patch.dict(os.environ, _ucx_over_tcp()), lab.served_team(make, 1, "ucx") as team:
        ours, theirs = interleave(
            lab.passes(7),
            lambda: _push_rate(team, MIB, count),
            lambda: perftest.message_rate(lab, team, MIB, count),
        )
    peer = "`ucx_perftest -t ucp_am_bw -e`"
    yield Row(work, peer, "B/s", ours, theirs, Goal(Ratio.TIMES, at_least=0.7))


def verbs(lab: Lab) -> Rows:
    if lab.address == host.LOOPBACK and not lab.partner:
        yield from _on_an_rdma_device(lab)
        return
    with lab.team(functools.partial(Rank), 1) as far:
        absent = perftest.why_ib_write_bw_cannot_run() or far.last(
            perftest.why_ib_write_bw_cannot_run
        )
    if absent:
        yield Gap("Pushes over `verbs`", absent)
        return
    device = host.rdma_device() or ""
    soft = "virtual" in Path("/sys/class/infiniband", device).resolve().parts
    where = f"on {device}" if lab.partner else f"looped back on {device}"
    if soft:
        where = "on Soft-RoCE (protocol overhead, not a NIC)"
    for name, size, total, share in (
        ("1 MiB", MIB, lab.size((64 if soft else 2048) * MIB, 8 * MIB), 0.85),
        ("4 KiB", 4 * KIB, lab.size((16 if soft else 1024) * MIB, MIB), 1),
    ):
        count = total // size
        make = functools.partial(Program, "bench/stream", size, count)
        with lab.served_team(make, 1, "verbs") as team:
            ours, theirs = interleave(
                lab.passes(),
                functools.partial(_push_rate, team, size, count),
                functools.partial(perftest.write_rate, lab, team, size, count),
            )
        work = f"{name} pushes over `verbs`, {where}"
        yield Row(work, "`ib_write_bw`", "B/s", ours, theirs, Goal(Ratio.TIMES, at_least=share))


def _on_an_rdma_device(lab: Lab) -> Rows:
    """Runs `verbs` again at the address of this machine's device, or else of the virtual one's."""
    script = "source tests/support/shell/suite.sh && source tests/support/shell/rdma.sh"
    script += ' && on_rdma_device "$@"'
    inner = 'exec "$@" --address "$MUSTER_TEST_HOST" 2>&1 >"$0"'
    # The virtual machine can write only to the checkout, and inherits no variables.
    variables = [f"{name}={os.environ[name]}" for name in ("BENCH_BUILD", "PYTHONPATH")]
    with tempfile.NamedTemporaryFile(dir=host.built(""), suffix=".json") as report:
        command = ["env", "-u", "UCX_NET_DEVICES", *variables, "sh", "-c", inner, report.name]
        command += [
            sys.executable,
            "-m",
            "benchmarks",
            "verbs",
            "--json",
            *lab.size([], ["--quick"]),
        ]
        ended = subprocess.run(
            ["bash", "-c", script, "bash", *command],
            stdout=subprocess.PIPE,
            text=True,
            timeout=3600,
        )
        text = Path(report.name).read_text()
    if ended.returncode == SKIPPED:
        yield Gap("Pushes over `verbs`", "there is neither an RDMA device nor the virtual machine")
    elif not text:
        raise Failure(f"the run on the RDMA device failed: {ended.stdout}")
    else:
        yield from map(from_json, json.loads(text)["rows"])
