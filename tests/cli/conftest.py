import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[2] / "build"


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("PATH", str(BUILD / "bin"), prepend=":")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def muster():
    def run(*arguments):
        return subprocess.run(["muster", *arguments], capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def start():
    """Starts `muster` in the background, and kills it when the test ends."""
    started = []

    def run(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(["muster", *arguments], text=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def libworker():
    return BUILD / "lib" / "libworker.so"
