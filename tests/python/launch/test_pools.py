"""Programs with no launcher: process pools, `muster.serve`, and ranks that are given to `open`."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import muster
from harness import DEADLINE_SECONDS, run_muster, wait_until

# Defines `pools()`, which yields each kind of pool's `map`.
POOLS = """
        import multiprocessing, os, joblib, pytest
        from concurrent.futures import ProcessPoolExecutor
        def pools():
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    yield lambda task, items: pool.map(task, items, chunksize=1)
            with ProcessPoolExecutor(2) as pool:
                yield lambda task, items: list(pool.map(task, items))
            yield lambda task, items: joblib.Parallel(2)(map(joblib.delayed(task), items))
"""


@pytest.mark.parametrize("variables", [{}, {"RANK": "0", "WORLD_SIZE": "2"}], ids=["alone", "rank"])
def test_a_pools_worker_does_not_report_its_own_shard(launch, server, variables):
    script = f"""{POOLS}
        def shard(x, **options):
            with muster.open("val", "mean(x)", **options) as out:
                out.push(id=[x], x=[float(x)])
            return out.result()["mean"]
        def whole(x):
            return shard(x, rank=0, world_size=1)
        if __name__ == "__main__":
            for pool_map in pools():
                with pytest.raises(muster.Invalid, match=r"pass rank= and world_size=.*ranks=1"):
                    pool_map(shard, [0, 1])
                assert pool_map(whole, [0, 1]) == [0, 1]
    """
    launch.python(script, **variables, **(server.variables if variables else {}))


def test_a_process_for_each_shard_is_refused_unless_it_says_what_it_is(launch):
    launch.python("""
        import multiprocessing, os, pytest
        def shard():
            with pytest.raises(muster.Invalid, match="does not know its rank"):
                muster.open("val")
            muster.open("val", ranks=1).finish()
            os.environ.update(MUSTER_WORLD_SIZE="1")
            muster.open("val").finish()
        child = multiprocessing.get_context("fork").Process(target=shard)
        child.start()
        child.join()
        assert child.exitcode == 0
    """)


def test_every_kind_of_pool_gives_the_whole_metric_in_block_after_block(launch):
    script = f"""{POOLS}
        def shard(task):
            rank, weights = task
            with muster.open("val", "mean(x)", rank=rank, world_size=2) as out:
                out.push(id=[rank], x=[10.0 * weights + rank])
            return out.step, out.result()["mean"]
        def alone(_):
            with muster.open("own", ranks=1) as out:
                out.push(x=[1])
            return out.result().rows
        if __name__ == "__main__":
            # joblib makes its workers in the first block, and keeps them. The others are older.
            for pool_map in pools():
                for _ in range(2):
                    with muster.serve():
                        for step, ranks in enumerate([(0, 1), (1, 0), (1, 0), (0, 1)]):
                            tasks = [(rank, step) for rank in ranks]
                            assert pool_map(shard, tasks) == [(step, 10 * step + 0.5)] * 2
                assert pool_map(alone, [0, 1]) == [1, 1]
            assert "MUSTER_ADDRESS" not in os.environ
    """
    assert launch.python(script, MUSTER_LAUNCH="outer").stderr == ""
    assert os.listdir(launch.temporary) == []


def test_more_ranks_than_workers_reach_the_parent_though_the_pool_is_ended_abruptly(launch):
    done = launch.python("""
        import multiprocessing
        def shard(rank):
            with muster.open("val", "sum(x)", rank=rank, world_size=6, save="val.csv") as out:
                out.push(id=[rank], x=[rank])
            return out if rank == 0 else None
        with muster.serve():
            with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=2) as pool:
                pool.map(shard, range(1, 6), chunksize=1)
            print(shard(0).result()["sum"])
    """)
    assert done.stdout == "15.0\n"
    assert len(Path("val.csv").read_text().splitlines()) == 7


def test_a_pool_that_broke_in_a_pass_is_not_retried_out_of_step(launch):
    launch.python("""
        import os, pytest
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
        def shard(rank):
            with muster.open("val", rank=rank, world_size=3) as out:
                out.push(id=[rank])
                if rank == 1:
                    os._exit(9)
        if __name__ == "__main__":
            cure = "retry in a new muster.serve block"
            with muster.serve():
                with ProcessPoolExecutor(1) as pool, pytest.raises(BrokenExecutor):
                    list(pool.map(shard, range(3)))
                with ProcessPoolExecutor(1) as pool:
                    for rank in (2, 0):
                        with pytest.raises(muster.Invalid, match=cure):
                            pool.submit(shard, rank).result()
    """)


def test_the_blocks_end_waits_for_a_file_that_a_worker_is_saving(launch):
    done = launch.python("""
        import os
        from concurrent.futures import ProcessPoolExecutor
        def shard(rank):
            with muster.open("val", [len], rank=rank, world_size=2, save="val.csv") as out:
                out.push(id=[rank])
        if __name__ == "__main__":
            with ProcessPoolExecutor(2) as pool:
                with muster.serve():
                    list(pool.map(shard, range(2)))
                print(open("val.csv").read(), end="")
    """)
    assert (done.stdout, done.stderr) == ('"id"\n0\n1\n', "")


def test_a_block_that_is_killed_leaves_no_process_or_file(launch):
    script = launch.script("""
        with muster.serve():
            print("serving", flush=True)
            input()
    """)
    process = launch.start(sys.executable, script)
    assert process.stdout.readline() == "serving\n"
    (published,) = launch.temporary.iterdir()
    assert published.stat().st_mode & 0o777 == 0o600
    process.send_signal(signal.SIGKILL)
    wait_until(lambda: not launch.survivors())
    assert os.listdir(launch.temporary) == []


def test_threads_may_be_the_ranks_and_other_programs_find_the_aggregator(monkeypatch):
    def shard(rank):
        with muster.open("val", "sum(x)", rank=rank, world_size=3) as out:
            out.push(id=[rank], x=[rank + 1])
        return out.result(DEADLINE_SECONDS)["sum"]

    monkeypatch.setenv("MUSTER_ADDRESS", "127.0.0.1:1")
    with muster.serve() as variables, ThreadPoolExecutor(3) as threads:
        assert variables.items() <= os.environ.items()
        assert list(threads.map(shard, range(3))) == [6, 6, 6]
        assert "val" in run_muster("ls").stdout
        with pytest.raises(muster.Invalid, match="already in"), muster.serve():
            pass
    assert os.environ["MUSTER_ADDRESS"] == "127.0.0.1:1"


def test_a_block_that_leaves_a_dataset_unfinished_fails(capfd):
    with pytest.raises(muster.Error, match="were lost"), muster.serve():
        muster.open("val").push(x=[1])
    assert "was never finished" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ({"rank": 0}, "both rank and world_size"),
        ({"world_size": 2}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "rank must"),
        ({"rank": 0, "world_size": 0}, "world_size must"),
        ({"rank": 0, "world_size": 2}, r"with muster.serve\(\)"),
    ],
)
def test_a_place_that_cannot_work_is_refused(place, words):
    with pytest.raises(muster.Invalid, match=words):
        muster.open("val", **place)
