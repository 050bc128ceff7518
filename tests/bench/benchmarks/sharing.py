"""What one job costs another on the same aggregator."""

import contextlib
import functools
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import muster
from benchmarks import host
from benchmarks.lab import Aggregator, Lab
from benchmarks.rows import Failure, Goal, Ratio, Row, Rows, check, interleave
from benchmarks.team import ANSWER_TIMEOUT_SECONDS, Rank


class Passer(Rank):
    """The one rank of a job whose passes are a single row."""

    def time_passes(self, seconds: float) -> float:
        """Runs passes for that long, and at least one. Gives the mean time of one."""
        started, count = time.monotonic(), 0
        while count == 0 or time.monotonic() < started + seconds:
            with muster.open("val", {"sum": "sum(x)"}) as out:
                out.push(id=[0], x=[count])
            check("the sum", out.result()["sum"], count)
            count += 1
        return (time.monotonic() - started) / count


def _hold_gate(gate: Path, seconds: float) -> threading.Timer:
    """Waits until a removal has come to the gate, and lets it through `seconds` later."""
    give_up_at = time.monotonic() + ANSWER_TIMEOUT_SECONDS
    while time.monotonic() < give_up_at:
        with contextlib.suppress(OSError):
            timer = threading.Timer(seconds, os.close, [os.open(gate, os.O_WRONLY | os.O_NONBLOCK)])
            timer.start()
            return timer
        time.sleep(0.001)
    raise Failure("the aggregator never began to remove the file")


def removal(lab: Lab) -> Rows:
    seconds = lab.size(3.0, 0.05)
    command = str(host.built("bin/muster"))
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        gate, secret = directory / "gate", f"--secret-file={directory}/secret"
        os.mkfifo(gate)
        slow = "env", f"LD_PRELOAD={host.built('bench/slow_removal.so')}", f"REMOVAL_GATE={gate}"
        flags = f"--data-dir={directory}/data", secret
        aggregator = stack.enter_context(lab.aggregator(flags=flags, under=slow))
        token = subprocess.check_output([command, "token", secret, "other"], text=True, timeout=60)
        second_job = Aggregator(
            aggregator.pid, aggregator.environment | {"MUSTER_TOKEN": token.strip()}
        )
        removing = stack.enter_context(lab.team(functools.partial(Passer), 1, aggregator))
        timed = stack.enter_context(lab.team(functools.partial(Passer), 1, second_job))

        def time_during_removal() -> float:
            removing.each(Passer.time_passes, 0)
            environment = os.environ | aggregator.environment
            with subprocess.Popen(
                [command, "rm", "val"], env=environment, stdout=subprocess.DEVNULL
            ) as rm:
                timer = _hold_gate(gate, seconds)
                mean = timed.each(Passer.time_passes, seconds)[0]
                timer.join()
                check("the status of `muster rm`", rm.wait(ANSWER_TIMEOUT_SECONDS), 0)
            return mean

        ours, theirs = interleave(
            lab.passes(3), time_during_removal, lambda: timed.each(Passer.time_passes, seconds)[0]
        )
    work = (
        f"`open` to the result of one row, while another job's file takes {seconds:g} s to unlink"
    )
    yield Row(work, "itself, with no removal", "s", ours, theirs, Goal(Ratio.TIMES, at_most=2))
