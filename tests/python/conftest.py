import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import pytest

import muster

PATIENCE = 300
ROOT = Path(__file__).parents[2]


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.filterwarnings("error::muster.MusterWarning"), append=False)


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table_of():
    """The table that some pushes make, in this process and its embedded aggregator."""

    def make(*pushes, rows=(), **options):
        with muster.open("test", **options) as out:
            for push in pushes:
                out.push(push)
            for row in rows:
                out.push_row(row)
        return out.result(PATIENCE).table()

    return make


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


class Launcher:
    """Runs scripts in real processes, and finds every process that descends from them."""

    wait_until = staticmethod(wait_until)
    root = ROOT

    def __init__(self, directory):
        self.mark = uuid.uuid4().hex
        self.temporary = directory / "tmp"
        self.temporary.mkdir()

    def script(self, source):
        if isinstance(source, Path):
            return str(source)
        name = f"script_{uuid.uuid4().hex[:8]}.py"
        Path(name).write_text("import muster\n" + textwrap.dedent(source))
        return name

    def start(self, *command, **variables):
        environment = {**os.environ, "TEST_MARK": self.mark, "TMPDIR": str(self.temporary)}
        return subprocess.Popen(
            list(map(str, command)),
            env=environment | variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *command, status=0, **variables):
        process = self.start(*command, **variables)
        stdout, stderr = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, stdout + stderr
        wait_until(lambda: not self.survivors())
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def python(self, source, *arguments, **options):
        return self.run(sys.executable, self.script(source), *arguments, **options)

    def ranks(self, count, source, *arguments, **options):
        """Without torch, which is slow to import."""
        command = ["muster", "run", "-n", count, "--", sys.executable, self.script(source)]
        return self.run(*command, *arguments, **options)

    def torchrun(self, count, source, *arguments, flags=(), **options):
        return self.run(
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", *flags),
            *("--master-addr=127.0.0.1", f"--master-port={self.free_port()}"),
            *(self.script(source), *arguments),
            **options,
        )

    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    def survivors(self):
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in environ.read_bytes():
                    found.append(int(environ.parent.name))
        return found


@pytest.fixture
def launch(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    for pid in launcher.survivors():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
