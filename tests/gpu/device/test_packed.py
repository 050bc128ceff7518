"""Rehearses `run.sh --pack` and `--from`, with the stand-in for the driver in place of a GPU.

The CUDA runtime refuses the stand-in, so the programs that nvcc builds get only as far as that."""

import os
import re
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy
import pytest

from harness import BUILD, ROOT

STANDIN = BUILD / "tests" / "standin"
TEN_MINUTES = 600

# Python imports this at its start. The check has to be killed, since it ignores SIGTERM.
HANG_ONE_CHECK = """
import os, signal, sys
if os.environ.get("MUSTER_TRANSPORT") == "local" and "own_aggregator.py" in sys.orig_argv[-1]:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.pause()
"""


def copy_sources(destination):
    for folder in "cmake", "common", "deploy", "examples", "server", "tests/gpu", "worker":
        shutil.copytree(ROOT / folder, destination / folder)
    for file in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(file, destination)
    return destination


def run_script(top, *arguments, **variables):
    return subprocess.run(
        ["tests/gpu/run.sh", *arguments],
        cwd=top,
        env=os.environ | {"PYTHONPATH": "", "MUSTER_TEST_HOST": ""} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TEN_MINUTES,
    )


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """A packed build, moved from where it was made. Its sources and build directory are gone."""
    folder = tmp_path_factory.mktemp("packing")
    origin = copy_sources(folder / "origin")
    packing = run_script(origin, "--pack", "build/packed", CCACHE_BASEDIR=str(origin))
    assert packing.returncode == 0, packing.stdout
    (origin / "build/packed").rename(folder / "packed")
    shutil.rmtree(origin)
    return folder / "packed"


@pytest.fixture
def bare_python(tmp_path):
    """A virtual environment that has NumPy, and neither cloudpickle nor torch."""
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    for folder in Path(numpy.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    (packages / "sitecustomize.py").write_text(HANG_ONE_CHECK)
    return home


@pytest.fixture
def absent_headers(tmp_path):
    """A folder whose headers hide those of the packages that only the packing machine has."""
    folder = tmp_path / "include"
    (folder / "openssl").mkdir(parents=True)
    for name in "jansson", "openssl/opensslconf", "uthash", "utlist", "utf8proc", "xxhash":
        (folder / f"{name}.h").write_text("#error the machine with the GPU lacks this header\n")
    return folder


def test_a_packed_build_runs_elsewhere_despite_a_hang(
    packed, bare_python, absent_headers, tmp_path
):
    ended = run_script(
        copy_sources(tmp_path / "another path"),
        "--from",
        packed,
        PATH=f"{bare_python}/bin:{os.environ['PATH']}",
        CPATH=str(absent_headers),
        LD_LIBRARY_PATH=str(STANDIN),
    )
    print(ended.stdout)
    summary = ended.stdout.partition("== Summary")[2]
    outcomes = {
        name: (verdict, reason)
        for verdict, name, reason in re.findall(r"^(\w+) +(.+?)(?:: (.*))?$", summary, re.M)
    }
    assert ended.returncode == 1
    assert {name for name, (verdict, _) in outcomes.items() if verdict == "passed"} == {
        "the CUDA programs build",
        "the Python package builds",
        "muster doctor",
        "digits over local",
        "digits over tcp",
        "Python's own aggregator over tcp",
    }
    verdict, reason = outcomes["Python's own aggregator over local"]
    assert verdict == "FAILED" and reason.startswith("stopped after")
    assert ended.stdout.count("pushed from GPU") == 8

    # One probe, and three programs over each transport. Each of the four torch checks started.
    refused = {name for name, outcome in outcomes.items() if outcome[1] == "exit status 1"}
    assert len(refused) == 7
    assert ended.stdout.count("CUDA driver version is insufficient") >= 7
    assert list(outcomes.values()).count(("SKIPPED", "python3 lacks torch")) == 4


@pytest.mark.parametrize("program", ["muster", "digits_gpu"])
def test_a_packed_program_takes_only_libc_from_the_machine(packed, program):
    listing = subprocess.check_output(["ldd", packed / "bin" / program], text=True)
    libraries = dict(re.findall(r"(lib[\w-]+)\.so\S* => (.*)", listing))
    outside = {name for name, path in libraries.items() if not path.startswith(str(packed))}
    assert "libc" in outside and outside <= {"libc", "libm", "libdl", "libpthread", "librt"}


def test_a_packed_build_has_no_openssl_that_could_replace_pythons(packed):
    assert not [*packed.rglob("libssl.so*"), *packed.rglob("libcrypto.so*")]
    symbols = subprocess.check_output(["nm", "-D", packed / "lib/libworker.so"], text=True)
    assert "muster_open" in symbols and "SSL_" not in symbols


def test_a_packed_build_of_other_sources_is_refused(packed, tmp_path):
    top = copy_sources(tmp_path / "edited")
    with (top / "worker/include/muster/worker.h").open("a") as header:
        header.write("\n")
    ended = run_script(top, "--from", packed)
    assert ended.returncode == 1
    assert "was built from other sources" in ended.stdout
