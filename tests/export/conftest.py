import os
import subprocess
import time
import uuid

import pytest

import muster

PATIENCE = 300


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


@pytest.fixture(scope="session", autouse=True)
def aggregator(tmp_path_factory):
    """One for all the tests, which this process pushes to. Gives the path of its secret."""
    home = tmp_path_factory.mktemp("aggregator")
    flags = ["--listen", "127.0.0.1:0", "--secret-file", home / "secret", "--keep", "all"]
    server = subprocess.Popen(["muster", "serve", *flags, "--address-file", home / "address"])
    wait_until((home / "address").exists)
    os.environ.update(line.split("=", 1) for line in (home / "address").read_text().splitlines())
    yield home / "secret"
    muster._session.current().worker.close(-1)
    server.terminate()
    assert server.wait(PATIENCE) == 0


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def sealed():
    """The result of some pushes, under a name of its own. A tuple is a count and raw columns."""

    def make(*pushes, rows=(), name=None, **options):
        with muster.open(name or uuid.uuid4().hex, **options) as out:
            for push in pushes:
                if isinstance(push, tuple):
                    out._push_columns(*push, True)
                else:
                    out.push(push)
            for row in rows:
                out.push_row(row)
        return out.result(PATIENCE)

    return make


class Exporter:
    wait_until = staticmethod(wait_until)
    patience = PATIENCE
    program = os.environ.get("TESTED_COMMAND", "muster")

    def __init__(self):
        self.started = []

    def start(self, dataset, *arguments, **options):
        name = dataset if isinstance(dataset, str) else dataset.name
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [self.program, "export", name, *map(str, arguments)]
        self.started.append(subprocess.Popen(command, **options))
        return self.started[-1]

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr.decode())


@pytest.fixture
def export():
    exporter = Exporter()
    yield exporter
    for process in exporter.started:
        process.kill()
        process.wait()
