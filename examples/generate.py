"""Collects generated token sequences, of every length, on rank 0 alone.

    torchrun --nproc-per-node 3 examples/generate.py

With all_gather, code under `if rank == 0` hangs, and without the `if` the metric runs on every
rank. Here any rank may ask for the result, and the metric runs once.
"""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

import muster

PROMPTS = torch.arange(1, 24)


def generate(prompt: int) -> torch.Tensor:
    """Stands in for a model: the Collatz sequence, cut off at 16 tokens."""
    return torch.tensor(reference(prompt)[:16])


def reference(prompt: int) -> list[int]:
    return (
        [1] if prompt == 1 else [prompt, *reference(3 * prompt + 1 if prompt % 2 else prompt // 2)]
    )


def exact_match(table: muster.Table) -> float:
    print(f"scoring {len(table)} sequences")
    pairs = zip(table["output"], table["label"], strict=True)
    return sum(output.tolist() == label.tolist() for output, label in pairs) / len(table)


dist.init_process_group("gloo")
loader = DataLoader(PROMPTS, batch_size=4, sampler=DistributedSampler(PROMPTS))

with muster.open("generations", metrics=[exact_match]) as out:
    for batch in out.iterate(loader):
        prompts = batch.tolist()
        out.push(output=[generate(p) for p in prompts], label=[reference(p) for p in prompts])

if dist.get_rank() == 0:
    result = out.result()
    print(f"exact match {result['exact_match']:.4f}; {result.duplicates} padding row removed")
    print("the sixth:", result.table()["output"][5].tolist())
dist.destroy_process_group()
