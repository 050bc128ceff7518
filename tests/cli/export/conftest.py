import subprocess
import uuid

import pytest

import muster
from harness import DEADLINE_SECONDS, MUSTER, aggregator_for_this_process


@pytest.fixture(scope="module", autouse=True)
def aggregator(tmp_path_factory):
    with aggregator_for_this_process(tmp_path_factory.mktemp("home"), "--keep", "all") as running:
        yield running


@pytest.fixture(scope="session")
def sealed():
    """The result of some pushes, under a name of its own. A tuple is a count and raw columns."""

    def make(*pushes, rows=(), name=None, **options):
        with muster.open(name or uuid.uuid4().hex, **options) as out:
            for push in pushes:
                if isinstance(push, tuple):
                    out._handle.push_columns(*push, True)
                else:
                    out.push(push)
            for row in rows:
                out.push_row(row)
        return out.result(DEADLINE_SECONDS)

    return make


class Exporter:
    """Runs `muster export`. The options of its methods are those of Popen."""

    def __init__(self):
        self.started = []

    def start(self, dataset, *arguments, **options):
        name = dataset if isinstance(dataset, str) else dataset.name
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [MUSTER, "export", name, *map(str, arguments)]
        self.started.append(subprocess.Popen(command, **options))
        return self.started[-1]

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=DEADLINE_SECONDS)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr.decode())


@pytest.fixture
def export():
    exporter = Exporter()
    yield exporter
    for process in exporter.started:
        process.kill()
        process.wait()
