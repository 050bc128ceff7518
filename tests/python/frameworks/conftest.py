"""The frameworks take long to import, so most of these tests fork their ranks."""

import gc
import multiprocessing
import os
import pickle
from pathlib import Path

import pytest
import torch.distributed as dist

import muster
from harness import wait_until


def be_rank(function, rank, count, port):
    """Runs `function` as one rank of a gloo group, and saves what it returns."""
    os.environ.update(ACCELERATE_USE_CPU="1", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    if count > 1:  # as torchrun would
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0")
        os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_RUN_ID="0")
        dist.init_process_group("gloo")
    else:
        os.environ.update(MUSTER_WORLD_SIZE="1")  # or it could be one of a pool
    Path(f"rank-{rank}.pickle").write_bytes(pickle.dumps(function()))
    if count > 1:
        dist.barrier()  # or a rank that is still in a collective would see its peer vanish


@pytest.fixture
def on_ranks(launch):
    """Calls a function in each process of a gloo group, and gives what each returned."""

    def run(count, function):
        fork, port = multiprocessing.get_context("fork"), launch.free_port()
        ranks = [
            fork.Process(target=be_rank, args=(function, r, count, port)) for r in range(count)
        ]
        for rank in ranks:
            rank.start()

        def all_ended_or_one_failed():
            statuses = [rank.exitcode for rank in ranks]
            return any(statuses) or None not in statuses

        try:
            wait_until(all_ended_or_one_failed, lambda: "the ranks to end")
        finally:
            for rank in ranks:
                rank.kill()
        assert [rank.exitcode for rank in ranks] == [0] * count, "see the ranks' stderr"
        return [pickle.loads(Path(f"rank-{rank}.pickle").read_bytes()) for rank in range(count)]

    return run


@pytest.fixture
def collectives():
    """Counts the collectives in a call. The group numbers them, so even DDP's in C++ are seen."""

    def so_far():
        return dist.group.WORLD._get_sequence_number_for_group() if dist.is_initialized() else 0

    def count(call):
        before = so_far()
        call()
        return so_far() - before

    return count


@pytest.fixture
def count_new_holders():
    """Counts the test's objects that hold a pass's rows, with the cycle collector off."""

    def count():
        holders = muster.Dataset, muster.Result, muster.Table
        return sum(issubclass(type(each), holders) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    before = count()
    yield lambda: count() - before
    gc.enable()
