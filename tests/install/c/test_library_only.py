"""Builds on a machine that has only a C compiler, CMake and OpenSSL.

That machine is a conda environment, whose compiler has a libc of its own and so does not search
this machine's headers. CMake is kept from searching them too."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import MUSTER, ROOT
from harness.docs import documented

BUILD_SECONDS = 600
OTHER_HEADERS = [
    *("cuda.h", "event2/event.h", "infiniband/verbs.h", "jansson.h", "ucp/api/ucp.h"),
    *("utf8proc.h", "uthash.h", "utlist.h", "xxhash.h"),
]


@pytest.fixture
def bare(tmp_path):
    """Runs a command on that machine, in a checkout of its own, with `home` for a home."""
    tools = Path(os.environ["MUSTER_TEST_BARE_TOOLS"])
    for folder in "bin", "checkout":
        Path(folder).mkdir()
    Path("bin/cmake").symlink_to(shutil.which("cmake"))
    Path("bin/uname").symlink_to(shutil.which("uname"))
    for name in "CMakeLists.txt", "cmake", "common", "deploy", "worker":
        Path("checkout", name).symlink_to(ROOT / name)
    Path("toolchain.cmake").write_text(
        f'set(CMAKE_FIND_ROOT_PATH "{tools}")\n'
        "set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)\n"
        "set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)\n"
        "set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)\n"
    )
    variables = {
        "PATH": f"{tools}/bin:{tmp_path}/bin",
        "HOME": tmp_path / "home",
        "OPENSSL_ROOT_DIR": tools,
        "CMAKE_TOOLCHAIN_FILE": tmp_path / "toolchain.cmake",
        "CMAKE_BUILD_PARALLEL_LEVEL": 2,
        "CMAKE_BUILD_TYPE": "None",  # optimising would only take longer
    }

    def run(script, status=0):
        done = subprocess.run(
            ["/bin/sh", "-ec", script],
            cwd="checkout",
            env={name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=BUILD_SECONDS,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


def test_the_library_builds_alone_and_a_program_pushes_through_it(launch, bare, program):
    for header in OTHER_HEADERS:
        refused = bare(f"echo '#include <{header}>' | cc -E -", status=1)
        assert f"{header}: No such file" in refused.stderr
    bare("! command -v pkg-config && ! command -v pkgconf && ! command -v python3")

    bare(documented("docs/c.md", "MUSTER_LIBRARY_ONLY"))
    cache = Path("checkout/build/library/CMakeCache.txt").read_text()
    assert "PKG_CONFIG_EXECUTABLE-NOTFOUND" in cache and "MUSTER_CUDA_HEADERS-NOTFOUND" in cache

    (pc_file,) = Path("home/.local").absolute().glob("lib*/pkgconfig/libworker.pc")
    flags = launch.run("pkg-config", "--cflags", "--libs", pc_file).stdout.split()
    launch.run("c++", program, *flags)
    assert launch.run(MUSTER, "run", "-n", 2, "--", "./a.out").stdout == "auc 0.75\n" * 2
    openssl = f"libssl.so.3 => {os.environ['MUSTER_TEST_BARE_TOOLS']}/"
    assert openssl in launch.run("ldd", "a.out").stdout


def test_a_project_that_includes_the_source_keeps_its_build_type(bare):
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\n"
        "project(eval LANGUAGES C)\n"
        "set(MUSTER_LIBRARY_ONLY ON)\n"
        "add_subdirectory(checkout)\n"
        f'add_executable(eval "{ROOT}/examples/digits/digits.c")\n'
        "target_link_libraries(eval PRIVATE Muster::worker)\n"
    )
    bare("unset CMAKE_BUILD_TYPE; cmake -S .. -B build")
    flags = Path("checkout/build/CMakeFiles/eval.dir/flags.make").read_text()
    assert "worker/include" in flags and "NDEBUG" not in flags


def test_a_whole_build_names_each_missing_package_and_the_option(bare):
    error = bare("cmake -S . -B build", status=1).stderr
    packages = ["pkg-config", "libevent-dev", "libjansson-dev", "libutf8proc-dev", "libxxhash-dev"]
    assert re.findall(r"(\S+) on Debian", error) == packages
    assert "-DMUSTER_LIBRARY_ONLY=ON" in error


def test_without_openssl_the_library_names_that_alone(bare):
    error = bare("OPENSSL_ROOT_DIR= cmake -B build -DMUSTER_LIBRARY_ONLY=ON", status=1).stderr
    assert re.findall(r"(\S+) on Debian", error) == ["libssl-dev"]
    assert "MUSTER_LIBRARY_ONLY" not in error
