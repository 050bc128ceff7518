"""These tests install and purge Muster as root, so they run only on a copy of the machine."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, wait_until


class Shell:
    def __init__(self):
        self.daemons = {}

    def __call__(self, *command, status=0, timeout=DEADLINE_SECONDS, **options):
        """Returns the output and errors of a command that must end with `status`."""
        done = subprocess.run(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
            **options,
        )
        assert status is None or done.returncode == status, f"{command}:\n{done.stdout}"
        return done.stdout

    def start(self, *command, log, **options):
        """In the background, until the copy of the machine is thrown away."""
        with open(log, "w") as output:
            return subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, **options
            )

    def daemon(self, *command, log, **options):
        """As `start`, but every wait fails if it has ended."""
        self.daemons[Path(log)] = self.start(*command, log=log, **options)

    def logs(self):
        return "".join(f"\n{log}:\n{log.read_text()[-2000:]}" for log in self.daemons)

    def wait_until(self, condition, what):
        """As the harness's, but fails at once if a daemon has ended, and shows their logs."""

        def check():
            value = condition()
            alive = all(daemon.poll() is None for daemon in self.daemons.values())
            assert value or alive, f"a daemon ended before {what}{self.logs()}"
            return value

        return wait_until(check, lambda: what + self.logs())


@pytest.fixture(scope="session", autouse=True)
def sh():
    if not Path("/run/throwaway").exists():
        pytest.exit("this would change the machine; use tests/run.sh", 2)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    return Shell()
