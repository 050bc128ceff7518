"""Runs commands, scripts and whole jobs in real processes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

from harness.paths import MUSTER
from harness.waiting import DEADLINE_SECONDS, wait_until


def run_muster(*arguments, **variables):
    """Runs the `muster` command to its end, whatever its status, with more in its environment."""
    return subprocess.run(
        [MUSTER, *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )


class Launcher:
    """Starts processes, and finds all that descend from them by a mark in their environment.

    A method's `variables` are added to the environment of the process."""

    def __init__(self, directory):
        self._mark = uuid.uuid4().hex
        self._started = []
        self.temporary = directory / "tmp"  # the processes' TMPDIR
        self.temporary.mkdir()

    def script(self, source):
        """Returns the path of a script. Source text gets `import muster`, and a new file."""
        if isinstance(source, Path):
            return str(source)
        name = f"script_{uuid.uuid4().hex[:8]}.py"
        Path(name).write_text("import muster\n" + textwrap.dedent(source))
        return name

    def start(self, *command, **variables):
        """Starts a command in the background, with text pipes for its three streams."""
        environment = {**os.environ, "TEST_MARK": self._mark, "TMPDIR": str(self.temporary)}
        process = subprocess.Popen(
            list(map(str, command)),
            env=environment | variables,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._started.append(process)
        return process

    def run(self, *command, status=0, **variables):
        """Runs a command, which must end with `status` and leave no process behind."""
        process = self.start(*command, **variables)
        stdout, stderr = process.communicate(timeout=DEADLINE_SECONDS)
        assert process.returncode == status, stdout + stderr
        wait_until(lambda: not self.survivors(), lambda: f"{self.survivors()} to end")
        return subprocess.CompletedProcess(command, status, stdout, stderr)

    def python(self, source, *arguments, **options):
        """Runs a script in one process."""
        return self.run(sys.executable, self.script(source), *arguments, **options)

    def ranks(self, count, source, *arguments, **options):
        """Runs a script's ranks under `muster run`, which saves the slow import of torch."""
        command = [MUSTER, "run", "-n", count, "--", sys.executable, self.script(source)]
        return self.run(*command, *arguments, **options)

    def torchrun(self, count, source, *arguments, flags=(), **options):
        """Runs a script's ranks under torchrun."""
        return self.run(
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", *flags),
            *("--master-addr=127.0.0.1", f"--master-port={self.free_port()}"),
            *(self.script(source), *arguments),
            **options,
        )

    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    def survivors(self):
        """The ids of the started processes, and of their descendants, that still run."""
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in environ.read_bytes():
                    found.append(int(environ.parent.name))
        return found

    def close(self):
        """Kills the survivors."""
        for pid in self.survivors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self._started:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
