"""Large tensors, from the first push until the aggregator has acknowledged the last."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist

import muster
from benchmarks import host, perftest
from benchmarks.lab import Lab
from benchmarks.program import Program
from benchmarks.rows import Gap, Goal, Ratio, Row, Rows, check, interleave
from benchmarks.team import Rank, Team
from benchmarks.torch_rank import TorchRank

MIB = 2**20
ROW_WORDS = 1024
ROWS_IN_MIB = MIB // (4 * ROW_WORDS)


class Sender(TorchRank):
    """Rank 0 receives. It sends too on one host; on two, only what crosses the network counts."""

    def __init__(self, mebibytes: int, gpu: bool = False) -> None:
        super().__init__(gpu)
        words = torch.arange(mebibytes * MIB // 4, dtype=torch.int32, device=self.device)
        self._all = words.view(-1, ROW_WORDS)
        if self.spans_hosts:
            self._own = self._all if self.rank else self._all[:0]
        else:
            self._own = self._all.chunk(self.world_size)[self.rank]
        self._received = torch.empty_like(self._all if self.rank == 0 else self._all[:0])

    def by_muster(self) -> float:
        self._all += 1  # so that the last pass's bytes are wrong for this one
        pieces = torch.split(self._own, ROWS_IN_MIB)
        with muster.open("bulk", key=None) as out:
            started = self.barrier_time()
            for piece in pieces:
                out.push(words=piece)
            out.flush()
            seconds = self.now() - started
        if self.rank == 0:
            stored = out.result().table()["words"]
            check(
                "whether Muster has the tensor",
                np.array_equal(stored, self._all.cpu().numpy()),
                True,
            )
        return seconds

    def by_collective(self) -> float:
        self._all += 1
        parts = list(self._received.chunk(self.world_size)) if self.rank == 0 else None
        started = self.barrier_time()
        if not self.spans_hosts:
            dist.gather(self._own, parts, dst=0, group=self.group)
        elif self.rank == 0:
            dist.recv(self._received, src=1, group=self.group)
        else:
            dist.send(self._own, dst=0, group=self.group)
        seconds = self.now() - started
        if self.rank == 0:
            check("whether the peer has the tensor", torch.equal(self._received, self._all), True)
        return seconds


def _muster_rate(team: Team[Sender], mebibytes: int) -> float:
    return mebibytes * MIB / max(team.each(Sender.by_muster))


def _collective_rate(team: Team[Sender], mebibytes: int) -> float:
    return mebibytes * MIB / max(team.each(Sender.by_collective))


def local(lab: Lab) -> Rows:
    size = lab.size(512, 4)
    with (
        lab.served_team(functools.partial(Sender, size), 2, "local") as team,
        contextlib.closing(Program("bench/ring", size // 2)) as ring,
    ):
        ours, gloo, bare = interleave(
            lab.passes(7),
            lambda: _muster_rate(team, size),
            lambda: _collective_rate(team, size),
            lambda: size * MIB / ring.ask()[0],
        )
    work = f"{size} MiB from 2 ranks over `local`, until acknowledged"
    yield Row(work, "gloo `gather`", "B/s", ours, gloo, Goal(Ratio.TIMES, at_least=4))
    yield Row(work, "two bare shared rings", "B/s", ours, bare, Goal(Ratio.TIMES, at_least=0.75))


def network(lab: Lab) -> Rows:
    size = lab.size(1024, 4)
    with lab.team(functools.partial(Rank), 1) as far:
        has_rdma = host.rdma_device() and far.last(host.rdma_device)
    for transport in ("tcp", "ucx", "verbs"):
        work = f"{size} MiB between hosts over `{transport}`, until acknowledged"
        if transport == "verbs" and not has_rdma:
            yield Gap(work, "a host has no RDMA device at its address")
        elif transport != "tcp" and not host.built(f"lib/muster/{transport}.so").exists():
            yield Gap(work, f"Muster was built without {transport}")
        else:
            with lab.served_team(functools.partial(Sender, size), 2, transport) as team:
                sides = (
                    functools.partial(rate, team, size) for rate in (_muster_rate, _collective_rate)
                )
                ours, gloo = interleave(lab.passes(), *sides)
            yield Row(work, "gloo `send`", "B/s", ours, gloo, Goal(Ratio.TIMES))


def gpu(lab: Lab) -> Rows:
    size = lab.size(1024, 4)
    with lab.served_team(functools.partial(Sender, size, gpu=True), 2) as team:
        if team.each(Sender.collective)[0] != "NCCL":
            yield Gap("From GPU memory, against NCCL", "a host has no GPU, or its torch no NCCL")
            return
        sides: list[Callable[[], float]] = [
            functools.partial(rate, team, size) for rate in (_muster_rate, _collective_rate)
        ]
        absent = perftest.why_ib_write_bw_cannot_run(from_gpu=False) or team.last(
            perftest.why_ib_write_bw_cannot_run, from_gpu=True
        )
        if not absent:
            sides.append(lambda: perftest.write_rate(lab, team, MIB, max(size, 8), from_gpu=True))
        ours, nccl, *writes = interleave(lab.passes(), *sides)
        route = team.each(Sender.route)[-1]
    work = f"{size} MiB between hosts over {route}, until acknowledged"
    yield Row(work, "NCCL `send`, to a GPU", "B/s", ours, nccl, Goal(Ratio.TIMES))
    if absent:
        yield Gap("From GPU memory, against `ib_write_bw`", absent)
    else:
        yield Row(work, "`ib_write_bw --use_cuda`", "B/s", ours, writes[0], Goal(Ratio.TIMES))
