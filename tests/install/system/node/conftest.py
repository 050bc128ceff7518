import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT


@pytest.fixture(autouse=True)
def outside_the_checkout(sh, tmp_path, monkeypatch):
    """So that `muster` can only be one that a test installed."""
    path = [entry for entry in os.environ["PATH"].split(":") if entry != str(BUILD / "bin")]
    monkeypatch.setenv("PATH", ":".join(path))
    monkeypatch.chdir(tmp_path)


class Service:
    secret = Path("/var/lib/muster/.config/muster/secret")
    settings = Path("/etc/default/muster")

    def __init__(self, sh):
        self.sh = sh
        self.csv = ROOT / "examples/digits/digits.csv"

    def show(self, name):
        return self.sh("systemctl", "show", "--value", "--property", name, "muster").strip()

    def muster(self, *arguments, **options):
        """As `sudo -u muster muster`."""
        return self.sh("runuser", "-u", "muster", "--", "muster", *arguments, cwd="/", **options)

    def environment(self, job, address="127.0.0.1:7117", **variables):
        token = self.muster("token", job).strip()
        return os.environ | {"MUSTER_ADDRESS": address, "MUSTER_TOKEN": token} | variables

    def evaluate(self, job, program=None, **variables):
        program = program or BUILD / "examples/digits"
        output = self.sh(program, self.csv, env=self.environment(job, **variables))
        assert "797 rows, 0 duplicates removed" in output
        return output

    def has_results(self, job, address="127.0.0.1:7117"):
        return "accuracy" in self.sh("muster", "eval", "test", env=self.environment(job, address))


@pytest.fixture
def service(sh):
    yield Service(sh)
    print(sh("journalctl", "--unit", "muster", "--lines", "40"))
    subprocess.run(["systemctl", "reset-failed", "muster"], capture_output=True)


@pytest.fixture
def example(sh):
    """The C example's source, as a user would copy it."""
    return Path(shutil.copy(ROOT / "examples/digits/digits.c", "."))
