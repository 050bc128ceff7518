"""Under CI, only absent hardware excuses a skip: in a suite, in pytest and in a C test."""

import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD, ROOT

pytestmark = pytest.mark.parametrize(
    ("ci", "reason", "status"),
    [("", "no browser", 0), ("true", "no browser", 1), ("true", "no hardware: no GPU", 0)],
)


def test_a_suite(launch, ci, reason, status):
    shutil.copytree(ROOT / "deploy", "deploy")
    shutil.copytree(ROOT / "tests/support/shell", "tests/support/shell")
    for name in "run.sh", "packages.sh":
        shutil.copy(ROOT / "tests" / name, "tests")
    Path("tests/suites").mkdir()
    Path("tests/suites/skipper.sh").write_text('skip "$REASON"\n')
    output = launch.run("tests/run.sh", "skipper", status=status, CI=ci, REASON=reason).stdout
    assert reason in output
    assert output.endswith(f"suites: 0 passed, {status} failed, {1 - status} skipped\n")


@pytest.mark.parametrize(
    "source",
    [
        "def test(): pytest.skip(REASON)",
        "@pytest.mark.skipif(True, reason=REASON)\ndef test(): pass",
        "pytest.importorskip('absent_module', reason=REASON)",
    ],
    ids=["call", "mark", "import"],
)
def test_pytest(launch, source, ci, reason, status):
    Path("test_skips.py").write_text(f"import pytest\nREASON = {reason!r}\n{source}\n")
    Path("test_passes.py").write_text("def test(): pass\n")
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--rootdir=.", "."]
    output = launch.run(*command, "--continue-on-collection-errors", status=status, CI=ci).stdout
    assert reason in output
    assert ("1 passed, 1 skipped" in output) == (status == 0)


def test_a_c_test(launch, ci, reason, status):
    ran = launch.run(BUILD / "tests/skipper", "--verbose", status=status, CI=ci, REASON=reason)
    assert reason in ran.stderr
