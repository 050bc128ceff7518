"""The data directory, the flags that bound the aggregator, `muster rm` and SIGTERM."""

import json
from pathlib import Path

import pytest

from harness import run_muster


def test_a_directory_in_use_is_refused(serve):
    serve("--data-dir", "deep/data")
    second = run_muster("serve", "--listen", "127.0.0.1:0", "--data-dir", "deep/data")
    assert second.returncode == 1
    assert "deep/data is in use by another aggregator" in second.stderr


@pytest.mark.parametrize(
    ("text", "words"), [("muster journal 3\n", "upgrade Muster"), ("A4", "is not Muster's")]
)
def test_a_directory_of_another_format_is_refused_and_left_alone(text, words):
    Path("format").write_text(text)
    Path("000000000001.rows").write_text("precious")
    refused = run_muster("run", "--data-dir", ".", "true")
    assert refused.returncode == 1
    assert words in refused.stderr
    assert Path("000000000001.rows").read_text() == "precious"


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        ("--memory 16M", "--memory 16777215", "--memory"),
        ("--lease 100ms", "--lease 99ms", "--lease"),
        ("--job " + "j" * 64, "--job " + "j" * 65, "1 to 64"),
        ("--keep 1", "--keep 0", "--keep"),
        ("--keep ALL", "--keep some", "--keep"),
        ("--retain 365d", "--retain 366d", "--retain"),
        ("--data-dir d --expire never", "--expire 0", "--expire"),
        ("--job-bytes 1.5GB", "--job-bytes 0", "--job-bytes"),
        ("--job-datasets 2147483647", "--job-datasets 2147483648", "--job-datasets"),
        ("--job-connections 1", "--job-connections 0", "--job-connections"),
        ("--data-dir d --fsync Always", "--data-dir d --fsync often", "always, never, or a time"),
        ("--data-dir d --fsync 50ms", "--fsync 50ms", "needs a --data-dir"),
        ("--spill-dir .", "--spill-dir absent", "--spill-dir"),
    ],
)
def test_each_setting_at_its_edge(good, bad, words):
    assert run_muster("run", *good.split(), "true").returncode == 0
    refused = run_muster("run", *bad.split(), "true")
    assert refused.returncode != 0
    assert words in refused.stderr


def test_rm_says_what_it_removed_and_what_it_spared(serve):
    server = serve("--data-dir", "data")
    rank = server.rank().do("open; push 0 1; finish; flush")
    server.wait_for_log("is sealed")
    rank.do("open")
    removed = server.command("rm", "val", "--json")
    assert json.loads(removed.stdout) == {"removed": 1, "bytes": 56, "spared": 1}
    assert removed.returncode == 1
    assert "try again later" in removed.stderr
    assert 'did you mean "val"?' in server.command("rm", "vall").stderr
    assert 'no rank of job "other"' in server.command("rm", "val", "--job", "other").stderr
    assert server.command("rm").returncode == server.command("rm", "val", "--all").returncode == 2
    server.stop()
    assert "cannot reach an aggregator" in server.command("rm", "val").stderr


def test_no_token_reaches_the_log_or_the_journal(serve):
    server = serve("--data-dir", "data")
    rank = server.rank().do("open; push 0 1; flush")
    refused = server.command("rm", "val", token=server.token + "0").stderr
    server.process.terminate()
    rank.process.kill()
    server.wait_for_exit()
    assert "the token is wrong" in refused
    files = [path.read_text(errors="replace") for path in Path("data").iterdir()]
    for text in (refused, server.log, *files):
        assert server.token.rpartition(".")[2] not in text


def test_sigterm_lets_a_job_finish_and_admits_no_other(serve):
    server = serve("--drain", "1h")
    rank = server.rank().do("open; push 0 1")
    server.process.terminate()
    server.wait_for_log("draining")
    assert "it was stopping" in server.command("rm", "val", "--job", "other").stderr
    rank.do("push 1 1; finish; flush")
    server.wait_for_log("is sealed: rows 2")
    rank.do("close")
    server.wait_for_exit()


@pytest.mark.parametrize("drain", ["50ms", "1h"])
def test_the_drain_ends_at_its_deadline_or_a_second_signal(serve, drain):
    server = serve("--drain", drain)
    server.rank().do("open")
    server.process.terminate()
    server.wait_for_log("draining")
    if drain == "1h":
        server.process.terminate()
    server.wait_for_exit()
