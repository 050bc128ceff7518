"""checks.sh, which shares one deadline among checks that may hang."""

import re
import subprocess
from pathlib import Path

DEADLINE_SECONDS = 30
HANG = "tail -f /dev/null"


def run_checks(tmp_path, additions):
    """Returns the exit status and the summary's lines. Raises if the deadline is missed."""
    script = f"""
        source {Path(__file__).with_name("checks.sh")}
        {additions}
        start_clock {DEADLINE_SECONDS} {tmp_path}
        run_checks
        summarize
    """
    ended = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        stdout=subprocess.PIPE,
        text=True,
        timeout=DEADLINE_SECONDS + 1,
    )
    summary = ended.stdout.partition("== Summary")[2]
    return ended.returncode, re.sub(r"after \d+ s", "after N s", summary).splitlines()[1:]


def test_every_check_has_its_turn_though_several_hang(tmp_path):
    status, summary = run_checks(
        tmp_path,
        f"""
        add_check 1 hangs {HANG}
        add_check 1 second true
        add_check 1 "ignores SIGTERM" bash -c 'trap "" TERM; {HANG}'
        add_check 1 "its child hangs" bash -c '{HANG} | cat'
        add_check 1 "hangs again" {HANG}
        add_check 1 last true
        """,
    )
    assert status == 1
    assert summary == [
        "FAILED   hangs: stopped after N s",
        "passed   second",
        "FAILED   ignores SIGTERM: stopped after N s",
        "FAILED   its child hangs: stopped after N s",
        "FAILED   hangs again: stopped after N s",
        "passed   last",
    ]


def test_a_process_that_a_check_leaves_behind_is_killed(tmp_path):
    lock = tmp_path / "lock"
    assert run_checks(
        tmp_path,
        f"""
        add_check 1 "leaves a lock held" bash -c 'exec 9>{lock}; flock 9; {HANG} &'
        add_check 1 "takes the lock" flock {lock} true
        """,
    ) == (0, ["passed   leaves a lock held", "passed   takes the lock"])


def test_a_check_fails_skips_or_lacks_its_prerequisite(tmp_path):
    status, summary = run_checks(
        tmp_path,
        """
        add_check 1 build bash -c 'exit 3'
        add_check --after build 1 program true
        add_check 1 torch bash -c 'echo looking; echo there is none; exit 77'
        """,
    )
    assert status == 1
    assert summary == [
        "FAILED   build: exit status 3",
        'SKIPPED  program: "build" did not pass',
        "SKIPPED  torch: there is none",
    ]
