"""The README's two commands, for a new user who is not root. It changes the machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT, run_muster

HOME = Path("/home/newcomer")
CLONE = HOME / "muster"
SUDO_CALLS = HOME / "sudo-calls"
SYSTEM_PATH = "/usr/bin:/bin"
# How this machine reaches its package servers.
NETWORK_VARIABLES = re.compile(r"(?i).*(proxy|cert|ca_bundle|index_url|channel_alias).*")
VALUES = re.compile(r"^(?:accuracy|auroc) = .+$", re.M)
TOOLCHAIN = "gcc cmake make pkg-config binutils libc6-dev libevent-dev libssl-dev libibverbs-dev"
TOOLCHAIN += " librdmacm-dev libucx-dev libjansson-dev libutf8proc-dev libxxhash-dev python3-venv"


def as_newcomer(command, *, conda=True, status=0, **variables):
    """Runs a shell command in the clone, and returns all that it printed."""
    variables |= {k: v for k, v in os.environ.items() if NETWORK_VARIABLES.fullmatch(k)}
    variables |= {"HOME": str(HOME), "PATH": f"{HOME}/bin:" * conda + SYSTEM_PATH}
    done = subprocess.run(
        ["bash", "-euc", command],
        user="newcomer",
        group="newcomer",
        extra_groups=[],
        cwd=CLONE,
        env=variables | {"UCX_NET_DEVICES": "lo"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
    )
    assert done.returncode == status, done.stdout
    assert not SUDO_CALLS.exists(), SUDO_CALLS.read_text()
    return done.stdout


@pytest.fixture(scope="module")
def with_toolchain():
    """Makes the user, and returns what configuring printed while the machine had a compiler."""
    if not Path("/run/throwaway").exists():
        pytest.skip("this removes the machine's compiler, so only `tests/run.sh rootless` runs it")
    subprocess.run(["useradd", "--create-home", "--user-group", "newcomer"], check=True)
    listing = ["git", "ls-files", "-zco", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]:
        if (ROOT / name).exists():
            (CLONE / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, CLONE / name, follow_symlinks=False)
    (HOME / "bin").mkdir()
    shutil.copy(shutil.which("micromamba"), HOME / "bin")
    (HOME / "bin/sudo").write_text(f'#!/bin/sh\necho "$@" >>{SUDO_CALLS}\nexit 1\n')
    (HOME / "bin/sudo").chmod(0o755)
    (HOME / ".condarc").write_text("channels: [file:///absent]\npinned_packages: [python=2]\n")
    subprocess.run(["chown", "-R", "newcomer:", HOME], check=True)
    return as_newcomer("source deploy/setup.sh; need_packages build; configure build")


@pytest.fixture(scope="module")
def bare(with_toolchain):
    """Takes away the compiler, the headers, CUDA and sudo."""
    remove = ["dpkg", "--remove", "--force-depends", "--no-triggers", *TOOLCHAIN.split()]
    subprocess.run(remove, check=True, capture_output=True)
    for path in "/usr/local/cuda", "/usr/bin/sudo":
        Path(path).unlink(missing_ok=True)


def test_a_machine_that_has_everything_installs_nothing(with_toolchain):
    assert "Installing" not in with_toolchain
    assert "CMAKE_COMMAND:INTERNAL=/usr/" in (CLONE / "build/CMakeCache.txt").read_text()


@pytest.mark.parametrize("command", ["deploy/demo.sh", "tests/run.sh unit"])
def test_with_neither_sudo_nor_conda_the_cure_is_named(bare, command):
    output = as_newcomer(command, conda=False, status=1)
    assert "this needs Debian's gcc libc6-dev cmake" in output
    assert "put micromamba or conda on the PATH" in output


def test_a_read_only_home_gets_the_cure(bare):
    assert "set HOME to a directory" in as_newcomer("HOME=/usr deploy/demo.sh", status=1)


def test_the_demo_sets_itself_up_where_the_systems_compiler_has_been(bare):
    output = as_newcomer("deploy/demo.sh")
    assert "Installing from conda-forge" in output
    # The example suite checks this build's values against scikit-learn.
    digits = BUILD / "examples/digits", ROOT / "examples/digits/digits.csv"
    expected = VALUES.findall(run_muster("run", "-n", 1, "--", *digits).stdout)
    assert len(expected) == 2
    assert VALUES.findall(output) == expected, output
    modules = {path.name for path in (CLONE / "build/lib/muster").iterdir()}
    assert modules >= {"verbs.so", "ucx.so"}

    again = as_newcomer("deploy/demo.sh")
    assert "Installing" not in again
    assert VALUES.findall(again) == expected


@pytest.mark.parametrize(("ci", "status", "verdict"), [("", 0, "SKIPPED"), ("true", 1, "FAILED")])
def test_a_suite_that_needs_root_skips_except_in_ci(bare, ci, status, verdict):
    subprocess.run(["dpkg", "--remove", "--force-depends", "dpkg-dev"], check=True)
    output = as_newcomer("tests/run.sh deploy", status=status, CI=ci)
    assert re.search("SKIPPED: this needs Debian's dpkg-dev.* only root can install", output)
    assert re.search(f"^deploy +{verdict} ", output, re.M), output
