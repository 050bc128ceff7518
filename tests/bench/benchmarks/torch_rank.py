"""A rank that has both Muster and torch.distributed."""

import datetime
import os
import time
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import muster
from benchmarks import host
from benchmarks.team import ANSWER_TIMEOUT_SECONDS, Rank


class TorchRank(Rank):
    """Its tensors are on a GPU if there are two hosts that have one, unless `gpu` is false."""

    def __init__(self, gpu: bool = True) -> None:
        self.rank = int(os.environ["MUSTER_RANK"])
        self.world_size = int(os.environ["MUSTER_WORLD_SIZE"])
        self.spans_hosts = os.environ["BENCH_HOSTS"] == "2"
        own_cores = max(host.cores() // (1 if self.spans_hosts else self.world_size), 1)
        torch.set_num_threads(int(os.environ.get("BENCH_THREADS") or own_cores))
        dist.init_process_group(
            "gloo",
            init_method=f"tcp://{os.environ['BENCH_STORE']}",
            rank=self.rank,
            world_size=self.world_size,
            timeout=datetime.timedelta(seconds=ANSWER_TIMEOUT_SECONDS),
        )
        self.device = torch.device("cpu")
        self.group: Any = dist.group.WORLD
        if gpu and self.spans_hosts and self._all_have_gpus():
            self.device = torch.device("cuda", 0)
            torch.cuda.set_device(self.device)
            self.group = dist.new_group(backend="nccl")
        # Neither side's logging in is timed. NCCL's is in its first collective.
        dist.all_reduce(torch.zeros(1, device=self.device), group=self.group)
        with muster.open("login", key=None) as out:
            out.push(zero=torch.zeros(1, device=self.device))
        out.result()
        self._login = out

    def _all_have_gpus(self) -> bool:
        count = torch.tensor(int(torch.cuda.is_available() and dist.is_nccl_available()))
        dist.all_reduce(count)
        return int(count) == self.world_size

    def collective(self) -> str:
        return "NCCL" if self.device.type == "cuda" else "gloo"

    def route(self) -> str:
        """How this rank's rows travel."""
        stats = self._login.stats()
        from_gpu = f", from a GPU by `{stats['gpu_path']}`" if stats["gpu_path"] else ""
        return f"`{stats['transport']}`{from_gpu}"

    def tensor(self, array: np.ndarray[Any, Any]) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def now(self) -> float:
        """The time once the GPU, if there is one, has caught up."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def barrier_time(self) -> float:
        """The time once every rank has got here."""
        self.now()
        dist.barrier()
        return time.perf_counter()

    def close(self) -> None:
        dist.destroy_process_group()
