"""Rows go to a directory that is in memory only if the user has named it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, run_muster

NO_DISK = {"LD_PRELOAD": str(BUILD / "tests/network_disk.so"), "DISKS": "none"}
PASS = """
    with muster.open("val", {"mean": "mean(x)"}) as out:
        out.push(id=[0], x=np.ones((1, BYTES), np.uint8))
    assert out.result()["mean"] == 1
"""
SMALL, LARGE = PASS.replace("BYTES", "9"), PASS.replace("BYTES", "9 << 20")


def run_embedded(source, **variables):
    command = [sys.executable, "-c", "import muster, numpy as np" + textwrap.dedent(source)]
    variables = os.environ | {"MUSTER_MEMORY": "16M"} | variables
    return subprocess.run(
        command,
        env=variables,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
        check=False,
    )


@pytest.mark.parametrize("temporary", ["/dev/shm", "absent", "."])
def test_rows_spill_to_tmpdir_only_if_it_is_on_a_disk(serve, temporary):
    server = serve("--memory=16M", TMPDIR=temporary)
    server.run_python(LARGE)
    maps = Path(f"/proc/{server.process.pid}/maps").read_text().splitlines()
    (spill,) = {line.split()[5] for line in maps if "/#" in line or "muster-spill" in line}
    assert Path(spill).parent == (Path.cwd() if temporary == "." else Path("/var/tmp"))


def test_with_no_disk_only_a_job_that_must_spill_hears_of_it():
    small = run_embedded(SMALL, **NO_DISK)
    assert (small.returncode, small.stderr) == (0, "")
    large = run_embedded(LARGE, **NO_DISK)
    assert large.returncode == 1
    assert "set TMPDIR to a directory on a disk, or raise MUSTER_MEMORY" in large.stderr


@pytest.mark.parametrize("flag", ["--spill-dir", "--data-dir"])
def test_a_directory_that_is_named_is_used_with_a_warning(serve, flag):
    server = serve(flag, ".", "--memory=16M", **NO_DISK)
    server.run_python(LARGE)
    assert f"{flag} . is in memory" in server.log


def test_the_default_journal_is_never_in_memory(private_home):
    refused = run_muster("serve", "--listen", "127.0.0.1:0", **NO_DISK)
    assert refused.returncode == 1
    assert "is in memory (tmpfs); give --data-dir" in refused.stderr
