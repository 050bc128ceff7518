"""A finished pass's file is written however the program ends, and the exit status is true."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, wait_until

# `one_pass(path, ids)` makes a pass. A write begins only once the file "go" exists, if "slow" does,
# so that a test decides what comes first.
PRELUDE = """
        import atexit, os, signal, sys, threading, pytest
        from harness import wait_until
        def one_pass(path="out.csv", ids=(0, 1), **options):
            with muster.open("val", save=path, **options) as out:
                out.push(id=list(ids))
            return out
        def wait_for_file(name):
            wait_until(lambda: os.path.exists(name))
        def touch(name):
            open(name, "w").close()
        def gated_save(*arguments, save=muster.Table._save):
            if os.path.exists("slow"):
                touch("saving")
                wait_for_file("go")
            save(*arguments)
        muster.Table._save = gated_save
"""
WHOLE = '"id"\n0\n1\n'
RANK_0_OF_2 = {"MUSTER_RANK": "0", "MUSTER_WORLD_SIZE": "2"}


def saved(name="out.csv"):
    return Path(name).read_text()


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("{}['a misspelt key']", 1),
        ("sys.exit(3)", 3),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os._exit(0)", 0),
        ("os._exit(4)", 4),
        ("os.execvp('true', ['true'])", 0),
    ],
)
def test_the_file_is_written_whatever_comes_after_the_pass(launch, ending, status):
    script = f"""{PRELUDE}
        one_pass(ids=range(200_000))
        {ending}
    """
    assert "muster:" not in launch.python(script, status=status).stderr
    assert len(saved().splitlines()) == 200_001


@pytest.mark.parametrize(
    "program",
    [
        "atexit.register(one_pass)",
        "atexit.register(one_pass); one_pass('first.csv')",
        "one_pass('first.csv'); atexit.register(one_pass, metrics=[len])",
        "atexit.register(lambda: one_pass(metrics=[len]).result()['len'])",
        "threading.Thread(target=lambda: (threading.main_thread().join(), one_pass())).start()",
        "p = os.path.abspath('out.csv'); os.mkdir('d'); os.chdir('d'); os.rmdir('../d'); "
        "one_pass(p)",
    ],
)
def test_a_late_pass_is_saved(launch, program):
    assert launch.python(f"{PRELUDE}\n        {program}").stderr == ""
    assert saved() == WHOLE


def test_any_exit_handler_finds_the_file_and_can_read_a_result(launch):
    done = launch.python(f"""{PRELUDE}
        atexit.register(lambda: print(out.result().table()["id"].tolist()))
        atexit.register(lambda: print(os.path.exists("out.csv")))
        out = one_pass()
    """)
    assert (done.stdout, done.stderr) == ("True\n[0, 1]\n", "")


@pytest.mark.parametrize(
    "program",
    [
        "one_pass(ids=[0], expected_rows=2); one_pass()",
        "with pytest.raises(muster.Incomplete): one_pass('a.csv', expected_rows=3).result()",
        "with pytest.raises(KeyError), muster.open('val', save='a.csv') as out: {}[out.push(x=1)]",
        "rows = one_pass(expected_rows=3).result(partial=True).table(); "
        "wait_until(lambda: not any('step 0' in each.name for each in threading.enumerate())); "
        "rows.save('out.csv')",
    ],
)
def test_a_program_that_recovers_succeeds_in_silence(launch, program):
    assert launch.python(f"{PRELUDE}\n        {program}").stderr == ""


@pytest.mark.parametrize(
    "program",
    [
        "one_pass(expected_rows=3)",
        "one_pass(expected_rows=3).done(); one_pass('other.csv')",
        "one_pass(); one_pass(expected_rows=3)",
        "one_pass(expected_rows=3); os._exit(0)",
        "with muster.open('val', save='out.csv'): sys.exit(0)",
        "atexit.register(lambda: one_pass(expected_rows=3).result())",
        "threading.Thread(target=lambda: one_pass(expected_rows=3).result()).start()",
    ],
)
def test_a_loss_that_the_program_has_not_handled_fails_it(launch, program):
    done = launch.python(f"{PRELUDE}\n        {program}", status=1)
    assert done.stderr.count(f"did not save '{Path('out.csv').absolute()}'") == 1


@pytest.mark.parametrize("ending", ["1 / 0", "sys.exit(1)", "raise SystemExit('no')"])
def test_a_failing_rank_gives_up_on_a_pass_that_is_stuck_and_leaves_its_rows(launch, ending):
    # MUSTER_EXIT_TIMEOUT would also end an ordinary exit's wait, with other words.
    script = launch.script(f"{PRELUDE}\n        one_pass(); {ending}")
    variables = RANK_0_OF_2 | {"MUSTER_EXIT_TIMEOUT": "0.2"}
    done = launch.run("muster", "run", sys.executable, script, status=1, **variables)
    assert "did not save" in done.stderr
    assert "out.partial.csv" in done.stderr
    assert "gave up on" not in done.stderr
    assert saved("out.partial.csv") == WHOLE


@pytest.mark.parametrize(
    ("ending", "path"), [("1 / 0", "'out.csv'"), ("sys.exit(3)", "None if rank else 'out.csv'")]
)
def test_a_failing_rank_outlasts_the_save_of_another(launch, ending, path):
    # Rank 1 hosts the aggregator, which would go with it.
    script = launch.script(f"""{PRELUDE}
        rank = int(os.environ["RANK"])
        if rank == 0:
            wait_for_file("hosting")
            one_pass({path}, [rank])
            signal.pause()
        one_pass({path}, [rank])
        touch("hosting")
        wait_for_file("saving")
        atexit.register(touch, "go")
        {ending}
    """)
    Path("slow").touch()
    assert "did not save" not in launch.torchrun(2, Path(script), status=1).stderr
    assert saved() == WHOLE


def test_sigterm_waits_for_a_file_that_is_being_written(launch):
    Path("slow").touch()
    job = launch.start(sys.executable, launch.script(f"{PRELUDE}\n        one_pass(); input()"))
    wait_until(Path("saving").exists)
    job.terminate()
    assert "still saving after SIGTERM" in job.stderr.readline()
    assert "out.csv" in job.stderr.readline()
    Path("go").touch()
    assert job.wait(DEADLINE_SECONDS) == -signal.SIGTERM
    assert (saved(), job.stderr.read()) == (WHOLE, "")


@pytest.mark.parametrize(
    ("stuck", "keeps_rows"), [("os.read(0, 1)", True), ("ctypes.PyDLL(None).getchar()", False)]
)
def test_sigterm_in_a_pass_names_the_file_even_if_c_holds_the_gil(launch, stuck, keeps_rows):
    script = launch.script(f"""
        import ctypes, os
        with muster.open("val", save="out.csv") as out:
            out.push(id=[0, 1])
            print(flush=True)
            {stuck}
    """)
    job = launch.start(sys.executable, script)
    job.stdout.readline()
    wait_until(lambda: "pipe" in Path(f"/proc/{job.pid}/wchan").read_text())
    job.terminate()
    assert job.wait(DEADLINE_SECONDS) == -signal.SIGTERM
    assert "did not save" in job.stderr.read()
    assert Path("out.partial.csv").exists() == keeps_rows


def test_a_programs_own_handler_of_sigterm_stays(launch):
    done = launch.python(f"""{PRELUDE}
        one_pass()
        assert signal.signal(signal.SIGTERM, lambda *_: print("handled")) == signal.SIG_DFL
        one_pass()
        signal.raise_signal(signal.SIGTERM)
    """)
    assert (done.stdout, done.stderr) == ("handled\n", "")


POOLS = """
        import joblib, multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        def in_pool(task, items, **options):
            with multiprocessing.get_context("fork").Pool(1, **options) as pool:
                pool.map(task, items, chunksize=1)
        def in_new_workers(task, items):
            in_pool(task, items, maxtasksperchild=1)
        def in_executor(task, items):
            with ProcessPoolExecutor(2) as pool:
                list(pool.map(task, items))
        def in_joblib(task, items):
            joblib.Parallel(2)(map(joblib.delayed(task), items))
"""


def test_every_kind_of_pool_saves_with_and_without_a_block(launch):
    done = launch.python(f"""{POOLS}
        def save(path, rank, world_size):
            with muster.open("val", save=path, rank=rank, world_size=world_size) as out:
                out.push(id=range(rank, 90_000, world_size))
        def alone(path):
            save(path, 0, 1)
        def shard(task):
            save(*task, 3)
        for run in (in_pool, in_new_workers, in_executor, in_joblib):
            run(alone, [f"{{run.__name__}}_alone.csv"])
            with muster.serve():
                run(shard, [(f"{{run.__name__}}.csv", rank) for rank in range(3)])
            for name in (f"{{run.__name__}}_alone.csv", f"{{run.__name__}}.csv"):
                assert len(open(name).readlines()) == 90_001, name
    """)
    assert done.stderr == ""
    assert (list(Path().glob("*partial*")), os.listdir(launch.temporary)) == ([], [])


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("1 / 0", 1)])
def test_a_block_takes_over_the_file_of_a_worker_that_was_killed(launch, ending, status):
    Path("slow").touch()
    script = f"""{PRELUDE}{POOLS}
        def shard(rank):
            one_pass(ids=[rank], rank=rank, world_size=2)
            return os.getpid()
        with muster.serve(), ProcessPoolExecutor(1) as pool:
            worker, _ = pool.map(shard, range(2))
            wait_for_file("saving")
            os.kill(worker, signal.SIGKILL)
            os.remove("slow")
            {ending}
    """
    assert "muster:" not in launch.python(script, status=status).stderr
    assert (saved(), os.listdir(launch.temporary)) == (WHOLE, [])


def test_a_killed_worker_s_file_is_written_though_another_dataset_has_its_path(launch):
    Path("slow").touch()
    script = f"""{PRELUDE}{POOLS}
        import subprocess
        def shard(rank):
            one_pass(ids=[rank], rank=rank, world_size=2)
            return os.getpid()
        with muster.serve(), ProcessPoolExecutor(1) as pool:
            worker, _ = pool.map(shard, range(2))
            wait_for_file("saving")
            os.kill(worker, signal.SIGKILL)
            os.remove("slow")
            save_other = "import muster; out = muster.open('test', save='out.csv'); "
            save_other += "out.push(id=[5]); out.finish()"
            alone = {{name: value for name, value in os.environ.items() if "MUSTER" not in name}}
            subprocess.run([sys.executable, "-c", save_other], env=alone, check=True)
    """
    assert "muster:" not in launch.python(script).stderr
    assert sorted(map(saved, Path().glob("out*.csv"))) == [WHOLE, '"id"\n5\n']


@pytest.mark.parametrize("block", ["muster.serve()", "open(os.devnull)"])
def test_a_file_that_a_pools_worker_has_lost_fails_the_parent(launch, block):
    script = f"""{PRELUDE}{POOLS}
        def task(_):
            one_pass(expected_rows=3, ranks=1)
        with {block}:
            in_pool(task, [0])
    """
    assert "did not save" in launch.python(script, status=1).stderr
    assert (saved("out.partial.csv"), os.listdir(launch.temporary)) == (WHOLE, [])


def test_an_exception_that_leaves_a_block_costs_no_file(launch):
    script = f"""{PRELUDE}
        with pytest.raises(ZeroDivisionError), muster.serve():
            one_pass()
            1 / 0
        assert os.path.exists("out.csv")
    """
    assert launch.python(script).stderr == ""
