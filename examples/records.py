"""Saves one record for each patient, from all ranks, in one file.

    torchrun --nproc-per-node 2 examples/records.py patients.parquet

No rank asks for the result. The file is written when the last one has finished.
"""

import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

import muster

# Synthetic scans, whose "liver" is the bright voxels.
torch.manual_seed(0)
patients = [{"patient": f"case-{number:03}", "scan": torch.rand(8, 8, 8)} for number in range(7)]


def dice(predicted: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    return 2 * (predicted & truth).sum() / (predicted.sum() + truth.sum())


dist.init_process_group("gloo")
loader = DataLoader(patients, batch_size=None, sampler=DistributedSampler(patients))

with muster.open("test", key="patient", save=sys.argv[1]) as out:
    for case in loader:
        started = time.perf_counter()
        scan = case["scan"]
        scores = {"liver": dice(scan > 0.45, scan > 0.5), "tumour": dice(scan > 0.85, scan > 0.9)}
        out.push_row(patient=case["patient"], seconds=time.perf_counter() - started, dice=scores)
dist.destroy_process_group()
