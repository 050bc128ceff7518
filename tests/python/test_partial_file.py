"""A pass with save= that ends in an error leaves its rows in a partial file, and names that."""

import json
import signal
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS


def ids_in(path):
    return [json.loads(line)["id"] for line in Path(path).read_text().splitlines()]


def saved_files():
    return sorted(path.name for path in Path().glob("p.*"))


def named(name="p.partial.jsonl"):
    return f" in {str(Path(name).absolute())!r}"


@pytest.mark.parametrize(
    ("ending", "status", "shown"),
    [
        ("{}['typo']", 1, "KeyError: 'typo'"),
        ("sys.exit(3)", 3, "was aborted"),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "KeyboardInterrupt"),
        ("out.abort('enough'); sys.exit(4)", 4, "was aborted"),
    ],
)
def test_a_block_that_ends_badly_keeps_its_rows_and_the_old_file(launch, ending, status, shown):
    Path("p.jsonl").write_text("older\n")
    source = f"""
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with muster.open("val", save="p.jsonl") as out:
            for index in range(1000):
                out.push(id=[index])
            {ending}
        """
    stderr = launch.python(source, status=status).stderr
    assert f"the 1000 rows that arrived are{named()}" in stderr
    assert shown in stderr
    assert ids_in("p.partial.jsonl") == list(range(1000))
    assert Path("p.jsonl").read_text() == "older\n"


@pytest.mark.parametrize("last_line", ["pass", "raise ValueError"])
def test_a_dataset_that_is_never_finished_keeps_its_rows(launch, last_line):
    source = f"muster.open('val', save='p.jsonl').push(id=[4, 2]); {last_line}"
    assert named() in launch.python(source, status=1).stderr
    assert ids_in("p.partial.jsonl") == [2, 4]


def test_no_rows_make_no_file_and_no_save_says_nothing(launch):
    source = """
        with muster.open("empty", save="p.jsonl"), muster.open("unsaved") as out:
            out.push(id=[1])
            raise ValueError
        """
    stderr = launch.python(source, status=1).stderr
    assert "arrived" not in stderr
    assert saved_files() == []


def test_another_runs_partial_file_is_never_replaced_or_removed(launch):
    source = """
        import sys
        with muster.open("val", save="p.jsonl") as out:
            out.push(id=[int(sys.argv[1])])
            assert sys.argv[1] == "3"
        """
    launch.python(source, 1, status=1)
    assert named("p.partial-2.jsonl") in launch.python(source, 2, status=1).stderr
    assert launch.python(source, 3).stderr == ""
    assert [ids_in(name) for name in saved_files()] == [[3], [2], [1]]


def test_a_resumed_pass_extends_and_then_removes_its_partial_file(launch, server):
    source = """
        import sys
        with muster.open("val", step=0, resume=True, save="p.jsonl") as out:
            out.push(id=[int(sys.argv[1])])
            assert sys.argv[1] == "3"
        """
    login = {"MUSTER_ADDRESS": server.address, "MUSTER_TOKEN": server.token}
    for attempt in (1, 2):
        launch.python(source, attempt, status=1, **login)
    assert [ids_in(name) for name in saved_files()] == [[1, 2]]
    launch.python(source, 3, **login)
    assert (saved_files(), ids_in("p.jsonl")) == (["p.jsonl"], [1, 2, 3])


@pytest.mark.parametrize(
    ("options", "columns", "error", "rows"),
    [
        ("expected_rows=9", "id=[rank, rank + 3]", "Incomplete", [0, 1, 2, 3, 4, 5]),
        ("", "id=[0, 1], x=[rank, rank]", "Conflict", [0, 1] * 3),
        ("key='name'", "id=[rank], name=['same']", "Conflict", [0, 1, 2]),
        ("mask='absent'", "id=[rank]", "Invalid", [0, 1, 2]),
    ],
)
def test_a_refusal_names_the_file_on_every_rank(launch, options, columns, error, rows):
    source = f"""
        import os
        rank = int(os.environ["MUSTER_RANK"])
        with muster.open("val", save=None if rank == 2 else "p.jsonl", {options}) as out:
            out.push({columns})
        try:
            out.result()
        except muster.{error} as error:
            open(f"error-{{rank}}", "w").write(str(error))
        with muster.open("barrier") as barrier:
            pass
        barrier.result()
        raise SystemExit(5)
        """
    launch.ranks(3, source, status=5)
    assert all(named() in Path(f"error-{rank}").read_text() for rank in range(3))
    assert (saved_files(), ids_in("p.partial.jsonl")) == (["p.partial.jsonl"], rows)


def test_rows_that_the_format_cannot_hold_go_to_json_lines(launch):
    source = """
        with muster.open("val", save="p.safetensors") as out:
            out.push(id=[0, 1], box=[[1], [3, 4]], **{"box:shapes": [5, 6]})
        """
    assert named() in launch.python(source, status=1).stderr
    assert (saved_files(), ids_in("p.partial.jsonl")) == (["p.partial.jsonl"], [0, 1])


def test_rows_whose_directory_is_unusable_go_to_a_private_temporary_file(launch):
    source = """
        import os
        os.mkdir("out")
        with muster.open("val", save="out/p.jsonl") as out:
            out.push(id=[0, 1])
            os.rmdir("out")
            open("out", "w").close()
        """
    path = launch.temporary / "p.partial.jsonl"
    assert named(path) in launch.python(source, status=1).stderr
    assert (ids_in(path), path.stat().st_mode & 0o777) == ([0, 1], 0o600)


@pytest.mark.parametrize("failing", [0, 1])
def test_torchrun_kills_nobody_before_the_rows_are_written(launch, failing):
    """Only rank 0 has save=, and the rank that does not fail is stuck in a collective."""
    source = f"""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        with muster.open("val", save=None if rank else "p.jsonl") as out:
            for index in range(rank, 200, 2):
                out.push(id=[index])
            dist.barrier()
            if rank == {failing}:
                raise ValueError("a bad batch")
            dist.barrier()
        """
    assert named() in launch.torchrun(2, source, status=1).stderr
    assert (saved_files(), ids_in("p.partial.jsonl")) == (["p.partial.jsonl"], list(range(200)))


def test_a_rank_that_fails_at_once_waits_for_another_ranks_file(launch):
    """The rank that has save= is slow to run its threads, as on a busy host."""
    source = """
        import sys, threading, time
        import torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        if rank == 0:
            threading.setprofile(lambda *_: (sys.setprofile(None), time.sleep(0.5)))
        with muster.open("val", save=None if rank else "p.jsonl") as out:
            out.push(id=[rank])
            out.flush()
            dist.barrier()
            if rank == 1:
                raise ValueError("a bad batch")
            threading.Event().wait()
        """
    stderr = launch.torchrun(2, source, status=1).stderr
    assert named() in stderr.split("ValueError: a bad batch")[1].splitlines()[1]
    assert ids_in("p.partial.jsonl") == [0, 1]


def test_sigterm_waits_for_a_partial_file_that_is_being_written(launch):
    source = """
        import os, signal, sys, time
        def slow_disk(event, arguments):
            if event == "os.rename" and "partial" in str(arguments[1]):
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.5)
        sys.addaudithook(slow_disk)
        try:
            with muster.open("val", save="p.jsonl") as out:
                out.push(id=[0, 1])
                raise ValueError("a bad batch")
        except ValueError:
            signal.pause()
        """
    launch.python(source, status=-signal.SIGTERM)
    assert (saved_files(), ids_in("p.partial.jsonl")) == (["p.partial.jsonl"], [0, 1])


@pytest.mark.parametrize("dead", [0, 1])
def test_the_rows_of_a_rank_that_dies_are_written_by_another(launch, serve, dead):
    server = serve("--lease", "1s")
    source = f"""
        import os, sys
        rank = int(sys.argv[1])
        with muster.open("val", save="p.jsonl", rank=rank, world_size=2) as out:
            out.push(id=[rank])
            out.flush()
            if rank == {dead}:
                os._exit(9)
        out.result()
        """
    login = {"MUSTER_ADDRESS": server.address, "MUSTER_TOKEN": server.token, "MUSTER_LAUNCH": "a"}
    launch.python(source, dead, status=9, **login)
    last_line = launch.python(source, 1 - dead, status=1, **login).stderr.split("Incomplete")[-1]
    assert named() in last_line
    assert ids_in("p.partial.jsonl") == [0, 1]


def test_a_rank_that_never_comes_leaves_the_others_rows(launch, server):
    source = """
        with muster.open("val", save="p.jsonl", rank=0, world_size=2, join_timeout=0.2) as out:
            out.push(id=[7])
        """
    login = {"MUSTER_ADDRESS": server.address, "MUSTER_TOKEN": server.token}
    assert named() in launch.python(source, status=1, **login).stderr
    assert ids_in("p.partial.jsonl") == [7]


def test_rows_that_come_after_the_failure_reach_the_file(launch):
    source = """
        import os
        rank = int(os.environ["MUSTER_RANK"])
        def barrier():
            with muster.open("barrier") as out:
                pass
            out.result()
        out = muster.open("val", save=None if rank else "p.jsonl")
        out.push(id=[rank])
        if rank == 0:
            out.abort()
        barrier()
        if rank:
            out.push(id=[2])
            out.finish()
        barrier()
        if rank == 0:
            raise SystemExit(5)
        """
    launch.ranks(2, source, status=5)
    assert (saved_files(), ids_in("p.partial.jsonl")) == (["p.partial.jsonl"], [0, 1, 2])


def test_many_failing_ranks_share_one_write(launch):
    source = """
        import os, threading
        from concurrent.futures import ThreadPoolExecutor
        from muster._files import saving
        RANKS, writes, save = 48, [], saving.save
        saving.save = lambda *given, **named: (writes.append(1), save(*given, **named))
        together = threading.Barrier(RANKS)
        def fail(rank):
            out = muster.open("val", save="p.jsonl", rank=rank, world_size=RANKS)
            out.push(id=[rank])
            out.flush()
            together.wait()
            out.abort()
        with muster.serve(), ThreadPoolExecutor(RANKS) as pool:
            list(pool.map(fail, range(RANKS)))
            print(len(writes))
            raise SystemExit(5)
        """
    ended = launch.python(source, status=5, MUSTER_RING_SIZE="1MiB")
    assert (ended.stdout, ended.stderr.count(named())) == ("1\n", 48)
    assert ids_in("p.partial.jsonl") == list(range(48))


def test_a_second_ctrl_c_ends_the_wait_for_the_file(launch):
    source = """
        import signal, sys
        from muster._files import saving
        signal.signal(signal.SIGINT, signal.default_int_handler)
        saving.save = lambda *_, **__: (print("writing", flush=True), sys.stdin.read())
        with muster.open("val", save="p.jsonl") as out:
            out.push(id=[0])
            signal.raise_signal(signal.SIGINT)
        """
    process = launch.start(sys.executable, launch.script(source))
    assert process.stdout.readline() == "writing\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE_SECONDS) == -signal.SIGINT
    assert saved_files() == []


def test_processes_that_fail_together_replace_no_partial_file_of_each_others(launch):
    source = """
        import sys
        from muster._files import saving
        save = saving.save
        saving.save = lambda *given, **named: (print(flush=True), input(), save(*given, **named))
        with muster.open("val", save="p.jsonl") as out:
            out.push(id=[int(sys.argv[1])])
            raise ValueError
        """
    script = launch.script(source)
    processes = [launch.start(sys.executable, script, row) for row in "01"]
    assert [process.stdout.readline() for process in processes] == ["\n", "\n"]
    for row, name in enumerate(["p.partial.jsonl", "p.partial-2.jsonl"]):
        assert named(name) in processes[row].communicate("\n", DEADLINE_SECONDS)[1]
    assert [ids_in(name) for name in saved_files()] == [[1], [0]]


def test_a_partial_file_is_as_private_as_the_file_that_it_stands_in_for(launch):
    Path("p.jsonl").touch(0o600)
    source = """
        import os
        os.umask(0o022)
        with muster.open("a", save="p.jsonl") as a, muster.open("b", save="q.jsonl") as b:
            a.push(id=[0]), b.push(id=[0])
            raise ValueError
        """
    launch.python(source, status=1)
    assert [Path(f"{stem}.partial.jsonl").stat().st_mode & 0o777 for stem in "pq"] == [0o600, 0o644]


def test_attempts_that_fail_and_are_caught_keep_their_rows_and_print_nothing(launch):
    source = """
        for attempt in range(3):
            try:
                with muster.open("val", save="p.jsonl") as out:
                    out.push(id=[attempt])
                    assert attempt == 2
            except AssertionError as error:
                pass
        """
    lines = launch.python(source).stderr.splitlines()
    assert len(lines) == (0 if sys.version_info >= (3, 11) else 2)
    assert [ids_in(name) for name in saved_files()] == [[2], [1], [0]]


@pytest.mark.parametrize("next_call", ["out.flush()", "pass", "raise ValueError"])
def test_a_rank_that_misses_its_lease_still_writes_its_rows(launch, serve, next_call):
    server = serve("--lease", "1s")
    source = f"""
        with muster.open("val", save="p.jsonl") as out:
            out.push(id=[0, 1])
            out.flush()
            print(flush=True)
            input()
            {next_call}
        out.result()
        """
    process = launch.start(sys.executable, launch.script(source), **server.variables)
    assert process.stdout.readline() == "\n"
    process.send_signal(signal.SIGSTOP)
    server.wait_for_state("failed")
    process.send_signal(signal.SIGCONT)
    stderr = process.communicate("\n", DEADLINE_SECONDS)[1]
    assert named() in stderr.rpartition("Traceback")[2].partition("muster: did not save")[0]
    assert (process.returncode, saved_files()) == (1, ["p.partial.jsonl"])
    assert ids_in("p.partial.jsonl") == [0, 1]
