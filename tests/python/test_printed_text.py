"""Users' text stays text in all that the package and the commands print."""

import os
import re
import sys

import pytest

from harness import MUSTER, run_muster

UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|^forged", re.M)
TEXT = "\x1b[2J\x7f\x9b\u202e名前\nforged"
SHOWN = r"\x1B[2J\x7F\xC2\x9B\u202E名前"
NAME, SHOWN_NAME = "a\u202e\u2066\u2028名前", r"a\u202E\u2066\u2028名前"

# Each piece of output ends in a line of "=".
JOB = f"""
    import contextlib, subprocess, sys, traceback
    TEXT, NAME = {TEXT!r}, {NAME!r}
    sys.stderr = sys.stdout
    def show(*texts):
        print(*texts, "\\n=", flush=True)
    @contextlib.contextmanager
    def showing_error():
        try:
            yield
        except Exception:
            show(traceback.format_exc())
    def command(*arguments):
        subprocess.run([{str(MUSTER)!r}, *arguments], stderr=subprocess.STDOUT)
        show()
    def strict(table):
        raise ValueError(f"cannot parse {{table['text'][0]}}")
"""


def pieces_of(launch, source, count):
    script = launch.script(JOB + source)
    printed = launch.run(MUSTER, "run", "-n", 1, "--", sys.executable, script)
    assert not UNPRINTABLE.search(printed.stdout + printed.stderr)
    pieces = printed.stdout.split("\n=\n")[:-1]
    assert len(pieces) == count
    return pieces


def test_a_python_metric_s_error(launch):
    source = """
    with muster.open("val", metrics={"strict": strict}) as out:
        out.push(text=[TEXT])
    result = out.result()
    assert result.table()["text"] == [TEXT]
    with showing_error():
        result["strict"]
    with showing_error():
        result.eval(strict)
    show(result.metrics["strict"].error)
    command("eval", "val")
    """
    for piece in pieces_of(launch, source, 4):
        assert re.search(
            rf"in strict\n.*\n +ValueError: cannot parse {re.escape(SHOWN)}\n +forged", piece
        )


def test_names(launch):
    source = """
    with muster.open(NAME, metrics={NAME: "mean(x, by=text)"}) as out:
        out.push({NAME: {NAME: [1]}}, x=[1], text=[TEXT])
    result = out.result()
    assert (result.name, list(result.metrics[NAME].slices)) == (NAME, [TEXT])
    for value in out, result, result.table(), result.table()[NAME]:
        show(value)
    with showing_error(), muster.open("other") as other:
        other.push({NAME: [1j]})
    command("eval", NAME)
    command("eval", NAME, "--json")
    command("export", NAME, NAME + ".csv")
    command("export", NAME, NAME + ".csv", "--json")
    command("export", NAME, "t.csv", "--step", "5")
    command("ls", NAME, "--ranks")
    """
    for piece in pieces_of(launch, source, 11):
        assert SHOWN_NAME.lower() in piece.lower()
    assert os.path.exists(NAME + ".csv")


def test_a_rank_s_reason_for_aborting(launch):
    source = """
    out = muster.open("val", save=NAME + ".csv")
    out.push(x=[1])
    out.abort(TEXT)
    with showing_error():
        out.result()
    show(out.result(partial=True).problem)
    command("eval", "val", "--partial")
    command("export", "val", "t.csv", "--partial")
    command("ls")
    """
    assert all(SHOWN in piece for piece in pieces_of(launch, source, 5))


def test_the_lines_that_the_package_prints(launch):
    source = f"""
        from muster.adapter import warn
        warn({TEXT!r})
        muster.open({NAME!r}, save="t.csv").push(x=[1])
    """
    printed = launch.python(source, status=1).stderr
    assert SHOWN in printed and SHOWN_NAME in printed
    assert not UNPRINTABLE.search(printed)


@pytest.mark.parametrize(
    "arguments",
    [[], ["run", "--"], ["rm", "--all", "--address"], ["doctor"], ["token"], ["top", "--count"]],
)
def test_a_command_s_arguments(private_home, arguments):
    failed = run_muster(*arguments, TEXT + os.fsdecode(b"\xff"))
    assert failed.returncode and failed.stderr
    assert not UNPRINTABLE.search(failed.stdout + failed.stderr)
