"""The fixtures that every Python test can use."""

import contextlib

import pytest

from harness.aggregator import Aggregator
from harness.launcher import Launcher


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def private_home(tmp_path, monkeypatch):
    """Makes the scratch directory HOME, so commands use the secret of the test's aggregators."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)


@pytest.fixture
def launch(tmp_path):
    """A Launcher, whose processes are killed when the test ends."""
    with contextlib.closing(Launcher(tmp_path)) as launcher:
        yield launcher


@pytest.fixture
def serve(tmp_path):
    """Starts an Aggregator in the scratch directory. Each must stop cleanly when the test ends."""
    with contextlib.ExitStack() as started:

        def start(*flags, wait=True, **options):
            aggregator = Aggregator(tmp_path, *flags, **options)
            started.callback(aggregator.stop)
            return aggregator.start(wait)

        yield start


@pytest.fixture
def server(serve):
    """A running Aggregator with no journal."""
    return serve()
