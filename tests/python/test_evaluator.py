"""A Python metric gives what a plain call at `finish` gives, while the script goes on."""

import errno
import gc
import os
import sysconfig
import textwrap
import weakref
from pathlib import Path

import numpy as np
import pytest

import muster

# `check` compares metrics with plain calls. They wait behind a gate until `later` has run.
CHECK = """
    import os
    from harness import wait_until

    def check(*metrics, during=lambda: None, later=lambda: None):
        gate = os.path.abspath("gate")
        named = {str(index): metric for index, metric in enumerate(metrics)}
        wait = lambda table: wait_until(lambda: os.path.exists(gate)) and 0
        with muster.open("val", {"gate": wait, **named}, metric_timeout=100) as out:
            out.push(x=[1.0, 2.0, 3.0])
            during()
        table = out.peek().table()
        expected = [metric(table) for metric in metrics]
        later()
        open(gate, "w").close()
        got = [out.result()[name] for name in named]
        assert got == expected, (got, expected)
        os.remove(gate)
        return got
"""

# Polars' threads are not in a fork, so a metric that calls this runs in a new interpreter.
POLARS = """
    import polars as pl

    def polars(table):
        return pl.DataFrame(table).group_by(pl.col("x") > 1).len().sort("x")["len"].to_list()

    polars({"x": [1.0]})
"""


def run_quietly(launch, *sources, **variables):
    done = launch.python("".join(map(textwrap.dedent, (CHECK, *sources))), **variables)
    assert [line for line in done.stderr.splitlines() if "still waiting" not in line] == []
    return done.stdout


@pytest.mark.parametrize("first", ["len", "polars"])
def test_a_metric_sees_the_state_at_finish(launch, first):
    Path("settings.py").write_text(
        "import threading\nLOCK = threading.Lock()\nLEVEL = 1\nclass Config:\n    size = 1\n"
        "def level():\n    with LOCK:\n        return LEVEL, Config.size"
    )
    source = f"""
        import random, numpy as np, settings
        answers = {{}}

        def metric(table):
            {first}(table)
            seen = [*settings.level(), len(answers), os.environ["MODE"], os.getcwd()]
            return [*seen, random.random(), np.random.rand()]

        def change(number):
            settings.LEVEL = settings.Config.size = answers[number] = number
            os.environ["MODE"] = str(number)
            os.mkdir(str(number))
            os.chdir(str(number))
            random.seed(number)
            np.random.seed(number)

        (got,) = check(metric, during=lambda: change(2), later=lambda: change(3))
        assert got[:4] == [2, 2, 1, "2"]
        assert random.random() == random.Random(3).random()
    """
    run_quietly(launch, POLARS, source)


def test_torch_has_its_weights_seed_modes_and_threads(launch):
    source = """
        import torch
        torch.set_num_threads(3)
        torch.set_default_dtype(torch.float64)
        model = torch.nn.Linear(300, 300, dtype=torch.float32)
        train = lambda: model.weight.data.add_(torch.ones(300, 300))
        train()
        shared = torch.ones(1).share_memory_()

        def metric(table):
            output = model(torch.rand(300, 300, dtype=torch.float32))
            modes = [output.requires_grad, str(output.dtype), str(torch.ones(1).dtype)]
            return [*modes, torch.get_num_threads(), output.double().sum().item()]

        workers = dict(num_workers=1, persistent_workers=True, collate_fn=lambda _: os.getppid())
        loader = torch.utils.data.DataLoader([0], **workers)
        has_own_workers = lambda table: list(loader) == [os.getpid()]
        assert check(has_own_workers, during=lambda: list(loader)) == [True]

        def in_fork(table):
            return [*metric(table), torch.backends.cudnn.benchmark, shared.item()]

        with torch.no_grad(), torch.autocast("cpu"):
            check(lambda table: [polars(table), metric(table)], later=train)
            torch.backends.cudnn.benchmark = True
            check(in_fork, later=lambda: (train(), shared.add_(1)))
    """
    run_quietly(launch, POLARS, source)


@pytest.mark.parametrize("first", ["len", "polars"])
def test_pools_run_the_scripts_functions_and_classes(launch, first):
    source = f"""
        import multiprocessing, joblib, numpy
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

        class Box:
            def __init__(self, value):
                self.value = value

        def double(box):
            return Box(2 * box.value)

        def by_joblib(function, boxes):
            return joblib.Parallel(2)(map(joblib.delayed(function), boxes))

        def by_new_pool(method):
            def apply(function, boxes):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    return pool.map(function, boxes)
            return apply

        def metric(table):
            {first}(table)
            boxes = list(map(Box, table["x"].tolist()))
            return [[box.value for box in apply(double, boxes)] for apply in ways]

        if __name__ == "__main__":
            a, b, c = multiprocessing.Pool(1), ProcessPoolExecutor(1), ThreadPoolExecutor()
            with a, b, c:
                ways = [a.map, b.map, c.map, by_joblib]
                ways += map(by_new_pool, multiprocessing.get_all_start_methods())
                metric({{"x": numpy.ones(1)}})
                assert check(metric) == [[[2, 4, 6]] * 7]
                assert a.map(abs, [-1]) == list(b.map(abs, [-1])) == [1]
    """
    run_quietly(launch, POLARS, source)


def test_what_cannot_be_pickled_works_and_output_is_not_repeated(launch):
    source = """
        import atexit, sqlite3
        atexit.register(print, "exit")
        database = sqlite3.connect(":memory:")
        with open("lines", "w") as file:
            file.write("abc")
        file = open("lines", "rb", 0)
        file.read(1)

        def metric(table):
            print("metric")
            return [database.execute("SELECT 7").fetchone()[0], file.read(1).decode()]

        print("before")
        assert check(metric) == [[7, "b"]]
        assert file.read() == b"c"
    """
    assert sorted(run_quietly(launch, source).split()) == ["before", "exit", "metric", "metric"]


def test_a_lock_that_another_thread_held_is_no_obstacle(launch):
    launch.python("""
        import sqlite3, threading
        lock, database = threading.Lock(), sqlite3.connect(":memory:")
        def locks(table):
            with lock:
                return len(table)
        metrics = {"locks": locks, "stuck": lambda table: locks(table) and bool(database)}
        with lock, muster.open("val", metrics) as out:
            out.push(x=[1])
        assert out.result()["locks"] == 1
        error = out.result().metrics["stuck"].error
        assert all(text in error for text in ("deadlocked", "in locks", "sqlite3.Conn")), error
    """)


def test_a_thread_that_wakes_now_and_then_does_not_hide_a_deadlock(launch):
    source = """
        import threading
        muster._evaluator.deadlock._STALL_SECONDS = 0.5
        lock = threading.Lock()

        def metric(table):
            threading.Thread(target=threading.Event().wait, args=[1000], daemon=True).start()
            with lock:
                return len(table)

        with lock, muster.open("val", [metric], metric_timeout=60) as out:
            out.push(x=[1])
        assert out.result()["metric"] == 1
    """
    run_quietly(launch, source)


def test_waiting_for_a_slow_aggregator_to_take_a_value_is_no_deadlock(launch, server):
    source = """
        import os, signal, subprocess, sys
        sys.modules["muster._evaluator.deadlock"]._STALL_SECONDS = 0.2
        def metric(table):
            print("called", flush=True)
            os.kill(int(sys.argv[1]), signal.SIGSTOP)
            resume = f"sleep 1.5; kill -CONT {sys.argv[1]}"
            subprocess.Popen(resume, shell=True, start_new_session=True)
            return 7
        with muster.open("val", {"m": metric}) as out:
            out.push(x=[1])
        print(out.result()["m"])
    """
    assert launch.python(source, server.process.pid, **server.variables).stdout == "called\n7\n"


def test_a_metric_does_not_join_the_job_or_its_collectives(launch):
    done = launch.torchrun(
        2,
        """
        import accelerate, torch, torch.distributed as dist, torchmetrics
        def joins(table):
            dist.init_process_group("gloo")
            return dist.get_world_size()
        def judged(table):
            return accelerate.Accelerator(cpu=True).gather(table.torch("x")).sum()
        def total(table):
            metric = torchmetrics.SumMetric()
            metric.update(table.torch("x") + dist.get_rank())
            return metric.compute()
        def run(metrics):
            with muster.open("val", metrics) as out:
                out.push(id=[out.stats()["rank"]], x=[2.0])
            return out.result()
        assert dict(run([joins, judged])) == {"joins": 1, "judged": 4}
        dist.init_process_group("gloo")
        sums = lambda table: dist.all_reduce(torch.ones(1))
        waits = lambda table: dist.barrier()
        result = run({"total": total, "judged": judged, "sums": sums, "waits": waits})
        assert result["total"] == result["judged"] == 4
        for name in "sums", "waits":
            assert "cannot call a collective" in result.metrics[name].error
        dist.all_reduce(ones := torch.ones(1))
        assert ones == 2
        dist.destroy_process_group()
        """,
        OMP_NUM_THREADS="1",
    )
    assert "muster" not in done.stderr


def test_a_metric_that_needs_cuda_runs_in_a_new_interpreter(launch):
    """torch is only told that it has CUDA, so this tests the choice of process and no more."""
    source = """
        import torch
        torch.cuda.is_initialized = torch.cuda._is_in_bad_fork = lambda: True
        torch.cuda.current_device, torch.cuda.get_rng_state_all = lambda: -1, list

        class OnGpu(torch.Tensor):
            is_cuda = True

        weights = torch.ones(2).as_subclass(OnGpu)
        is_fork = lambda: torch.cuda._is_in_bad_fork()

        def starts_cuda(table):
            try:
                if is_fork():
                    torch.ones(1, device="cuda")
            except Exception:
                return "caught"
            return is_fork()

        holds = lambda table: [is_fork(), weights.sum().item()]
        metrics = {"holds": holds, "starts": starts_cuda, "host": lambda _: is_fork()}
        with muster.open("val", metrics) as out:
            out.push(x=[1])
            weights += 1
        weights += 1
        assert dict(out.result()) == {"holds": [False, 4], "starts": False, "host": True}
    """
    run_quietly(launch, source)


def test_a_metrics_tensors_go_on_the_host_if_the_gpu_will_not_take_them(launch):
    """The tensor is pickled as one on a GPU that no machine has."""
    source = """
        import torch
        torch.cuda.is_initialized = lambda: True
        torch.cuda.current_device, torch.cuda.get_rng_state_all = lambda: -1, list

        class OnGpu(torch.Tensor):
            is_cuda = True

        weights = torch.ones(2).as_subclass(OnGpu)
        place = lambda storage: "cuda:99" if storage.data_ptr() == weights.data_ptr() else None
        torch.serialization.register_package(0, place, lambda storage, location: None)

        metrics = {"holds": lambda _: weights.sum().item(), "needs": lambda _: weights.to(99)}
        with muster.open("val", metrics) as out:
            out.push(x=[1])
        assert out.result()["holds"] == 2
        try:
            out.result()["needs"]
        except muster.MetricError as error:
            assert "Its GPU tensors were put on the host" in str(error), error
        else:
            assert False
    """
    run_quietly(launch, source)


def test_many_passes_wait_at_once_each_with_its_own_state():
    passes, state = [], {}
    for state["epoch"] in range(20):
        with muster.open("many", {"epoch": lambda table: state["epoch"]}) as out:
            out.push(x=[1])
        passes.append(out)
    assert [out.result()["epoch"] for out in passes] == list(range(20))


def test_a_pass_may_finish_while_an_earlier_ones_fork_is_being_closed(launch):
    source = """
        import threading
        from multiprocessing.connection import Connection
        close, closed, forked = Connection._close, threading.Event(), threading.Event()

        def close_and_pause(connection):
            close(connection)
            if threading.current_thread() is not threading.main_thread() and not closed.is_set():
                closed.set()
                forked.wait(60)

        Connection._close = close_and_pause
        with muster.open("val", {"m": len}) as out:
            out.push(x=[1])
        assert closed.wait(60)
        with muster.open("val", {"m": len}) as out:
            out.push(x=[1, 2])
        forked.set()
        assert out.result()["m"] == 2
    """
    run_quietly(launch, source)


@pytest.mark.parametrize("make", [np.arange, lambda words: 'é\n한a"' * words])
def test_a_value_of_60_mib_comes_back(make):
    with muster.open("large", {"m": lambda table: make(60 << 17)}) as out:
        out.push(x=[1])
    is_equal = np.all(out.result()["m"] == make(60 << 17))  # pytest would print both
    assert is_equal


def test_a_metrics_writes_reach_the_ranks_files_once_and_in_order(launch):
    source = """
        import csv
        log, opened = open("log.csv", "w", newline=""), []
        writer = csv.writer(log)

        def metric(table):
            writer.writerow(table["x"])
            opened.append(open("own", "a"))
            return opened[-1].write("own")

        for step in range(2):
            writer.writerow(["step", step])
            with muster.open("val", [metric]) as out:
                out.push(x=[step + 10])
            assert out.result()["metric"] == 3
            assert open("own").read() == "own" * (step + 1)
        log.close()
    """
    run_quietly(launch, source)
    assert Path("log.csv").read_text().split() == ["step,0", "10", "step,1", "11"]


@pytest.mark.parametrize("first", ["len", "polars"])
def test_a_metric_reads_an_earlier_result(launch, first):
    source = f"""
        with muster.open("base") as base:
            base.push(x=[5.0, 5.0, 8.0])
            base.flush()
            partial = base.peek()
        result = base.result()
        rows = result.table()

        def gain(table):
            {first}(table)
            gains = [(each["x"] - table["x"]).tolist() for each in (rows, result.table())]
            return [*gains, result.eval("sum(x)")]

        with muster.open("val", [gain, lambda table: partial.table()["x"]]) as out:
            out.push(x=[1.0, 2.0, 3.0])
        good, bad = out.result().metrics.values()
        assert good.value == [[4, 3, 5], [4, 3, 5], 18], good
        assert "partial result" in bad.error
    """
    run_quietly(launch, POLARS, source)


def test_jax_runs_in_a_new_interpreter_that_has_libraries_settings(launch):
    source = """
        import decimal, jax, sklearn
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_numpy_rank_promotion", "raise")
        third = jax.numpy.ones(1) / 3
        decimal.getcontext().prec = 3
        sklearn.set_config(assume_finite=True)

        def metric(table):
            settings = [str(decimal.Decimal(1) / 3), sklearn.get_config()["assume_finite"]]
            settings += [jax.config.jax_numpy_rank_promotion, jax.config.jax_debug_nans]
            return [*settings, (third * table["x"])[0].item()]

        with jax.debug_nans():
            assert check(metric) == [["0.333", True, "raise", True, 1 / 3]]
    """
    run_quietly(launch, source)


def test_a_new_interpreter_has_what_the_script_set_in_libraries(launch):
    installed = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": os.getcwd()}))
    installed.mkdir(parents=True)
    library = """
        import os, warnings
        warnings.warn("on import")
        THRESHOLD, LIMIT, _level, pid, started = 0.5, 1, 0, os.getpid(), False
        CONFIG = {"mode": "a", "hook": print, "nested": {"size": 1, "gone": 1}}
        STOP_WORDS = ["a"]
        class Scorer:
            scale = 1
        class Rounded(UserWarning):
            pass
        options = Scorer()
        def set_level(level):
            global _level
            _level = level
        def start():
            global started
            started = True
    """
    outer = """
        import inner, warnings
        from inner import CONFIG, STOP_WORDS, THRESHOLD
        DOUBLE = 2 * THRESHOLD
        def read():
            try:
                warnings.warn("rounded", inner.Rounded)
            except inner.Rounded:
                values = [inner.THRESHOLD, THRESHOLD, DOUBLE, inner.LIMIT, inner._level]
                scales = [inner.Scorer.scale, inner.options.scale]
                return [*values, *scales, CONFIG["mode"], CONFIG["nested"], STOP_WORDS]
    """
    for name, text in {"inner": library, "outer": outer, "unused": library}.items():
        (installed / f"{name}.py").write_text(textwrap.dedent(text))
    Path("own.py").write_text("import outer, inner\ninner.THRESHOLD = 0.6")
    source = f"""
        import locale, sys, warnings, pandas
        sys.path.append({str(installed)!r})
        with warnings.catch_warnings(record=True):
            import inner, outer, own, unused
        inner.THRESHOLD = unused.THRESHOLD = 0.7
        setattr(inner, "LIMIT", None)
        inner.Scorer.scale, inner.options.scale = 2, 3
        inner.CONFIG.update(mode="b", nested=dict(size=2))
        inner.STOP_WORDS.append("b")
        inner.set_level(4)
        inner.start()
        pandas.set_option("display.precision", 2)
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", unused.Rounded)
        locale.setlocale(locale.LC_NUMERIC, "C.UTF-8")

        def metric(table):
            polars(table)
            import own, pandas
            library = sys.modules["inner"]
            assert library.pid == os.getpid() and library.started == ("unused" in sys.modules)
            assert library.started == (os.getpid() == rank_pid)
            third = pandas.Series([1 / 3]).to_string(index=False)
            return [*own.outer.read(), third, locale.setlocale(locale.LC_NUMERIC)]

        rank_pid = os.getpid()
        (got,) = check(metric, later=lambda: inner.set_level(5))
        assert got[:10] == [0.7, 0.5, 1, None, 4, 2, 3, "b", dict(size=2), ["a", "b"]], got
        assert got[10:] == ["0.33", "C.UTF-8"], got
    """
    run_quietly(launch, POLARS, source, PYTHONUSERBASE=os.getcwd())


def test_imports_in_a_new_interpreter_neither_repeat_nor_undo_settings(launch):
    installed = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": os.getcwd()}))
    installed.mkdir(parents=True)
    library = """
        import logging
        log = logging.getLogger("lib")
        log.setLevel("INFO")
        TASKS, PLUGINS, CONFIG = [], [], {"score": None}
        class Scorer:
            scale = 1
        def register(task):
            assert task not in TASKS
            TASKS.append(task)
    """
    plugin = "from lib import CONFIG, Scorer\nimport lib\nlib.PLUGINS.append('plugin')"
    (installed / "lib.py").write_text(textwrap.dedent(library))
    (installed / "plugin.py").write_text(plugin)
    Path("own.py").write_text("import lib\nlib.register('mine')")
    source = f"""
        import sys
        sys.path.append({str(installed)!r})
        import lib, own, plugin
        lib.log.setLevel("ERROR")

        def metric(table):
            polars(table)
            own.lib.CONFIG["score"], lib.Scorer.scale = abs, 2
            import plugin
            lib.log.warning("silenced")
            return [lib.TASKS, lib.PLUGINS, plugin.CONFIG["score"](-3), plugin.Scorer.scale]

        assert check(metric) == [[["mine"], ["plugin"], 3, 2]]
    """
    run_quietly(launch, POLARS, source, PYTHONUSERBASE=os.getcwd())


def test_a_new_interpreter_has_torchs_switches(launch):
    source = """
        import errno, torch
        from torch.backends import cuda, cudnn

        def refuse():
            raise OSError(errno.ENOMEM, "Cannot allocate memory")

        os.fork = refuse
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        cuda.enable_flash_sdp(False)
        cuda.matmul.allow_fp16_reduced_precision_reduction = False
        cudnn.benchmark = True
        torch.set_float32_matmul_precision("medium")
        torch.set_printoptions(precision=2)
        is_new = hasattr(cudnn, "conv")
        if is_new:
            cudnn.conv.fp32_precision = "ieee"

        def metric(table):
            from torch.backends import cuda, cudnn
            product = torch.rand(2, 2) @ torch.rand(2, 2)
            return [
                [str(product.dtype), product.is_inference(), product.tolist(), str(product)],
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
                [cuda.flash_sdp_enabled(), cuda.math_sdp_enabled(), cudnn.benchmark],
                cuda.matmul.allow_fp16_reduced_precision_reduction,
                torch.get_float32_matmul_precision(),
                is_new and [each.fp32_precision for each in (cudnn.conv, cudnn.rnn, cuda.matmul)],
            ]

        with torch.inference_mode(), torch.autocast("cpu"):
            with muster.open("val", [metric]) as out:
                out.push(x=[1])
            expected = metric(None)
        assert out.result()["metric"] == expected, (out.result()["metric"], expected)
    """
    run_quietly(launch, source)


def test_the_rank_can_listen_on_its_port_again(launch):
    source = """
        import socket
        server = socket.create_server(("127.0.0.1", 0))
        address = server.getsockname()

        def is_free():
            try:
                return socket.create_server(address).close() is None
            except OSError:
                return False

        check(len, later=lambda: (server.close(), wait_until(is_free)))
    """
    run_quietly(launch, source)


def test_a_rank_that_cannot_fork_still_scores_and_saves(monkeypatch):
    def fork():
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(os, "fork", fork)
    sizes = [1]
    with muster.open("unforked", {"m": lambda table: sizes * len(table)}) as out:
        out.push(x=[1, 2])
    sizes.clear()
    assert out.result()["m"] == [1, 1]

    generator = (size for size in sizes)
    with muster.open("unforked", {"m": lambda _: list(generator)}, save="rows.csv") as out:
        out.push(x=[1])
    assert "cannot fork rank 0" in out.result().metrics["m"].error
    assert Path("rows.csv").read_text().split() == ['"x"', "1"]


def test_finish_waits_while_many_passes_await_their_metrics(launch):
    source = """
        import multiprocessing, sys
        gate = multiprocessing.Event()

        class OpensGate:
            flush = lambda self: None
            write = lambda self, text: "earlier passes" in text and gate.set()

        muster._base.deadlines._FIRST_REPORT_SECONDS = 0.1
        sys.stderr, passes = OpensGate(), []
        while not gate.is_set() and len(passes) < 100:
            with muster.open("val", {"m": lambda table: gate.wait(100)}) as out:
                out.push(x=[1])
            passes.append(out)
        sys.stderr = sys.__stderr__
        assert 32 <= len(passes) < 100
        assert all(out.result()["m"] for out in passes)
    """
    run_quietly(launch, source)


def test_finish_keeps_none_of_the_scripts_objects_alive():
    tensor = type("Tensor", (), {})()
    reference = weakref.ref(tensor)
    gc.disable()
    try:
        with muster.open("freed", [len]) as out:
            out.push(x=[1])
        del tensor
        assert reference() is None
    finally:
        gc.enable()
