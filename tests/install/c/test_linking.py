"""Programs that find libworker as docs/c.md says, in an installation and in the wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD
from harness.docs import documented

FIND_PREFIX = documented("docs/c.md", "export CMAKE_PREFIX_PATH")
PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(eval LANGUAGES CXX)
add_executable(eval eval.cpp)
{documented("docs/c.md", "find_package")}
"""
# Each leaves the program in ./eval.
BUILDS = {
    "cmake": "cmake -B . && cmake --build .",
    "pkg-config": 'eval "c++ eval.cpp $(pkg-config --cflags --libs libworker) -o eval"',
}


def install_build(prefix):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    return "bin"


def install_wheel(prefix):
    (wheel,) = Path(os.environ["MUSTER_TEST_WHEELS"]).glob("*-cp310-*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--python-version=3.10", "--target", prefix, wheel], check=True)
    return "muster/bin"


@pytest.fixture(params=[install_build, install_wheel], ids=["installation", "wheel"])
def install(request, tmp_path, monkeypatch):
    """Installs Muster, moves it to the folder of that name, and puts its command on the PATH."""

    def install(name):
        programs = request.param(tmp_path / "first")
        moved = (tmp_path / "first").rename(tmp_path / name)
        monkeypatch.setenv("PATH", str(moved / programs), prepend=":")
        return moved

    return install


def build(launch, commands):
    Path("CMakeLists.txt").write_text(PROJECT)
    launch.run("bash", "-ec", FIND_PREFIX + commands)


@pytest.mark.parametrize("tool", BUILDS)
def test_a_program_runs_from_a_moved_prefix_with_a_space(launch, install, program, tool):
    moved = install("my prefix")
    build(launch, BUILDS[tool])
    assert f"libworker.so.0 => {moved}/" in launch.run("ldd", "eval").stdout
    for transport in "tcp", "ucx":  # the second is a module
        job = ["muster", "run", "--transports", transport, "-n", 2, "--", "./eval"]
        done = launch.run(*job, MUSTER_TRANSPORT=transport)
        assert (done.stdout, done.stderr) == ("auc 0.75\n" * 2, "")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_nvcc_takes_the_flags_of_pkg_config(launch, install, program):
    install("prefix")
    strict = "-std=c++17 -Xcompiler=-Wall,-Wextra,-Wpedantic,-Werror"
    build(launch, f"nvcc {strict} eval.cpp $(pkg-config --cflags --libs libworker) -o eval")
    assert launch.run("muster", "run", "--", "./eval").stdout == "auc 0.75\n"
