"""A child process that answers each line with a line."""

import contextlib
import select
import subprocess
from pathlib import Path

from benchmarks import host
from benchmarks.rows import Failure
from benchmarks.team import ANSWER_TIMEOUT_SECONDS, EXIT_TIMEOUT_SECONDS, Rank


class Program(Rank):
    def __init__(self, path: str, *arguments: object, under: tuple[str, ...] = ()) -> None:
        """`path` is in the build directory. `under` is a command that runs it."""
        self._name = Path(path).name
        command = [*under, str(host.built(path)), *map(str, arguments)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self.pid = self._process.pid

    def read(self) -> list[str]:
        """Waits for the program's next line, and returns its words."""
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        if not poll.poll(ANSWER_TIMEOUT_SECONDS * 1000):
            raise Failure(f"{self._name} gave no answer in {ANSWER_TIMEOUT_SECONDS} s")
        if words := self._output.readline().decode().split():
            return words
        raise Failure(f"{self._name} ended with status {self._process.wait(EXIT_TIMEOUT_SECONDS)}")

    def ask(self, command: str = "pass") -> list[float]:
        """Sends a command, and returns the numbers of the answer."""
        with contextlib.suppress(BrokenPipeError):  # reading says why
            self._input.write(f"{command}\n".encode())
        return [float(word) for word in self.read()]

    def close(self) -> None:
        self._input.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_TIMEOUT_SECONDS)
        self._process.kill()
        self._process.wait(EXIT_TIMEOUT_SECONDS)
        self._output.close()
