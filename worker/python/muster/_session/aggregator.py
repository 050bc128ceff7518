"""The aggregator that a rank starts as its child, when it is given no address."""

import contextlib
import os
import select
import subprocess
from pathlib import Path

from muster._base import deadlines
from muster._base.errors import Error, Timeout
from muster._native import await_child_at_exit, reserve_standard_descriptors

PROGRAM = Path(__file__).parents[1] / "bin" / "muster"
_START_SECONDS = 60.0


class EmbeddedAggregator:
    """A child process that listens on the given hosts, and dies with this process."""

    def __init__(self, *hosts: str, address_file: Path | None = None) -> None:
        """Starts an aggregator as a child process, listening on `hosts`.

        It waits for the child's `address` and `token`, and raises Error if none come. The child
        also keeps them in `address_file`, for as long as it runs.
        """
        self._address_file = address_file
        listen = ",".join(f"{host}:0" for host in hosts)
        command = [str(PROGRAM), "embedded", str(os.getpid()), listen]
        command += [str(address_file)] if address_file else []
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
        with self._process.stdout as output:
            poll = select.poll()
            poll.register(output, select.POLLIN)
            words = output.read(4096).split() if poll.poll(_START_SECONDS * 1000) else []
        if len(words) != 2:
            self.close()
            raise Error(
                f"cannot start an aggregator at {listen}; `{PROGRAM} --version` may say why"
            )
        self.address, self.token = words[0].decode(), words[1].decode()

    def stop_when_idle(self, timeout: float) -> None:
        """Tells the aggregator to exit once no rank needs it, and waits for that.

        After `timeout` seconds it kills the aggregator, and raises Timeout.
        """
        self._stop(b".", timeout)

    def stop_when_scored(self, timeout: float) -> None:
        """Tells the aggregator to exit once closed datasets have their metrics and files; waits.

        After `timeout` seconds it kills the aggregator, and raises Timeout.
        """
        self._stop(b"!", timeout)

    def _stop(self, request: bytes, timeout: float) -> None:
        """Asks the aggregator to exit, waits for that, and cleans up after it.

        `request` is b"." to exit once no rank needs it, or b"!" once its metrics and files are
        made. After `timeout` seconds it kills the aggregator, and raises Timeout.
        """
        try:
            with contextlib.suppress(BrokenPipeError):
                self._stop_pipe.write(request)
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Timeout(
                f"stopped the aggregator after {timeout:g} s, though other ranks still needed it; "
                "raise MUSTER_EXIT_TIMEOUT"
            ) from None
        finally:
            self.close()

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
        if self._address_file:
            self._address_file.unlink(missing_ok=True)
        self._stop_pipe.close()

    def disown(self) -> None:
        """Lets go of the aggregator: closes the pipe to it, and will neither kill nor reap it."""
        self._stop_pipe.close()
        self._process.returncode = 0
