"""A finished pass's file is written however the program ends, and the exit status is true."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, wait_until

# `one_pass(path, ids)` makes a pass.
PRELUDE = """
        import atexit, os, signal, sys, threading, pytest
        from harness import wait_until
        def one_pass(path="out.csv", ids=(0, 1), **options):
            with muster.open("val", save=path, **options) as out:
                out.push(id=list(ids))
            return out
        def wait_for_file(name):
            wait_until(lambda: os.path.exists(name))
        def until_failed():
            wait_until(lambda: not any("step 0" in each.name for each in threading.enumerate()))
        def touch(name):
            open(name, "w").close()
"""
WHOLE = '"id"\n0\n1\n'
RANK_0_OF_2 = {"MUSTER_RANK": "0", "MUSTER_WORLD_SIZE": "2"}


def limit_mount(calls):
    """The variables under which those calls fail or stall in "mount", while mount.fails exists."""
    Path("mount.fails").write_text(calls)
    return {"LD_PRELOAD": str(BUILD / "tests/limited_mount.so")}


def handles_sigterm(pid):
    handled = Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(handled, 16) >> (signal.SIGTERM - 1) & 1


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
        pytest.param(
            "with pytest.raises(KeyError), muster.open('a', save='a.csv') as a: {}[a.push(x=1)]",
            marks=pytest.mark.skipif(
                sys.version_info < (3, 11), reason="with no add_note, the partial file is printed"
            ),
        ),
        "rows = one_pass(expected_rows=3).result(partial=True).table(); "
        "until_failed(); rows.save('out.csv')",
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


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("one_pass('mount/0.csv')", "cannot sync"),
        ("one_pass('0.csv', expected_rows=3); until_failed(); one_pass('1.csv')", "incomplete"),
    ],
)
def test_a_lost_file_is_named_while_the_program_runs_on(launch, program, cause):
    script = launch.script(f"{PRELUDE}\n        {program}; sys.stdin.read()")
    job = launch.start(sys.executable, script, **limit_mount("sync"))
    warning = job.stderr.readline()
    assert "0.csv' is unsaved" in warning
    assert cause in warning
    _, errors = job.communicate(timeout=DEADLINE_SECONDS)
    assert (job.returncode, errors.count("did not save")) == (1, 1)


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
    ("ending", "path"),
    [("1 / 0", "'mount/out.csv'"), ("sys.exit(3)", "None if rank else 'mount/out.csv'")],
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
        wait_for_file("stalled")
        atexit.register(os.remove, "mount.fails")
        {ending}
    """)
    done = launch.torchrun(2, Path(script), status=1, **limit_mount("stall"))
    assert "did not save" not in done.stderr
    assert saved("mount/out.csv") == WHOLE


# Rank 1 fails while rank 0's file is being synced, and the launcher then stops rank 0.
FAILING_RANK = f"""{PRELUDE}
        def main(rank):
            one_pass("mount/out.csv", [rank])
            if rank == 0:
                signal.pause()
            wait_for_file("stalled")
            threading.Thread(target=end_stall, daemon=True).start()
            1 / 0
        def end_stall():
            threading.main_thread().join()
            os.remove("mount.fails")
"""


def test_a_rank_that_fails_under_mp_spawn_costs_no_file(launch):
    script = f"""{FAILING_RANK}
        import torch.distributed as dist, torch.multiprocessing as mp
        def in_group(rank):
            dist.init_process_group("gloo", "tcp://127.0.0.1:{launch.free_port()}", None, 2, rank)
            main(rank)
        if __name__ == "__main__":
            mp.spawn(in_group, nprocs=2)
    """
    done = launch.python(script, status=1, **limit_mount("stall"))
    assert "ZeroDivisionError" in done.stderr
    assert (saved("mount/out.csv"), os.listdir("mount")) == (WHOLE, ["out.csv"])


def test_sigterm_waits_at_exit_though_the_program_has_reset_its_action(launch):
    script = launch.script(f"""{PRELUDE}
        one_pass("mount/out.csv")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        print(flush=True)
    """)
    job = launch.start(sys.executable, script, **limit_mount("stall"))
    job.stdout.readline()
    wait_until(lambda: handles_sigterm(job.pid))
    job.terminate()
    Path("mount.fails").unlink()
    assert job.wait(DEADLINE_SECONDS) == -signal.SIGTERM
    assert saved("mount/out.csv") == WHOLE


def test_sigterm_waits_for_a_file_that_is_being_written(launch):
    script = launch.script(f"{PRELUDE}\n        one_pass('mount/out.csv'); input()")
    job = launch.start(sys.executable, script, **limit_mount("stall"))
    wait_until(Path("stalled").exists)
    job.terminate()
    assert "still saving after SIGTERM" in job.stderr.readline()
    assert "out.csv" in job.stderr.readline()
    Path("mount.fails").unlink()
    assert job.wait(DEADLINE_SECONDS) == -signal.SIGTERM
    assert (saved("mount/out.csv"), job.stderr.read()) == (WHOLE, "")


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
        FORK = multiprocessing.get_context("fork")  # these scripts cannot be imported again
        def in_pool(task, items, **options):
            with FORK.Pool(1, **options) as pool:
                pool.map(task, items, chunksize=1)
        def in_new_workers(task, items):
            in_pool(task, items, maxtasksperchild=1)
        def in_executor(task, items):
            with ProcessPoolExecutor(2, FORK) as pool:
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


# Opens a `muster.serve` block, and kills its worker in the midst of saving "mount/out.csv".
KILLED_WORKER = """
        def shard(rank):
            one_pass("mount/out.csv", [rank], rank=rank, world_size=2)
            return os.getpid()
        with muster.serve(), ProcessPoolExecutor(1, FORK) as pool:
            worker, _ = pool.map(shard, range(2))
            wait_for_file("stalled")
            os.kill(worker, signal.SIGKILL)
            os.remove("mount.fails")
"""


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("1 / 0", 1)])
def test_a_block_takes_over_the_file_of_a_worker_that_was_killed(launch, ending, status):
    script = f"""{PRELUDE}{POOLS}{KILLED_WORKER}
            {ending}
    """
    assert "muster:" not in launch.python(script, status=status, **limit_mount("stall")).stderr
    assert (saved("mount/out.csv"), os.listdir(launch.temporary)) == (WHOLE, [])


def test_a_killed_worker_s_file_is_written_though_another_dataset_has_its_path(launch):
    script = f"""{PRELUDE}{POOLS}{KILLED_WORKER}
            import subprocess
            save_other = "import muster; out = muster.open('test', save='mount/out.csv'); "
            save_other += "out.push(id=[5]); out.finish()"
            alone = {{name: value for name, value in os.environ.items() if "MUSTER" not in name}}
            subprocess.run([sys.executable, "-c", save_other], env=alone, check=True)
    """
    assert "muster:" not in launch.python(script, **limit_mount("stall")).stderr
    assert sorted(map(saved, Path("mount").glob("out*.csv"))) == [WHOLE, '"id"\n5\n']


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
