"""A user's evaluation, whose rank 0 prints "RANKS ROWS SUM". The ranks' shares are uneven.

It takes its share by the launcher that the test names in LAUNCHER, and Muster finds the ranks by
itself. So the rows are whole only if the two agree.
"""

import os

import numpy as np

import muster

SAMPLES = 101


def evaluate(rank, ranks):
    mine = np.arange(rank, SAMPLES, ranks)
    metrics = {"rows": lambda table: len(table["x"]), "sum": "sum(x)"}
    with muster.open("val", metrics) as out:
        out.push(id=mine, x=mine * int(os.getenv("SCALE", "1")))
    result = out.result()
    if rank == 0:
        print(ranks, result["rows"], int(result["sum"]))


def evaluate_in_group(rank, ranks, method="env://"):
    import torch.distributed as dist

    dist.init_process_group("gloo", method, rank=rank, world_size=ranks)
    evaluate(rank, ranks)
    dist.destroy_process_group()


if __name__ == "__main__":
    match os.getenv("LAUNCHER"):
        case "srun":
            evaluate(int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"]))
        case "torchrun":
            evaluate(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        case "script":
            evaluate_in_group(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        case "spawn":
            import torch.multiprocessing as mp

            mp.start_processes(
                evaluate_in_group, (2, "tcp://127.0.0.1:29501"), 2, start_method="fork"
            )
        case _:
            evaluate(0, 1)
