"""Exact NDCG@10 and recall@10 over a stream that is dealt to the ranks round robin.

    torchrun --nproc-per-node 2 examples/recommender.py [BATCHES_PER_RANK]

The stream has no length, the ranks get different numbers of batches, and a user's candidates are
spread over all of them. There is no barrier and no gather, so no rank can fall out of step.
"""

import sys
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset

import muster

ROWS, USERS = 1024, 20_000
METRICS = {
    "ndcg": "ndcg(score, clicked, group=user, k=10)",
    "recall": "recall_at(score, clicked, group=user, k=10)",
}


class Impressions(IterableDataset[dict[str, torch.Tensor]]):
    """Synthetic candidates, of which those with larger features are more often clicked."""

    def __init__(self, batches: int, rank: int, ranks: int) -> None:
        self.numbers = range(rank, batches, ranks)

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        for number in self.numbers:
            chance = torch.Generator().manual_seed(number)
            features = torch.randn(ROWS, 4, generator=chance)
            yield {
                "id": torch.arange(ROWS) + number * ROWS,
                "user": torch.randint(USERS, (ROWS,), generator=chance),
                "features": features,
                "clicked": features.sum(1) + torch.randn(ROWS, generator=chance) > 3,
            }


def make_model() -> torch.nn.Module:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1))
    torch.nn.init.uniform_(model[1].weight, 0.5, 1.5)
    return model.eval()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    batches = int(sys.argv[1] if len(sys.argv) > 1 else 1000) * ranks + 1
    # The unwrapped module, because DDP's forward broadcasts the model's buffers. That is a
    # collective, in which a rank with one more batch than the others can wait for ever.
    model = DistributedDataParallel(make_model()).module

    with muster.open("val", metrics=METRICS) as out, torch.no_grad():
        for batch in DataLoader(Impressions(batches, rank, ranks), batch_size=None):
            score = model(batch.pop("features")).squeeze(1)
            out.push(batch, score=score)

    if rank == 0:
        result = out.result()
        print(f"{result.rows} rows: {dict(result)}")
    dist.destroy_process_group()
