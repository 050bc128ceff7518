"""A full run of tests/run.sh, on a checkout whose suites are stand-ins."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, ROOT, wait_until

ONLY_IF_NAMED = {"quick", "endurance", "fuzz"}
SUITES = sorted({path.stem for path in (ROOT / "tests/suites").iterdir()} - ONLY_IF_NAMED)


@pytest.fixture(autouse=True)
def checkout(in_scratch_directory):
    for folder in "tests/suites", "tests/support/shell":
        Path(folder).mkdir(parents=True)
    shutil.copy(ROOT / "tests/run.sh", "tests")
    Path("tests/support/shell/suite.sh").touch()
    Path("tests/support/shell/prepare.sh").symlink_to(shutil.which("false"))
    for suite in SUITES:
        Path(f"tests/suites/{suite}.sh").write_text(f"echo {suite} >>ran\n")


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_each_suite_runs_once_and_the_one_in_the_background_counts(launch, jobs):
    Path("tests/suites/lint.sh").write_text("echo lint >>ran; false\n")
    output = launch.run("tests/run.sh", status=1, TEST_JOBS=jobs).stdout
    assert sorted(Path("ran").read_text().split()) == SUITES
    assert output.endswith(f"suites: {len(SUITES) - 1} passed, 1 failed, 0 skipped\n")


def test_ctrl_c_stops_the_suite_in_the_background(launch):
    Path("tests/suites/lint.sh").write_text("exec sleep 3600 >started\n")
    run = launch.start("setsid", "env", "--default-signal=INT", "tests/run.sh", TEST_JOBS="2")
    wait_until(Path("started").exists)
    os.killpg(run.pid, signal.SIGINT)
    run.communicate(timeout=DEADLINE_SECONDS)
    wait_until(lambda: not launch.survivors())
