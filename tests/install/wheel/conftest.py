"""The wheels and the fresh conda environments that tests/suites/wheel.sh has made."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, ROOT

HOME = Path(os.environ["MUSTER_TEST_WHEEL_HOME"])
NOBODY = 65534
USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}


def give_to_user(directory):
    """Only the directories, since conda's files are hard links into its cache."""
    for each, _, _ in os.walk(directory) if USER else []:
        os.chown(each, NOBODY, NOBODY)


class Account:
    """A user who is not root, with an empty home and only one conda environment on the PATH."""

    def __init__(self, prefix):
        self.prefix = prefix
        self.package = prefix / f"lib/python{prefix.name}/site-packages/muster"
        self.home = Path(tempfile.mkdtemp(dir=HOME))
        self.variables = {
            "PATH": f"{prefix}/bin",
            "HOME": str(self.home),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "UCX_NET_DEVICES": "lo",
        }
        readme = (ROOT / "README.md").read_text()
        (self.home / "eval.py").write_text(re.search(r"```python\n(.*?)```", readme, re.S)[1])
        self.documented_output = re.search(r"both print `(.*?)`", readme)[1] + "\n"
        give_to_user(self.home)

    def run(self, *command, status=0, user=USER, **variables):
        done = subprocess.run(
            list(map(str, command)),
            env=self.variables | variables,
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
            **user,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture(scope="session", params=["3.10", "3.14"])
def version(request):
    return request.param


@pytest.fixture(scope="session")
def wheel(version):
    (path,) = HOME.glob(f"*-cp{version.replace('.', '')}-*.whl")
    return path


@pytest.fixture(scope="session")
def environment(version, wheel):
    """The prefix of an environment into which its owner has installed the wheel."""
    give_to_user(HOME / version)
    Account(HOME / version).run("pip", "install", "--no-index", wheel)
    return HOME / version


@pytest.fixture
def account(environment):
    return Account(environment)
