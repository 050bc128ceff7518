"""Files, parts, failures and signals."""

import json
import os
import pty
import resource
import select
import signal
import stat
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.dataset
import pyarrow.json
import pytest
import safetensors.numpy

import muster
from harness import DEADLINE_SECONDS, wait_until

COUNT = 150_000  # several of the aggregator's batches


@pytest.fixture(scope="module")
def large(sealed):
    ids = np.arange(COUNT)
    noise = np.random.default_rng(0).integers(0, 2**62, (COUNT, 4))
    return sealed({"id": ids, "text": [f"row {id}" for id in ids.tolist()], "noise": noise})


@pytest.fixture(scope="module")
def small(sealed):
    return sealed({"id": [0, 1, 2], "score": [0.5, 1.5, 2.5]})


def directory_contents():
    """The contents of the working directory, by path."""
    return {str(path): path.is_dir() or path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "arrow", "safetensors"])
def test_parts_of_a_size_read_as_one_dataset(export, large, suffix):
    told = json.loads(export(large, f"out.{suffix}/", "--part-size", "2 MiB", "--json").stdout)
    parts = sorted(Path(f"out.{suffix}").iterdir())
    sizes = [part.stat().st_size for part in parts]
    assert told == {
        "name": large.name,
        "step": 0,
        "generation": 1,
        "complete": True,
        "rows": COUNT,
        "path": f"out.{suffix}/",
        "format": suffix,
        "files": len(parts),
        "bytes": sum(sizes),
    }
    slack = 1.2 if suffix in ["parquet", "arrow"] else 1.001
    assert len(parts) > 3 and all(2**21 <= size < 2**21 * slack for size in sizes[:-1])

    if suffix == "safetensors":
        files = list(map(safetensors.numpy.load_file, parts))
        assert np.array_equal(np.concatenate([f["noise"] for f in files]), large.table()["noise"])
        assert all(f["text:offsets"][-1] == len(f["text"]) for f in files)
        text = b"".join(f["text"].tobytes() for f in files)
        assert text.decode() == "".join(large.table()["text"])
        return
    if suffix == "jsonl":  # pyarrow.dataset can deadlock on JSON where there are few cores
        whole = pyarrow.concat_tables(map(pyarrow.json.read_json, parts))
    else:
        whole = pyarrow.dataset.dataset(f"out.{suffix}", format=suffix).to_table()
    assert whole["id"].to_pylist() == list(range(COUNT))
    if suffix != "arrow":
        query = (
            f"select count(distinct id) from 'out.{suffix}/*.{suffix}' where text = 'row ' || id"
        )
        assert duckdb.sql(query).fetchall() == [(COUNT,)]


def test_parts_of_a_count_replace_all_of_an_earlier_export(export, small):
    export(small, "out", "--format", "jsonl", "--part-rows", 1)
    Path("out").chmod(0o750)
    assert b"3 rows" in export(small, "out", "--format", "csv", "--part-rows", 2).stdout
    assert directory_contents() == {
        "out": True,
        "out/part-00000.csv": b'"id","score"\n0,0.5\n1,1.5\n',
        "out/part-00001.csv": b'"id","score"\n2,2.5\n',
    }
    assert stat.S_IMODE(Path("out").stat().st_mode) == 0o750
    export(small, "out", "--format", "parquet", "--part-rows", 2)
    parts = pyarrow.dataset.dataset("out").get_fragments()
    assert [part.count_rows() for part in parts] == [2, 1]


def test_a_directory_that_holds_anything_else_is_left_alone(export, small):
    export(small, "out.csv", "--part-rows", 1)
    Path("out.csv/notes\x1b").write_text("mine")
    before = directory_contents()
    assert '"notes\\x1B", which is no part' in export(
        small, "out.csv", "--part-rows", 1, status=2
    ).stderr  # fmt: skip
    assert directory_contents() == before


def test_a_directory_that_goes_during_the_wait_is_made_again(export):
    with muster.open("waited for") as out:
        processes = [
            export.start(out.name, "out/t.csv"),
            export.start(out.name, "out/parts.csv", "--part-rows", 9),
        ]
        assert all(b"still waiting" in process.stderr.readline() for process in processes)
        os.rmdir("out")
        out.push(x=1)
    assert [process.wait(DEADLINE_SECONDS) for process in processes] == [0, 0]
    assert Path("out/t.csv").read_text() == '"x"\n1\n'
    assert Path("out/parts.csv/part-00000.csv").read_text() == '"x"\n1\n'


def test_a_file_that_turns_up_during_the_export_is_not_lost(export):
    with muster.open("late") as out:
        process = export.start("late", "out.csv", "--part-rows", 1)
        assert b"still waiting" in process.stderr.readline()
        Path("out.csv").mkdir()
        Path("out.csv/notes").write_text("mine")
        out.push(x=1)
    assert process.wait(DEADLINE_SECONDS) == 2
    assert directory_contents() == {"out.csv": True, "out.csv/notes": b"mine"}


@pytest.mark.parametrize(
    "arguments",
    [["t.jsonl"], ["t.safetensors"], ["t.parquet"], ["t.csv", "--part-size", "9m"]],
    ids=lambda arguments: arguments[0],
)
def test_a_failed_write_leaves_what_was_there(export, small, large, arguments):
    export(small, *arguments)
    before = directory_contents()
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))  # noqa: E731
    assert "File too large" in export(large, *arguments, status=1, preexec_fn=limit).stderr
    assert directory_contents() == before


@pytest.mark.parametrize(
    ("number", "suffix"),
    [(signal.SIGINT, "parquet"), (signal.SIGTERM, "csv"), (signal.SIGHUP, "csv")],
)
def test_a_signal_among_the_parts_leaves_what_was_there(export, small, large, number, suffix):
    export(small, f"out.{suffix}", "--part-rows", 1)
    before = directory_contents()
    answer_it = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    process = export.start(large, f"out.{suffix}", "--part-rows", 2, preexec_fn=answer_it)
    wait_until(lambda: list(Path().glob(".muster-*/part-00005.*")))
    process.send_signal(number)
    # The pipes end only when the child that encodes Parquet has gone too.
    assert process.communicate(timeout=DEADLINE_SECONDS) == (b"", b"")
    assert (process.returncode, directory_contents()) == (-number, before)


def test_even_a_kill_leaves_no_trace_of_a_single_file(export, large):
    Path("t.csv").write_text("old")
    with muster.open("slow") as out:
        process = export.start("slow", "t.csv")
        assert b"still waiting" in process.stderr.readline()
        process.kill()
        process.wait()
        out.push(x=1)
    assert directory_contents() == {"t.csv": b"old"}


def test_a_link_a_mode_and_a_log_are_kept(export, small):
    Path("real").mkdir()
    Path("real/t.csv").touch(0o600)
    Path("real/link.csv").symlink_to("t.csv")
    export(small, "real/link.csv")
    assert Path("real/link.csv").is_symlink() and Path("real/t.csv").stat().st_size > 0
    assert stat.S_IMODE(Path("real/t.csv").stat().st_mode) == 0o600

    Path("log").write_text("earlier\n")
    os.symlink("/dev/stdout", "output.csv")
    for path in ["-", "/dev/stdout", "output.csv"]:
        with open("log", "a") as log:
            export(small, path, "--format", "csv", "--columns", "id", stdout=log)
    assert Path("log").read_text() == "earlier\n" + '"id"\n0\n1\n2\n' * 3


def test_a_reader_that_leaves_ends_it_quietly(export, large):
    process = export.start(large, "-")
    assert json.loads(process.stdout.readline())["id"] == 0
    process.stdout.close()
    assert (process.stderr.read(), process.wait(DEADLINE_SECONDS)) == (b"", -signal.SIGPIPE)


def test_step_generation_and_job_choose_the_dataset(export, sealed, aggregator):
    for step, value in [(3, 1), (3, 2), (9, 3)]:
        sealed({"x": value}, name="passes", step=step)
    choices = [["--step", 3, "--generation", 1], ["--step", 3], []]
    assert [json.loads(export("passes", "-", *c).stdout)["x"] for c in choices] == [1, 2, 3]

    job = muster._session.current().worker.stats()["job"]
    no_token = {name: value for name, value in os.environ.items() if name != "MUSTER_TOKEN"}
    flags = ["--job", job, "--secret-file", aggregator.secret_file, *choices[0]]
    export("passes", "t.parquet", *flags, env=no_token)
    assert duckdb.sql("from 't.parquet'").fetchall() == [(1,)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_incomplete_rows_need_partial(export, suffix):
    with muster.open("short", expected_rows=3) as out:
        out.push(id=[0, 2])
        out.flush()
        refusal = export("short", f"t.{suffix}", "--timeout", "10ms", status=1).stderr
        assert "--partial" in refusal and "rank 0" in refusal
    refusal = export("short", f"t.{suffix}", status=1).stderr
    assert "--partial" in refusal and "id 1" in refusal and not directory_contents()
    done = export("short", f"t.{suffix}", "--partial", "--json")
    assert "partial export" in done.stderr and json.loads(done.stdout)["complete"] is False
    assert duckdb.sql(f"from 't.{suffix}'").fetchall() == [(0,), (2,)]


def test_progress_shows_on_a_terminal_and_is_taken_away(export, large):
    screen, terminal = pty.openpty()
    process = export.start(large, "-", stderr=terminal)
    shown = b""
    while f"of {COUNT} rows".encode() not in shown:  # a slow reader makes it a long export
        assert process.stdout.read(2**16)
        if select.select([screen], [], [], 0.02)[0]:
            shown += os.read(screen, 4096)
    process.communicate(timeout=DEADLINE_SECONDS)
    while select.select([screen], [], [], 0)[0]:
        shown += os.read(screen, 4096)
    assert b"left" in shown and shown.endswith(b"\r\x1b[K")


def test_a_terminal_gets_no_control_characters_and_no_binary(export, sealed):
    result = sealed({"text": ["\x1b[2J\x9b"]})
    screen, terminal = pty.openpty()
    assert "terminal" in export(result, "-", "--format", "arrow", stdout=terminal, status=2).stderr
    export(result, "-", "--format", "csv", stdout=terminal)
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(screen, 4096)
    assert shown == b'"text"\r\n"\\x1B[2J\\xC2\\x9B"\r\n'


def test_parquet_says_what_it_lacks(export, small):
    def refusal(**variables):
        return export(small, "t.parquet", status=1, env=os.environ | variables).stderr

    assert "nowhere is not there; run `pip install" in refusal(MUSTER_PYTHON="nowhere")
    Path("muster.py").write_text("open('ran', 'w')")
    Path("bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    Path("bare").chmod(0o700)
    assert "cannot import it; run `pip install" in refusal(MUSTER_PYTHON="./bare", PYTHONPATH="")
    Path("sitecustomize.py").write_text("import sys; sys.modules['pyarrow'] = None")
    Path("muster.py").unlink()
    assert "pip install pyarrow" in refusal(PYTHONPATH=f"{os.environ['PYTHONPATH']}:{Path.cwd()}")
    assert not Path("ran").exists() and not Path("t.parquet").exists()


def test_the_package_s_command_finds_its_own_python(export, small):
    command = [sys.executable, "-m", "muster", "export", small.name, "t.arrow"]
    subprocess.run(command, env=os.environ | {"PATH": "/nowhere"}, check=True)
    assert pyarrow.dataset.dataset("t.arrow", format="arrow").count_rows() == 3


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "name a dataset and a path"),
        (["t.xlsx"], 2, "give --format, or end it in jsonl"),
        (["t", "--format", "xlsx"], 2, "--format must be jsonl"),
        (["/dev/null/t.csv"], 1, "its directory: Not a directory"),
        (["s3://bucket/t.csv"], 2, "or - and a pipe"),
        (["t.csv/"], 2, "--part-rows or --part-size"),
        (["x" * 252 + ".csv"], 2, "may have 255 bytes"),
        (["-", "--json"], 2, "cannot share the standard output"),
        (["-", "--part-rows", 1], 2, "parts go in a directory"),
        ([".", "--format", "csv", "--part-rows", 9], 2, "a directory of their own"),
        (["t.csv", "--part-rows", 0], 2, "--part-rows"),
        (["t.csv", "--part-size", 1023], 2, "--part-size"),
        (["t.csv", "--part-rows", 1], 1, "100000 parts; for 150000 rows, give --part-rows of at"),
        (["t.csv", "--columns", "id,texts"], 1, 'did you mean "text"'),
        (["t.csv", "--columns", "something"], 1, "there are id, text, noise"),
        (["t.csv", "--columns", "id,"], 2, "each name in --columns"),
        (["t.csv", "--step", 5], 1, "no such step"),
        (["/dev/full", "--format", "csv"], 1, "No space left"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(export, large, arguments, status, words):
    assert words in export(large, *arguments, status=status).stderr
    assert not directory_contents()
