"""What idle workers cost an aggregator, on loopback.

PYTHONPATH=build/python python tests/bench/networks.py [TRANSPORT...]
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from muster import _embedded, _native

IDLE_WORKERS = 64
IDLE_SECONDS = 20


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def measure_idle():
    """The share of a core that the aggregator takes."""
    with contextlib.ExitStack() as stack:
        for rank in range(IDLE_WORKERS):
            worker = _native.Worker(threading.get_ident(), None, None, rank, IDLE_WORKERS)
            stack.callback(worker.close, 10_000)
        before, started = cpu_seconds(os.getppid()), time.monotonic()
        time.sleep(IDLE_SECONDS)
        return (cpu_seconds(os.getppid()) - before) / (time.monotonic() - started)


def main():
    if "MUSTER_ADDRESS" in os.environ:  # the parent is `muster run`
        print(f"{os.environ['MUSTER_TRANSPORT']}: {measure_idle():.3%} of a core")
        return
    for transport in sys.argv[1:] or ["local", "tcp", "ucx"]:
        subprocess.run(
            [_embedded.PROGRAM, "run", "--", sys.executable, __file__],
            env=os.environ | {"MUSTER_TRANSPORT": transport, "UCX_NET_DEVICES": "lo"},
            check=True,
        )


if __name__ == "__main__":
    main()
