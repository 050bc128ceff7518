"""A result holds its rows for as long as the program holds it, and no longer."""

import sys

import numpy as np
import pytest

import muster
from harness import DEADLINE_SECONDS, wait_until


def run_pass(base, name="val", rows=2, **options):
    with muster.open(name, "mean(x)", **options) as out:
        out.push(id=np.arange(rows), x=base + np.arange(rows))
    out.result(DEADLINE_SECONDS)
    return out


def steps_with_rows(server):
    datasets = server.api("datasets", limit=1000)["datasets"]
    return sorted(dataset["step"] for dataset in datasets if dataset["has_rows"])


def test_each_kind_of_object_holds_its_rows():
    result = run_pass(0, "kinds").result()
    table = run_pass(10, "kinds").result().table()
    rows = iter(run_pass(20, "kinds").result().table())
    with muster.open("kinds", "mean(x)") as unasked:
        unasked.push(id=[0, 1], x=[30, 31])
    for _ in range(4):
        run_pass(90, "kinds")
    assert result.eval("sum(x)") == 1
    assert table["x"].tolist() == [10, 11]
    assert [row["x"] for row in rows] == [20, 21]
    assert unasked.result().table()["x"].tolist() == [30, 31]


@pytest.mark.parametrize("name", ["val", "val {}"])
def test_all_of_many_results_fit_in_little_memory_and_few_descriptors(launch, name):
    # The indexes alone are twice the memory budget, and the rows four times.
    source = """
        import resource, sys
        import numpy as np
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        ids, history = np.arange(20_000), []
        for epoch in range(200):
            with muster.open(sys.argv[1].format(epoch), "mean(x)") as out:
                out.push(id=ids[::-1], x=ids[::-1] + epoch)
            history.append(out.result())
        for epoch, result in enumerate(history):
            assert np.array_equal(result.table()["x"], ids + epoch)
            assert result.eval("spearman(x, id)") == 1
    """
    assert launch.python(source, name, MUSTER_MEMORY="16M").stderr == ""


def test_an_embedded_aggregator_frees_the_passes_that_were_let_go(launch):
    source = """
        import gc, os, subprocess, sys
        gc.disable()  # a cycle must not be what holds a pass
        def has_rows(step):
            command = sys.executable, "-m", "muster", "export", "val", "-", "--step", str(step)
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0 or "MUSTER_KEEP" in done.stderr, done.stderr
            return done.returncode == 0
        with muster.serve():
            for epoch in range(5):
                with muster.open("val", {"n": len}, save="last.jsonl") as out:
                    for batch in out.iterate([[1], [2]], expect=False):
                        out.push(id=batch, x=batch)
                result = out.result()
                result.table()["x"]
                best = result if epoch == 1 else globals().get("best")
            print([has_rows(step) for step in range(5)])
    """
    assert launch.python(source).stdout == "[False, True, False, True, True]\n"


@pytest.mark.parametrize(("keep", "first_with_rows"), [({}, 6), ({"MUSTER_KEEP": "2"}, 1)])
def test_a_new_name_for_each_epoch_is_bounded_too(launch, keep, first_with_rows):
    source = """
        import subprocess, sys
        def has_rows(epoch):
            command = sys.executable, "-m", "muster", "export", f"val {epoch}", "-"
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0 or "64 in all" in done.stderr, done.stderr
            return done.returncode == 0
        def evaluate(name):
            with muster.open(name) as out:
                out.push(id=[0], x=[1])
            return out.result()
        with muster.serve():
            held = evaluate("val 0")
            for epoch in range(1, 70):
                evaluate(f"val {epoch}")
            last = evaluate("last")
            print([epoch for epoch in (0, 1, 5, 6) if has_rows(epoch)])
    """
    expected = [0, *(epoch for epoch in (1, 5, 6) if epoch >= first_with_rows)]
    assert launch.python(source, **keep).stdout == f"{expected}\n"


def test_the_spill_file_gives_back_and_reuses_its_space(serve):
    server = serve("--keep", "1")
    server.run_python(f"""
        import collections, os, pathlib, time
        def spill_files():
            links = pathlib.Path("/proc/{server.process.pid}/fd").iterdir()
            return [link.stat() for link in links if link.is_file() and not link.stat().st_nlink
                    and "memfd" not in os.readlink(link)]
        def wait_until(condition):
            deadline = time.monotonic() + {DEADLINE_SECONDS}
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.002)
        ids, recent = np.arange(2**16), collections.deque(maxlen=3)  # 1 MiB a pass
        for epoch in range(40):
            with muster.open("val") as out:
                out.push(id=ids, x=ids + epoch)
            recent.append(out.result())
            first = recent[0] if epoch == 0 else first
            wanted = min(epoch, 3) * 2**20
            wait_until(lambda: 0 <= sum(f.st_blocks for f in spill_files()) * 512 - wanted < 2**19)
        assert spill_files()[0].st_size < 10 * 2**20
        assert np.array_equal(first.table()["x"], ids)
        assert np.array_equal(recent[0].table()["x"], ids + 37)
    """)
    wait_until(lambda: steps_with_rows(server) == [39])


def test_a_serve_blocks_aggregator_lasts_as_long_as_its_results_are_held(launch):
    source = """
        import contextlib, gc, os
        gc.disable()
        def count_children():
            return len(open(f"/proc/self/task/{os.getpid()}/children").read().split())
        def evaluate(x):
            with muster.open("val") as out:
                out.push(id=[0], x=[x])
            return out
        with muster.serve():
            evaluate(0).result()
        assert count_children() == 0
        with muster.serve():
            folds = [evaluate(x).result() for x in range(4)]
            unasked = evaluate(4)
        with contextlib.suppress(ZeroDivisionError), muster.serve():
            before_the_error = evaluate(5).result()
            1 / 0
        assert "MUSTER_ADDRESS" not in os.environ
        held = [*folds, unasked.result(), before_the_error]
        assert [result.table()["x"][0] for result in held] == [0, 1, 2, 3, 4, 5]
        assert count_children() == 2
        del held, folds, unasked
        assert count_children() == 1
    """
    assert launch.python(source).stderr == ""
    wait_until(lambda: not launch.survivors())


def test_held_results_are_readable_in_any_exit_handler(launch):
    source = """
import atexit
results = []
def read():
    print([int(result.table()["x"][0]) for result in results])
atexit.register(read)
import muster
for fold in range(4):
    with muster.open("val") as out:
        out.push(id=[0], x=[fold])
    results.append(out.result())
atexit.register(read)
"""
    done = launch.run(sys.executable, "-c", source)
    assert (done.stdout, done.stderr) == ("[0, 1, 2, 3]\n" * 2, "")


def test_an_arrow_stream_alone_keeps_a_serve_blocks_aggregator(launch):
    source = """
        import os, pyarrow
        with muster.serve():
            with muster.open("val") as out:
                out.push(id=[0, 1], x=[3, 4])
            reader = pyarrow.RecordBatchReader.from_stream(out.result().table())
            del out
        rows = reader.read_all()
        del reader
        while open(f"/proc/self/task/{os.getpid()}/children").read():
            os.sched_yield()
        print(rows["x"].to_pylist())
    """
    done = launch.python(source)
    assert (done.stdout, done.stderr) == ("[3, 4]\n", "")


def test_nobody_waits_for_a_process_that_has_left_its_serve_block(launch):
    source = """
        import contextlib, multiprocessing, threading, pytest
        def evaluate(rank, name, metrics=()):
            with muster.open(name, metrics, rank=rank, world_size=2) as out:
                out.push(id=[rank], x=[1])
            return out
        def child():
            evaluate(1, "first")
            out = evaluate(1, "second")
            has_pushed.set()
            with pytest.raises(muster.Incomplete, match="rank 0 .* muster.serve block ended"):
                out.result()
        has_pushed = multiprocessing.get_context("fork").Event()
        process = multiprocessing.get_context("fork").Process(target=child)
        with contextlib.suppress(ZeroDivisionError), muster.serve():
            process.start()
            out = evaluate(0, "first", {"endless": lambda table: threading.Event().wait()})
            has_pushed.wait()
            1 / 0
        process.join()
        assert process.exitcode == 0
        with pytest.raises(muster.MetricError):
            out.result()["endless"]
        assert out.result().table()["id"].tolist() == [0, 1]
    """
    launch.python(source)


def test_a_result_that_is_held_to_the_very_end_prints_nothing(launch):
    source = """
        import os
        with muster.serve():
            with muster.open("val") as out:
                out.push(id=[0], x=[1])
            os.held = out.result()  # which is freed after the rest of that module
    """
    assert launch.python(source).stderr == ""
    wait_until(lambda: not launch.survivors())


def test_a_serve_blocks_aggregator_ends_when_its_process_runs_another_program(launch):
    source = """
        import os, sys
        with muster.serve():
            with muster.open("val") as out:
                out.push(id=[0], x=[1])
        os.execv(sys.executable, [sys.executable, "-c", "import os; print(os.wait()[1])"])
    """
    assert launch.python(source).stdout == "0\n"
