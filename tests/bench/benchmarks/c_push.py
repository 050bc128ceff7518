"""What a push costs a C loop: its time, its system calls and its allocations."""

import functools
import re
import shutil
import tempfile
from pathlib import Path

from benchmarks.lab import Lab
from benchmarks.program import Program
from benchmarks.rows import Failure, Gap, Goal, Ratio, Row, Rows, interleave

ROWS = 1024
_MARKED = re.compile(r'^write\(-1, "begin".*?\n(.*?)^write\(-1, "end"', re.MULTILINE | re.DOTALL)


def c_push(lab: Lab) -> Rows:
    burst, bursts = lab.size((256, 40), (16, 2))
    make = functools.partial(Program, "bench/push", ROWS, burst, bursts)
    with lab.served_team(make, 1) as team:
        ours, theirs = interleave(
            lab.passes(9),
            lambda: team.each(Program.ask, "muster")[0][0],
            lambda: team.each(Program.ask, "memcpy")[0][0],
        )
    work = f"C `muster_push` of id, score and label, {ROWS:,} rows"
    yield Row(work, "`memcpy` of those bytes", "s", ours, theirs, Goal(Ratio.MORE, at_most=300e-9))

    if not shutil.which("strace"):
        yield Gap("System calls and allocations in pushes", "strace is not installed")
        return
    for command, pace, limit in ("paced", "100 µs apart", 0), ("flat out", "back to back", None):
        calls, allocations = _count(lab, make, command)
        none = [0.0] * len(calls)
        work = f"in {burst - 1} pushes {pace}"
        yield Row(
            f"System calls {work}", "`memcpy`", "", calls, none, Goal(Ratio.MORE, at_most=limit)
        )
        yield Row(
            f"Allocations {work}", "`memcpy`", "", allocations, none, Goal(Ratio.MORE, at_most=0)
        )


def _count(
    lab: Lab, make: functools.partial[Program], command: str
) -> tuple[list[float], list[float]]:
    """strace follows only the thread that pushes."""
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace")
        traced = functools.partial(make, under=("strace", "-o", str(trace)))
        with lab.served_team(traced, 1) as team:
            allocations = [team.each(Program.ask, command)[0][0] for _ in range(lab.passes())]
        calls = [float(len(lines.splitlines())) for lines in _MARKED.findall(trace.read_text())]
    if len(calls) != len(allocations):
        raise Failure(f"strace saw {len(calls)} of the {len(allocations)} bursts")
    return calls, allocations
