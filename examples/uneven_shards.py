"""A metric over the whole dataset, and all predictions back, from shards of 7, 0 and 4 rows.

torchrun --nproc-per-node 3 examples/uneven_shards.py
"""

import torch
import torch.distributed as dist

import muster

SCORES = torch.tensor([0.1, 0.8, 0.6, 0.4, 0.9, 0.3, 0.7, 0.2, 0.55, 0.5, 0.95])
LABELS = torch.tensor([0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1])

dist.init_process_group("gloo")
mine = torch.arange(11).split([7, 0, 4])[dist.get_rank()]

with muster.open("test", metrics={"auc": "auroc(score, label)"}, expected_rows=11) as out:
    for ids in mine.split(3):
        out.push(id=ids, score=SCORES[ids], label=LABELS[ids])

result = out.result()
print(
    f"rank {dist.get_rank()} pushed {len(mine)} rows and reads AUROC {result['auc']:.4f}\n", end=""
)
if dist.get_rank() == 0:
    print(
        f"predictions: {[round(score, 2) for score in result.table()['score'].tolist()]}\n", end=""
    )
dist.destroy_process_group()
