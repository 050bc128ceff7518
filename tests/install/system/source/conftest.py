"""A user who has only conda, on a machine with no compiler, headers or RDMA libraries."""

import os
import pwd
import re
import shutil
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, ROOT

SYSTEM_TOOLS = (
    "/usr/include /usr/local/include /usr/local/cuda* /opt/cuda /usr/lib/gcc /usr/share/pkgconfig "
    "/usr/lib/*/pkgconfig /usr/lib/*/lib{ibverbs,rdmacm,ucp,uct,ucs,ucm,cuda}.so* "
    "/usr/{,local/}bin/{*gcc*,cc,clang*,as,ld*,ar,ranlib,strip,make,gmake,cmake,ninja,pkg*conf*}"
)


class User:
    """`nobody`, who owns a home and the conda environment at `prefix`."""

    def __init__(self, sh):
        self._sh = sh
        self._account = pwd.getpwnam("nobody")
        self.prefix = Path(os.environ["MUSTER_TEST_CONDA_PREFIX"])
        self.home = Path("/run/home")
        self.home.mkdir()
        self.own(self.home)
        for parent in self.prefix.parents:
            parent.chmod(parent.stat().st_mode | 0o001)
        # Only the directories, since the copy would duplicate each file that changed hands.
        sh("find", self.prefix, "-type", "d", "-exec", "chown", "nobody", "{}", "+")

    def own(self, path):
        self._sh("chown", "-R", "nobody", path)

    def run(self, script, *, activated=True, status=0, **variables):
        """Returns the output and errors of a shell script, run in the home."""
        network = re.compile(r"PIP_.*|SSL_CERT_.*|(?i:\w+_proxy)|UCX_NET_DEVICES")
        environment = {name: text for name, text in os.environ.items() if network.fullmatch(name)}
        environment |= {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        if activated:
            environment["PATH"] = f"{self.prefix}/bin:{environment['PATH']}"
            environment["CONDA_PREFIX"] = str(self.prefix)
        return self._sh(
            *("bash", "-ec", script),
            status=status,
            timeout=3 * DEADLINE_SECONDS,  # it may compile all of Muster
            env=environment | variables,
            cwd=self.home,
            user=self._account.pw_uid,
            group=self._account.pw_gid,
            extra_groups=[],
        )


@pytest.fixture(scope="session")
def user(sh):
    sh("bash", "-c", f"rm -rf {SYSTEM_TOOLS}")
    return User(sh)


@pytest.fixture
def hide():
    """Takes a file away, until the test ends."""
    hidden = []
    yield lambda path: hidden.append((path.rename(f"{path}.hidden"), path))
    for renamed, path in hidden:
        renamed.rename(path)


@pytest.fixture(scope="session")
def clone(sh, user):
    """A repository of the working tree, with what a user leaves in one: an old build, and files."""
    clone = user.home / "clone"
    listed = sh("git", "-c", "safe.directory=*", "ls-files", "-zco", "--exclude-standard", cwd=ROOT)
    for name in (name for name in listed.split("\0")[:-1] if (ROOT / name).exists()):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    user.own(clone)
    user.run("""
        cd clone
        git init -q && git add . && git -c user.name=test -c user.email=@ commit -qm snapshot
        mkdir build env worker/python/muster/__pycache__
        echo CMAKE_HOME_DIRECTORY:INTERNAL=/elsewhere >build/CMakeCache.txt
        touch env/python val.parquet worker/python/muster/__pycache__/stale.pyc
    """)
    return clone


@pytest.fixture(scope="session")
def sdist(user, clone):
    user.run("""
        pip install -q --target tools build
        PYTHONPATH=tools python -m build --sdist --outdir dist clone
    """)
    (path,) = user.home.glob("dist/*.tar.gz")
    return path


@pytest.fixture(scope="session")
def package(user, sdist):
    """The directory of the package, once pip has built it from the sdist and installed it."""
    user.run(f"pip install {sdist} --config-settings cmake.define.MUSTER_WERROR=ON")
    (user.home / "job.py").write_text(
        "import muster\n"
        'with muster.open("val", ["auroc(score, label)", len], key=None) as out:\n'
        "    out.push(score=[0.1, 0.9], label=[0, 1])\n"
        'print(out.stats()["transport"], *dict(out.result()).values())\n'
    )
    return Path(user.run("python -c 'import muster; print(muster.__path__[0])'").strip())
