"""Starting, exiting and dying, in real processes."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, wait_until

WAIT_FOR_FILE = """
        import os, time, harness
        def wait_for_file(name):
            harness.wait_until(lambda: os.path.exists(name))
"""


def test_importing_loads_no_heavy_library(launch):
    launch.python("""
        import sys
        assert not {"torch", "pyarrow", "pandas"} & set(sys.modules)
        maps = open("/proc/self/maps").read()
        assert not any(name in maps for name in ["libcuda", "libucp", "libibverbs"])
    """)


def test_a_script_that_never_asks_still_saves_and_leaves_nothing_else(launch):
    done = launch.python("""
        with muster.open("test", save="out.csv") as out:
            out.push(id=[1, 0], x=["b", "a"])
    """)
    assert Path("out.csv").read_text() == '"id","x"\n0,"a"\n1,"b"\n'
    assert (done.stdout, os.listdir(launch.temporary)) == ("", [])
    assert len(os.listdir()) == 3  # with the script and the temporary directory


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out.push(id=[0]); out.finish()", "missing id 1"),
        ("out.push(id=[0, 1])", "was never finished"),
        ("os.rmdir('d'); open('d', 'x'); out.push(id=[0, 1]); out.finish()", "Not a directory"),
    ],
)
def test_a_file_that_was_not_saved_fails_the_script(launch, body, words):
    script = f"""
        import atexit, os
        atexit.register(print, "other handlers still run")
        os.mkdir("d")
        out = muster.open("test", save="d/out.csv", expected_rows=2)
        {body}
    """
    done = launch.python(script, status=1)
    assert words in done.stderr
    assert done.stdout == "other handlers still run\n"
    assert not Path("d/out.csv").exists()


def test_sigkill_leaves_no_process_or_file_though_a_fork_lives_on(launch):
    script = launch.script("""
        import os, subprocess, sys
        def stuck(table):
            print("scoring", flush=True)
            subprocess.run(["sleep", "600"])
        with muster.open("test", [stuck]) as out:
            out.push(x=1)
        if child := os.fork():
            print(child, flush=True)
        sys.stdin.read()
    """)
    process = launch.start(sys.executable, script)
    child, _ = sorted(process.stdout.readline().strip() for _ in range(2))
    wait_until(lambda: len(launch.survivors()) == 6)
    process.kill()
    process.wait()
    wait_until(lambda: launch.survivors() == [int(child)])
    assert os.listdir(launch.temporary) == []


def test_a_forked_child_cannot_use_the_parents_dataset_but_can_open_its_own(launch):
    launch.python("""
        import multiprocessing
        def child():
            try:
                out.push(x=2)
            except muster.Invalid:
                with muster.open("own", save="child.csv") as own:
                    own.push(x=3)
        with muster.open("test", [len]) as out:
            out.push(x=1)
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            out.push(x=4)
        assert process.exitcode == 0
        assert (out.result().table()["x"].tolist(), out.result()["len"]) == ([1, 4], 2)
    """)
    assert Path("child.csv").read_text() == '"x"\n3\n'


def test_a_long_wait_says_what_it_is_for_frees_other_threads_and_answers_ctrl_c(launch):
    script = launch.script("""
        import signal, sys, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        with muster.open("val") as out:
            out.push(id=[0, 1, 2])
        threading.Thread(target=lambda: print(sys.stdin.readline(), end="", flush=True)).start()
        try:
            out.result(timeout=1e6)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    process = launch.start(
        *("muster", "run", "--", sys.executable, script), MUSTER_RANK="0", MUSTER_WORLD_SIZE="2"
    )
    assert "with 3 rows so far: rank 1 has not opened it" in process.stderr.readline()
    print("echo", file=process.stdin, flush=True)
    assert process.stdout.readline() == "echo\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=DEADLINE_SECONDS)[0] == "interrupted\n"


def test_ranks_with_no_way_to_meet_are_told_the_cure(launch):
    done = launch.python("muster.open('val')", status=1, RANK="1", WORLD_SIZE="2")
    assert "init_process_group first" in done.stderr


def test_a_killed_embedded_aggregator_fails_the_pass_and_spares_saved_files(launch):
    script = """
        import os, pathlib
        with muster.open("first", save="first.csv") as out:
            out.push(id=[0])
        out.result()
        with muster.open("second", save="second.csv") as out:
            out.push(id=[0])
            out.flush()
            for children in pathlib.Path("/proc/self/task").glob("*/children"):
                for pid in children.read_text().split():
                    if b"embedded" in pathlib.Path(f"/proc/{pid}/cmdline").read_bytes():
                        os.kill(int(pid), 9)
        out.result()
    """
    done = launch.python(script, status=1, MUSTER_LEASE="1")
    assert "Disconnected" in done.stderr
    assert Path("first.csv").read_text() == '"id"\n0\n'
    assert not Path("second.csv").exists()


def test_a_killed_rank_is_named(launch):
    script = launch.script("""
        import os
        with muster.open("val", expected_rows=3) as out:
            rank = out.stats()["rank"]
            out.push(id=rank)
            if rank == 1:
                out.flush()
                os.kill(os.getpid(), 9)
        try:
            out.result()
        except muster.Incomplete as error:
            print(error.missing_ranks, error.missing_ids, out.result(partial=True).rows)
    """)
    done = launch.run("muster", "run", "-n2", "--lease=3", sys.executable, script, status=137)
    assert done.stdout == "[1] [2] 2\n"


@pytest.mark.parametrize(("writers", "owner"), [((2, 1), 2), ((2, 0), 0)])
def test_python_metrics_belong_to_rank_0_if_it_writes_or_else_the_first(launch, writers, owner):
    script = f"""{WAIT_FOR_FILE}
        rank = int(os.environ["MUSTER_RANK"])
        if rank in {writers}:
            if rank != {writers[0]}:
                wait_for_file("opened")
            metrics = {{"who": lambda _: rank}}
            with muster.open("val", metrics, ranks=2, save=f"{{rank}}.csv") as out:
                open("opened", "w").close()
                out.push(id=rank)
            assert out.result()["who"] == {owner}
    """
    launch.ranks(3, script)
    assert [path.name for path in Path().glob("*.csv")] == [f"{owner}.csv"]


def test_a_torchrun_restart_gives_the_new_answer(launch):
    script = """
        import os
        rank, second = int(os.environ["RANK"]), os.path.exists("failed")
        with muster.open("val") as out:
            out.push(id=rank, second=second)
        table = out.result().table()
        if rank == 1 and not second:
            open("failed", "w").close()
            os.kill(os.getpid(), 9)
        if rank == 1:
            print(table["second"].tolist())
    """
    assert launch.torchrun(2, script, flags=["--max-restarts=1"]).stdout == "[True, True]\n"


@pytest.mark.parametrize(("method", "host"), [("spawn", 0), ("fork", 1)])
def test_under_mp_spawn_a_slow_rank_finds_the_store_and_the_aggregator(launch, method, host):
    script = f"""{WAIT_FOR_FILE}
        import torch.distributed as dist, torch.multiprocessing as mp
        def main(rank, port):
            dist.init_process_group("gloo", f"tcp://127.0.0.1:{{port}}", rank=rank, world_size=3)
            order = [{host}, 1 - {host}, 2]
            if turn := order.index(rank):
                wait_for_file(f"done{{order[turn - 1]}}")
            with muster.open("val", save="out.csv" if {host} == 0 else None) as out:
                out.push(id=rank)
            dist.destroy_process_group()
            open(f"done{{rank}}", "w").close()
            if rank == 2:
                print(out.result().table()["id"].tolist())
        if __name__ == "__main__":
            mp.start_processes(main, ({launch.free_port()},), 3, start_method="{method}")
    """
    assert launch.python(script).stdout == "[0, 1, 2]\n"
    assert Path("out.csv").exists() == (host == 0)


@pytest.mark.parametrize("in_child", [False, True])
def test_after_an_uncaught_exception_a_rank_that_never_comes_is_given_up(launch, in_child):
    script = launch.script(f"""
        import multiprocessing, sys
        def main():
            with muster.open("val", save="out.csv") as out:
                out.push(id=0)
            raise RuntimeError("the model broke")
        if not {in_child}:
            main()
        process = multiprocessing.get_context("fork").Process(target=main)
        process.start()
        process.join()
        sys.exit(process.exitcode)
    """)
    ranks = {"MUSTER_RANK": "0", "MUSTER_WORLD_SIZE": "2", "MUSTER_EXIT_TIMEOUT": "0.2"}
    done = launch.run("muster", "run", sys.executable, script, status=1, **ranks)
    assert "the model broke" in done.stderr
    assert "the process ended while still waiting" in done.stderr
    assert Path("out.partial.csv").read_text() == '"id"\n0\n'


def test_a_host_that_exits_with_a_failure_does_not_wait_for_the_others(launch):
    script = f"""{WAIT_FOR_FILE}
        if os.environ["RANK"] == "1":
            wait_for_file("hosting")
        with muster.open("val") as out:
            open("hosting", "w").close()
        out.result()
        if os.environ["RANK"] == "0":
            exit(3)
        wait_for_file("never")
    """
    assert "exitcode  : 3" in launch.torchrun(2, script, status=1).stderr


def test_a_result_says_that_its_file_was_not_saved(launch):
    script = """
        import os
        os.mkdir("d")
        with muster.open("test", save="d/out.csv") as out:
            os.mkdir("d/out.csv")
        out.result()
    """
    assert "MusterWarning: the file was not saved" in launch.python(script, status=1).stderr


def test_under_mp_spawn_a_scripts_function_works_but_an_unknown_rank_is_refused(launch):
    script = """
        import pytest, torch.multiprocessing as mp
        def twice(table):
            return 2 * len(table)
        def main(rank):
            with pytest.raises(muster.Invalid, match="init_process_group first"):
                muster.open("val")
            with muster.open("val", {"f": lambda table: twice(table)}, ranks=1) as out:
                out.push(x=1)
            print(out.result()["f"])
        if __name__ == "__main__":
            mp.spawn(main)
    """
    assert launch.python(script).stdout == "2\n"
