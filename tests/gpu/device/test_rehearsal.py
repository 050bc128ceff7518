"""Rehearses `run.sh --from`, with the stand-in for the driver in place of a GPU.

The CUDA runtime refuses the stand-in, so the programs that nvcc builds get only as far as that.
The suite names what `--pack` left, and a Python that has NumPy but no cloudpickle or torch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT

STANDIN = BUILD / "tests" / "standin"
TEN_MINUTES = 600
# The machine with the GPU has no other programs: no compiler, CMake or pip.
UTILITIES = """bash cat chmod diff dirname env find grep install ldd mkdir realpath rm sha256sum
    sort tail tee timeout xargs"""

# Python imports this at its start. The check has to be killed, since it ignores SIGTERM.
# SIGALRM is how `timeout` hears from its timer, which test_checks.py lets run to its end.
HANG_ONE_CHECK = """
import os, signal, sys
if os.environ.get("MUSTER_TRANSPORT") == "local" and "own_aggregator.py" in sys.orig_argv[-1]:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if open(f"/proc/{os.getpgrp()}/comm").read() == "timeout\\n":
        os.kill(os.getpgrp(), signal.SIGALRM)
    signal.pause()
"""


@pytest.fixture
def top(tmp_path):
    """Copies of the sources and of the pack, which has lost its files' modes on the way."""
    top = tmp_path / "another path"
    for folder in "common", "examples", "server", "tests/gpu", "worker":
        shutil.copytree(ROOT / folder, top / folder)
    shutil.copytree(os.environ["MUSTER_TEST_PACK"], top / "packed", copy_function=shutil.copyfile)
    return top


def run_from_pack(top, python=None, **variables):
    programs = Path("bin").absolute()
    programs.mkdir()
    for name in UTILITIES.split():
        (programs / name).symlink_to(shutil.which(name))
    (programs / "python3").symlink_to(python or os.environ["MUSTER_TEST_PYTHON"])
    return subprocess.run(
        ["tests/gpu/run.sh", "--from", "packed"],
        cwd=top,
        env={"PATH": str(programs), "HOME": str(top), "UCX_NET_DEVICES": "lo"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TEN_MINUTES,
    )


def test_every_check_runs_from_the_wheel_despite_a_hang(top, tmp_path):
    Path("sitecustomize.py").write_text(HANG_ONE_CHECK)
    ended = run_from_pack(top, PYTHONPATH=str(tmp_path), LD_LIBRARY_PATH=str(STANDIN))
    print(ended.stdout)
    summary = ended.stdout.partition("== Summary")[2]
    outcomes = {
        name: (verdict, reason)
        for verdict, name, reason in re.findall(r"^(\w+) +(.+?)(?:: (.*))?$", summary, re.M)
    }
    assert ended.returncode == 1
    assert {name for name, (verdict, _) in outcomes.items() if verdict == "passed"} == {
        "the Python package imports",
        "muster doctor",
        "digits over local",
        "digits over tcp",
        "Python's own aggregator over tcp",
    }
    assert outcomes["Python's own aggregator over local"] == ("FAILED", "exit status 137")
    limits = [int(limit) for limit in re.findall(r"^== .* \(up to (\d+) s\)$", ended.stdout, re.M)]
    lack_torch = list(outcomes.values()).count(("SKIPPED", '"torch finds a GPU" did not pass'))
    assert lack_torch == 6
    assert len(limits) == len(outcomes) - lack_torch and max(limits) < TEN_MINUTES / 2
    assert ended.stdout.count("pushed from GPU") == 8

    # One probe, two programs over each transport, and nine checks over the last.
    refused = {name for name, outcome in outcomes.items() if outcome[1] == "exit status 1"}
    assert len(refused) == 14
    assert ended.stdout.count("CUDA driver version is insufficient") >= 14
    assert outcomes["torch finds a GPU"] == ("SKIPPED", "python3 lacks torch")
    assert (top / "build/gpu/run/torchmetrics/torchmetrics/__init__.py").exists()

    # The programs take only libc from the machine, and none newer than the wheel needs.
    programs = list(top.glob("build/gpu/run/programs/*"))
    versions = re.findall(rb"GLIBC_2\.(\d+)", b"".join(map(Path.read_bytes, programs)))
    assert max(map(int, versions)) <= 28
    listing = subprocess.check_output(["ldd", *programs], text=True)
    libraries = re.findall(r"(lib[\w-]+)\.so\S* => (.*)", listing)
    outside = {name for name, path in libraries if not path.startswith(str(top))}
    assert "libc" in outside and outside <= {"libc", "libm", "libdl", "libpthread", "librt"}


def test_without_a_gpu_it_skips(top):
    ended = run_from_pack(top, CUDA_VISIBLE_DEVICES="")
    assert ended.returncode == 77, ended.stdout
    assert ended.stdout.endswith("there is no GPU to run the checks on\n")


@pytest.mark.parametrize(
    "file", ["worker/include/muster/worker.h", "worker/python/muster/__init__.py"]
)
def test_a_pack_of_other_sources_is_refused(top, file):
    with (top / file).open("a") as source:
        source.write("\n")
    ended = run_from_pack(top)
    assert ended.returncode == 1
    assert "was built from other sources" in ended.stdout


def test_a_python_that_has_no_wheel_is_named(top):
    for wheel in top.glob(f"packed/wheels/*-cp3{sys.version_info.minor}-*"):
        wheel.unlink()
    ended = run_from_pack(top, python=sys.executable)
    assert ended.returncode == 1
    assert f"has no wheel for Python 3.{sys.version_info.minor}" in ended.stdout


def test_packing_spares_a_directory_of_other_files(launch):
    Path("mine/wheels").mkdir(parents=True)
    refused = launch.run(ROOT / "tests/gpu/run.sh", "--pack", "mine", status=1)
    assert "holds other files" in refused.stderr and Path("mine/wheels").exists()
