"""What a push costs a Python loop."""

import functools

import torch
import torch.distributed as dist
from torchmetrics.classification import BinaryAUROC

import muster
from benchmarks import outputs
from benchmarks.lab import Lab
from benchmarks.outputs import BATCH_ROWS
from benchmarks.rows import Row, Rows, check, interleave, less
from benchmarks.torch_rank import TorchRank


class Pusher(TorchRank):
    """Each method gives the seconds of one call. Only the last rank pushes and updates."""

    def __init__(self, burst: int, bursts: int) -> None:
        super().__init__()
        self._burst, self._bursts = burst, bursts
        batch = outputs.classified(BATCH_ROWS)
        self._auroc = outputs.auroc(batch)  # repeating the batch leaves it as it is
        self._score, self._label = self.tensor(batch["score"]), self.tensor(batch["label"])
        self._idle = self.rank < self.world_size - 1

    def push(self) -> float:
        """A burst fits the ring, so this is the call's cost and not the aggregator's."""
        if self._idle:
            return 0
        score, label, seconds = self._score, self._label, 0.0
        all_ids = torch.arange(self._burst * BATCH_ROWS, device=self.device)
        batches = torch.split(all_ids, BATCH_ROWS)
        with muster.open("val", {"auroc": "auroc(score, label)"}, ranks=1) as out:
            for _ in range(self._bursts):
                started = self.now()
                for ids in batches:
                    out.push(id=ids, score=score, label=label)
                seconds += self.now() - started
                out.flush()
                all_ids += len(all_ids)
        check("the count of rows", out.result().rows, self._bursts * len(all_ids))
        check("Muster's AUROC", out.result()["auroc"], self._auroc, outputs.EXACT)
        return seconds / (self._bursts * self._burst)

    def update(self) -> float:
        if self._idle:
            return 0
        score, label, calls = self._score, self._label, self._bursts * self._burst
        metric = BinaryAUROC(validate_args=False, sync_on_compute=False).to(self.device)
        started = self.now()
        for _ in range(calls):
            metric.update(score, label)
        seconds = self.now() - started
        check("torchmetrics' AUROC", float(metric.compute()), self._auroc, outputs.SINGLE_PRECISION)
        return seconds / calls

    def all_gather(self) -> float:
        score, group, calls = self._score, self.group, self._bursts * self._burst
        gathered = torch.zeros(self.world_size * BATCH_ROWS, device=self.device)
        parts = list(torch.split(gathered, BATCH_ROWS))
        started = self.barrier_time()
        for _ in range(calls):
            dist.all_gather(parts, score, group)
        seconds = self.now() - started
        check("the count of wrong scores", int((gathered != score.repeat(len(parts))).sum()), 0)
        return seconds / calls


def push(lab: Lab) -> Rows:
    with lab.served_team(functools.partial(Pusher, *lab.size((256, 8), (8, 2))), 2) as team:
        ours, updates, gathers = interleave(
            lab.passes(9),
            lambda: team.each(Pusher.push)[-1],
            lambda: team.each(Pusher.update)[-1],
            lambda: team.each(Pusher.all_gather)[-1],
        )
        route, collective = team.each(Pusher.route)[-1], team.each(Pusher.collective)[-1]
    work = f"Python `push` of id, score and label, {BATCH_ROWS:,} rows, over {route}"
    yield Row(work, "torchmetrics `update`", "s", ours, updates, less(5))
    yield Row(
        work, f"{collective} `all_gather` of the scores, 2 ranks", "s", ours, gathers, less(50)
    )
