"""Who waits for whom: with a slow rank, and where a plain gather has less to do than Muster."""

import functools
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

import muster
from benchmarks.lab import Lab
from benchmarks.outputs import BATCH_ROWS
from benchmarks.rows import Goal, Ratio, Row, Rows, check, interleave, less
from benchmarks.torch_rank import TorchRank

RANKS = 4
SLOWER = 3


class Stepper(TorchRank):
    """A sleep stands for the model, which would run on a GPU. The last rank is the slow one.

    Each method gives the seconds that this rank spent in the library."""

    def __init__(self, steps: int, step_seconds: float) -> None:
        super().__init__()
        self._step_seconds = step_seconds * (SLOWER if self.rank == self.world_size - 1 else 1)
        self._ids = torch.arange(steps * self.world_size * BATCH_ROWS).view(steps, -1, BATCH_ROWS)
        self._batches = [(ids, ids.float()) for ids in self._ids[:, self.rank]]

    def _step(self) -> float:
        started = self.now()
        time.sleep(self._step_seconds)
        return self.now() - started

    def by_muster(self) -> float:
        started, working = self.barrier_time(), 0.0
        with muster.open("val", {"mean": "mean(score)"}) as out:
            for ids, scores in self._batches:
                working += self._step()
                out.push(id=ids, score=scores)
        seconds = self.now() - started - working
        check("the count of rows", out.result().rows, self._ids.numel())
        check("Muster's mean", out.result()["mean"], (self._ids.numel() - 1) / 2)
        return seconds

    def by_all_gather(self) -> float:
        gathered = torch.zeros(self._ids.shape)
        parts = [list(step) for step in gathered]
        started, working = self.barrier_time(), 0.0
        for step, (_, scores) in zip(parts, self._batches, strict=True):
            working += self._step()
            dist.all_gather(step, scores)
        seconds = self.now() - started - working
        check("whether gloo has the scores", torch.equal(gathered, self._ids.float()), True)
        return seconds


def straggler(lab: Lab) -> Rows:
    steps, step_seconds = lab.size((50, 0.01), (3, 0.001))
    with lab.served_team(functools.partial(Stepper, steps, step_seconds), RANKS) as team:
        ours, theirs = interleave(
            lab.passes(),
            lambda: max(team.each(Stepper.by_muster)[:-1]),
            lambda: max(team.each(Stepper.by_all_gather)[:-1]),
        )
    work = (
        f"A fast rank's time in `open`, `push` and `finish`: {RANKS} ranks, one {SLOWER}x slower, "
        f"{steps} steps of {step_seconds * 1000:g} ms"
    )
    peer = "its time in gloo `all_gather`"
    yield Row(work, peer, "s", ours, theirs, Goal(Ratio.TIMES, at_most=0.01))


class Gatherer(TorchRank):
    """Every rank has as many numbers, and wants their mean, or else all of them."""

    def __init__(self, rows: int, repeats: int, wants_rows: bool) -> None:
        super().__init__()
        self._all = torch.arange(self.world_size * rows, device=self.device).float()
        self._own = self._all.chunk(self.world_size)[self.rank]
        self._repeats, self._wants_rows = repeats, wants_rows

    def _time(self, get_answer: Callable[[], torch.Tensor | float]) -> float:
        expected = self._all.cpu() if self._wants_rows else torch.tensor((len(self._all) - 1) / 2)
        seconds = 0.0
        for _ in range(self._repeats):
            started = self.barrier_time()
            answer = get_answer()
            seconds += self.now() - started
            check("whether it is right", torch.equal(torch.as_tensor(answer).cpu(), expected), True)
        return seconds / self._repeats

    def by_muster(self) -> float:
        def get_answer() -> torch.Tensor | float:
            with muster.open(
                "val", {} if self._wants_rows else {"mean": "mean(x)"}, key=None
            ) as out:
                out.push(x=self._own)
            if self._wants_rows:
                return torch.from_numpy(out.result().table()["x"])
            return float(out.result()["mean"])

        return self._time(get_answer)

    def by_all_gather(self) -> float:
        gathered = torch.zeros_like(self._all)
        parts = list(gathered.chunk(self.world_size))

        def get_answer() -> torch.Tensor | float:
            dist.all_gather(parts, self._own, self.group)
            return gathered if self._wants_rows else float(gathered.mean())

        return self._time(get_answer)


def gather(lab: Lab) -> Rows:
    yield _gather(lab, BATCH_ROWS, lab.size(100, 2), wants_rows=False)
    yield _gather(lab, lab.size(4_000_000, 10_000), lab.size(5, 1), wants_rows=True)


def _gather(lab: Lab, rows: int, repeats: int, wants_rows: bool) -> Row:
    with lab.served_team(functools.partial(Gatherer, rows, repeats, wants_rows), 2) as team:
        ours, theirs = interleave(
            lab.passes(),
            lambda: max(team.each(Gatherer.by_muster)),
            lambda: max(team.each(Gatherer.by_all_gather)),
        )
        route, collective = team.each(Gatherer.route)[-1], team.each(Gatherer.collective)[-1]
    answer = "all the rows" if wants_rows else "their mean"
    work = f"`open` to {answer} on both ranks, {rows:,} numbers from each, over {route}"
    return Row(work, f"{collective} `all_gather`", "s", ours, theirs, less())
