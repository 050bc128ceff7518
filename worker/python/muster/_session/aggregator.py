"""The aggregator that a rank starts as its child, when it is given no address."""

import contextlib
import os
import selectors
import subprocess
from pathlib import Path

from muster._base import deadlines
from muster._base.errors import Error, Timeout
from muster._native import await_child_at_exit, reserve_standard_descriptors

PROGRAM = Path(__file__).parents[1] / "bin" / "muster"
_FAILURE = b"failed: "  # begins the line that the child prints in place of its address
_START_SECONDS = 60.0
_LONGEST_POLL = 2_000_000.0  # poll takes its milliseconds as an int


class EmbeddedAggregator:
    """A child process that listens on the given hosts, and dies with this process."""

    def __init__(
        self, *hosts: str, address_file: Path | None = None, socket_name: str = ""
    ) -> None:
        """Starts an aggregator as a child process, listening on `hosts`.

        It waits for the child's `address` and `token`, and raises Error if none come. The child
        also keeps them in `address_file`, for as long as it runs, or else gives them to this
        user's processes at the abstract Unix socket `socket_name`.
        """
        self._address_file = address_file
        listen = ",".join(f"{host}:0" for host in hosts)
        command = [str(PROGRAM), "embedded", str(os.getpid()), listen]
        if address_file or socket_name:
            command.append(str(address_file or f"@{socket_name}"))
        reserve_standard_descriptors()
        # In a session of its own, out of reach of the terminal's Ctrl-C.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        # The child exits when this pipe closes or, after a byte on it, once it is not needed.
        self._stop_pipe = self._process.stdin
        self._output = self._process.stdout
        line = self._read(_START_SECONDS) or b""
        if line.startswith(_FAILURE):
            self.close()
            reason = line.removeprefix(_FAILURE).decode(errors="replace").strip()
            raise Error(f"cannot start an aggregator: {reason}")
        words = line.split()
        if len(words) != 2:
            self.close()
            raise Error(
                f"cannot start an aggregator at {listen}; `{PROGRAM} --version` may say why"
            )
        self.address, self.token = words[0].decode(), words[1].decode()

    def _read(self, timeout: float) -> bytes | None:
        """What the child prints next: b"" if it has exited, or None after `timeout` seconds."""
        with selectors.PollSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            return self._output.read(4096) if selector.select(min(timeout, _LONGEST_POLL)) else None

    def stop_when_idle(self, timeout: float) -> None:
        """Tells the aggregator to exit once no rank needs it, and waits for that.

        After `timeout` seconds it kills the aggregator, and raises Timeout.
        """
        with contextlib.closing(self):
            self._ask(b".", timeout)

    def wait_until_scored(self, timeout: float) -> None:
        """Waits until closed datasets have their metrics and files. The aggregator goes on.

        Raises Timeout after `timeout` seconds.
        """
        self._ask(b"!", timeout)

    def end_block(self) -> None:
        """Ends a `muster.serve` block: no process finds the aggregator, or waits for a rank."""
        self._remove_address_file()
        with contextlib.suppress(BrokenPipeError):
            self._stop_pipe.write(b"#")

    def _ask(self, request: bytes, timeout: float) -> None:
        """Sends the child a request, and waits until it answers or exits. Raises Timeout."""
        with contextlib.suppress(BrokenPipeError):
            self._stop_pipe.write(request)
        if self._read(timeout) is None:
            raise Timeout(
                f"gave up on the aggregator after {timeout:g} s, though other ranks still needed "
                "it; raise MUSTER_EXIT_TIMEOUT"
            )

    def stop_when_idle_at_exit(self, timeout: float) -> None:
        """Arranges for this process's exit to wait until no rank needs the aggregator, and returns.

        The wait comes after Python has finalised, and only if the exit status is 0. This object can
        no longer stop the child.
        """
        reserve_standard_descriptors()
        await_child_at_exit(
            self._process.pid, os.dup(self._stop_pipe.fileno()), deadlines.milliseconds(timeout)
        )
        self.disown()

    def close(self) -> None:
        """Kills the aggregator if it still runs, reaps it, and removes its address file."""
        self._process.kill()
        self._process.wait(_START_SECONDS)
        self._remove_address_file()
        self._stop_pipe.close()
        self._output.close()

    def _remove_address_file(self) -> None:
        """Removes any address file, so that no further process finds the aggregator by it."""
        if self._address_file:
            with contextlib.suppress(OSError):  # it is gone, or could not be made
                self._address_file.unlink()
        self._address_file = None  # a later block has the same path

    def disown(self) -> None:
        """Lets go of the aggregator: closes the pipes to it, and will neither kill nor reap it."""
        self._stop_pipe.close()
        self._output.close()
        self._process.returncode = 0
