"""A rank that runs each line of its input, a JSON string of statements, and then says "done"."""

import faulthandler
import json
import os
import resource
import sys

import numpy as np

import muster
from harness import DEADLINE_SECONDS
from muster import _native

RANK, WORLD = int(os.environ["MUSTER_RANK"]), int(os.environ["MUSTER_WORLD_SIZE"])


def push(out, rows, wrong=0, first=0):
    """Pushes that many of this rank's rows. Labels alternate, and the first `wrong` are missed."""
    index = np.arange(first, first + rows)
    label = index % 2
    guess = np.where(index < wrong, 1 - label, label)
    out.push(id=index * WORLD + RANK, label=label, guess=guess, score=0.25 + guess / 2)
    out.flush()


def crowd(world_size, rows_of):
    """Has this one process be all the ranks of a job, and returns their open datasets."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    datasets = []
    for rank in range(world_size):
        worker = _native.WorkerHandle(0, rank=rank, world_size=world_size)
        out = _native.DatasetHandle.open(worker, "val", [], (), 0, world_size, 0, 600_000)
        out.push(id=np.arange(rows_of(rank)) * world_size + rank)
        datasets.append(out)
    return datasets


scope = {"muster": muster, "np": np, "push": push, "crowd": crowd, "RANK": RANK, "WORLD": WORLD}
for line in sys.stdin:
    faulthandler.dump_traceback_later(DEADLINE_SECONDS, exit=True)
    exec(json.loads(line), scope)
    faulthandler.cancel_dump_traceback_later()
    print("done", flush=True)
