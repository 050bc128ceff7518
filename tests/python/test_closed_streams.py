"""Processes whose standard input, output or error is closed, or is a pipe that nobody reads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, MUSTER, SCRIPTED_RANK, wait_until
from harness.aggregator import ScriptedRank

CLOSING_ALL = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]

# `check` fails unless a process has /dev/null as its standard descriptors.
PRELUDE = """
        import ctypes, os, sys, traceback
        from pathlib import Path
        sys.excepthook = lambda *error: Path("failure").write_text(
            "".join(traceback.format_exception(*error))
        )
        def check(pid="self", numbers=(0, 1, 2)):
            for number in numbers:
                assert os.readlink(f"/proc/{pid}/fd/{number}") == os.devnull, (pid, number)
        def close_all():
            os.closerange(0, 3)
"""


def run_quiet(launch, source, *wrapper, **variables):
    """Runs a script that has nowhere to print, and that must succeed."""
    process = launch.start(*wrapper, sys.executable, launch.script(PRELUDE + source), **variables)
    status = process.wait(DEADLINE_SECONDS)
    assert status == 0, Path("failure").exists() and Path("failure").read_text()


def targets(pid, numbers=(0, 1, 2)):
    return {os.readlink(f"/proc/{pid}/fd/{number}") for number in numbers}


@pytest.mark.parametrize("wrapper", [[], CLOSING_ALL], ids=["later", "from the start"])
def test_a_rank_may_close_them_before_each_step(launch, wrapper):
    source = """
        def in_fork(table):
            check()
            print("a metric may print", flush=True)
            print("to both", file=sys.stderr, flush=True)
            return float(table["x"].sum())

        close_all()
        with muster.open("val", [in_fork], save="saved.csv") as out:
            check()
            out.push(x=[1.0, 2.0])
            ctypes.CDLL(None).dprintf(2, b"a library's line\\n")
            close_all()
        check()
        assert out.result()["in_fork"] == 3
        table = out.result().table()
        close_all()
        table.save("again.csv")
        check()
    """
    run_quiet(launch, source, *wrapper)
    assert Path("saved.csv").read_text() == Path("again.csv").read_text() == '"x"\n1.0\n2.0\n'


def test_a_metric_in_a_new_interpreter_may_print(launch):
    source = """
        import polars
        polars.select(polars.int_range(10).sum())  # its threads are then missing from a fork
        def metric(table):
            check(numbers=(1, 2))
            sys.stdout.write("a metric may print\\n")
            sys.stderr.write("to both\\n")
            is_new = b"run_copy" in Path("/proc/self/cmdline").read_bytes()
            return polars.DataFrame({"x": table["x"]})["x"].sum() * is_new

        close_all()
        with muster.open("val", [metric]) as out:
            out.push(x=[1.0, 2.0])
        assert out.result()["metric"] == 3
    """
    run_quiet(launch, source)


def test_a_metric_does_not_print_into_a_file_that_has_the_number_of_stdout(launch):
    source = """
        files = [open(name, "w+") for name in "abc"]
        assert [file.fileno() for file in files] == [0, 1, 2]
        with muster.open("val", {"n": lambda table: print("noise", flush=True) or 1}) as out:
            out.push(x=[1.0])
        assert out.result()["n"] == 1
    """
    run_quiet(launch, source, *CLOSING_ALL)
    assert [Path(name).read_text() for name in "abc"] == ["", "", ""]


@pytest.mark.parametrize("transport", ["local", "tcp"])
def test_a_rank_may_close_them_before_it_reconnects(launch, serve, transport):
    server = serve("--data-dir", "data")
    source = """
        from harness import wait_until
        with muster.open("val", {"mean": "mean(x)"}) as out:
            out.push(x=[1.0])
            out.flush()
            close_all()
            os.mkdir("closed")
            wait_until(lambda: os.path.exists("restarted"))
            out.push(x=[3.0])
            out.flush()
            check()
        assert out.result()["mean"] == 2
    """
    script = launch.script(PRELUDE + source)
    rank = launch.start(sys.executable, script, MUSTER_TRANSPORT=transport, **server.variables)
    wait_until(Path("closed").exists)
    server.kill()
    server.start()
    Path("restarted").touch()
    assert rank.wait(DEADLINE_SECONDS) == 0, Path("failure").read_text()


def test_a_c_rank_and_an_aggregator_may_start_without_them(serve):
    server = serve("--data-dir", "data", wrapper=CLOSING_ALL)
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", SCRIPTED_RANK, server.address, server.token]
    rank = ScriptedRank(server.start_client(*command, 0, 1)).do("connect; open").push([0])
    assert targets(server.process.pid) == targets(rank.process.pid, [2]) == {os.devnull}


def test_run_and_the_embedded_aggregator_may_start_without_them(launch):
    source = """
        check(os.getppid())
        with muster.serve():
            check()
            check(int(Path("/proc/thread-self/children").read_text()), [2])
    """
    run_quiet(launch, source, *CLOSING_ALL, MUSTER, "run", "--")


@pytest.mark.parametrize(
    "spoil",
    [
        "sys.stdout = sys.stderr = None",
        "sys.stdout.close(); sys.stderr.close()",
        "close_all()",
        "ends = os.pipe(); os.dup2(ends[1], 1); os.dup2(ends[1], 2); os.close(ends[0])",
    ],
    ids=["None", "closed streams", "closed descriptors", "broken pipe"],
)
def test_musters_messages_fail_neither_a_call_nor_the_exit(launch, spoil):
    source = f"""
        {spoil}
        muster._base.messages.log("a line")
        metrics = {{"n": lambda table: print("noise") or 1}}
        with muster.open("val", metrics, on_conflict="warn") as out:
            out.push(id=[0, 0], x=[1.0, 2.0])
        assert out.result()["n"] == 1 and out.result().conflicts
    """
    run_quiet(launch, source, PYTHONUNBUFFERED="")


def test_export_needs_a_standard_output_only_for_rows(server):
    server.rank().do("open; push 0 1; finish; close")

    def export(redirections, *arguments):
        command = ["sh", "-c", f'exec "$@" {redirections}', "sh", MUSTER, "export", "val"]
        return subprocess.run(
            [*command, *arguments],
            env=os.environ | server.variables,
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )

    for path in "-", "/dev/stdout":
        refused = export(">&-", path, "--format", "csv")
        assert refused.returncode == 1 and "standard output, which is closed" in refused.stderr
    for suffix in "csv", "parquet":
        assert export("", f"open.{suffix}").returncode == 0
        assert export("<&- >&- 2>&-", f"closed.{suffix}").returncode == 0
        assert Path(f"closed.{suffix}").read_bytes() == Path(f"open.{suffix}").read_bytes()
