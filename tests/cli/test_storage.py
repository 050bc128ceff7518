"""The data directory, the flags that bound the aggregator, `muster rm` and SIGTERM."""

import contextlib
import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

PUPPET = Path(__file__).parents[2] / "build" / "tests" / "puppet"


@pytest.fixture
def serve(start, monkeypatch):
    """Starts an aggregator, and puts its address and token in the environment."""

    def run(*flags):
        process = start("serve", "--listen", "127.0.0.1:0", "--address-file", "address", *flags)
        deadline = time.monotonic() + 120
        while not Path("address").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        variables = dict(line.split("=") for line in Path("address").read_text().split())
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        process.address, process.token = variables.values()
        return process

    return run


@contextlib.contextmanager
def rank_of(server):
    command = [PUPPET, server.address, server.token, "0", "1"]
    with subprocess.Popen(
        command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as rank:

        def obey(commands):
            print(commands, file=rank.stdin, flush=True)
            assert rank.stdout.readline() == "0 \n"

        yield obey


def await_line(server, words):
    assert any(words in line for line in server.stderr)


def test_a_directory_in_use_is_refused(serve, muster):
    serve("--data-dir", "deep/data")
    second = muster("serve", "--listen", "127.0.0.1:0", "--data-dir", "deep/data")
    assert second.returncode == 1
    assert "deep/data is in use by another aggregator" in second.stderr


@pytest.mark.parametrize(
    ("text", "words"), [("muster journal 2\n", "upgrade Muster"), ("A4", "is not Muster's")]
)
def test_a_directory_of_another_format_is_refused_and_left_alone(muster, text, words):
    Path("format").write_text(text)
    Path("000000000001.rows").write_text("precious")
    refused = muster("run", "--data-dir", ".", "true")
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
        ("--expire never", "--data-dir d --expire 1h", "--retain"),
        ("--job-bytes 1.5GB", "--job-bytes 0", "--job-bytes"),
        ("--job-datasets 2147483647", "--job-datasets 2147483648", "--job-datasets"),
        ("--job-connections 1", "--job-connections 0", "--job-connections"),
        ("--data-dir d --fsync Always", "--data-dir d --fsync often", "always, never, or a time"),
        ("--data-dir d --fsync 50ms", "--fsync 50ms", "needs a --data-dir"),
        ("--spill-dir .", "--spill-dir absent", "--spill-dir"),
    ],
)
def test_each_setting_at_its_edge(muster, good, bad, words):
    assert muster("run", *good.split(), "true").returncode == 0
    refused = muster("run", *bad.split(), "true")
    assert refused.returncode != 0
    assert words in refused.stderr


def test_rm_says_what_it_removed_and_what_it_spared(serve, muster):
    server = serve("--data-dir", "data")
    with rank_of(server) as obey:
        obey("connect; open; push 0 1; finish; flush")
        await_line(server, "is sealed")
        obey("open")
        removed = muster("rm", "val", "--json")
        assert json.loads(removed.stdout) == {"removed": 1, "bytes": 56, "spared": 1}
        assert removed.returncode == 1
        assert "try again later" in removed.stderr
        assert 'did you mean "val"?' in muster("rm", "vall").stderr
        assert 'no rank of job "other"' in muster("rm", "val", "--job", "other").stderr
        assert muster("rm").returncode == muster("rm", "val", "--all").returncode == 2
    server.terminate()
    assert server.wait(120) == 0
    assert "cannot reach an aggregator" in muster("rm", "val").stderr


def test_no_token_reaches_the_log_or_the_journal(serve, muster, monkeypatch):
    server = serve("--data-dir", "data")
    with rank_of(server) as obey:
        obey("connect; open; push 0 1; flush")
        monkeypatch.setenv("MUSTER_TOKEN", server.token + "0")
        refused = muster("rm", "val").stderr
        server.terminate()
    assert "the token is wrong" in refused
    files = [path.read_text(errors="replace") for path in Path("data").iterdir()]
    for text in (refused, server.communicate(timeout=120)[1], *files):
        assert server.token.rpartition(".")[2] not in text


def test_sigterm_lets_a_job_finish_and_admits_no_other(serve, muster):
    server = serve("--drain", "1h")
    with rank_of(server) as obey:
        obey("connect; open; push 0 1")
        server.terminate()
        await_line(server, "draining")
        assert "it was stopping" in muster("rm", "val", "--job", "other").stderr
        obey("push 1 1; finish; flush")
        await_line(server, "is sealed: rows 2")
        obey("close")
    assert server.wait(120) == 0


@pytest.mark.parametrize("drain", ["50ms", "1h"])
def test_the_drain_ends_at_its_deadline_or_a_second_signal(serve, drain):
    server = serve("--drain", drain)
    with rank_of(server) as obey:
        obey("connect; open")
        server.terminate()
        await_line(server, "draining")
        if drain == "1h":
            server.send_signal(signal.SIGTERM)
        assert server.wait(120) == 0
