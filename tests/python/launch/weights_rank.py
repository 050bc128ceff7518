"""One of two ranks, which pushes the number of its run as its model's weights.

    weights_rank.py RUN    # or "auto", for torchrun's attempt

In run 1, rank 0 finishes, and then rank 1 dies before it connects. In later runs rank 1 finishes
first, and then rank 0 opens and prints the weights in its result. With WAIT_FOR_EXIT set, rank 0
opens only once rank 1's process has gone.
"""

import os
import sys
from pathlib import Path

import muster
from harness import DEADLINE_SECONDS, wait_until


def evaluate(rank, run):
    finished = Path(f"finished-{run}")
    if rank == (1 if run == 1 else 0):
        wait_until(lambda: finished.exists() and finished.read_text())
        if run == 1:
            os._exit(9)
        if os.environ.get("WAIT_FOR_EXIT"):
            wait_until(lambda: not Path("/proc", finished.read_text(), "fd", "1").exists())
    with muster.open("val") as out:
        out.push(id=[rank], weights=[run])
    out.flush()
    finished.write_text(str(os.getpid()))
    if rank == 0 and run > 1:
        result = out.result(DEADLINE_SECONDS)
        print("step", result.step, "weights", result.table()["weights"].tolist(), flush=True)


if __name__ == "__main__":
    names = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "MUSTER_RANK"]
    rank = next(int(os.environ[name]) for name in names if name in os.environ)
    run = sys.argv[1]
    evaluate(rank, 1 + int(os.environ["TORCHELASTIC_RESTART_COUNT"]) if run == "auto" else int(run))
