"""The aggregator with many rows, and with many workers."""

import contextlib
import functools
import re
import resource
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import host
from benchmarks.lab import Lab
from benchmarks.program import Program
from benchmarks.rows import Gap, Goal, Ratio, Row, Rows, interleave
from benchmarks.team import Team

PUSHED_ALLOWANCE = 1.3
ROW_ALLOWANCE_BYTES = 24
FILES_FOR_EACH_WORKER = 16


@dataclass(frozen=True)
class Crowd:
    """Workers, with an aggregator of their own."""

    team: Team[Program]
    aggregator: Path  # in /proc
    rows: int
    connect_seconds: float

    def seconds_for_each_row(self) -> tuple[float, float]:
        """The clock's, and the aggregator's running time."""
        busy = self.busy_seconds()
        seconds = self.team.each(Program.ask)[0][0]
        return seconds / self.rows, (self.busy_seconds() - busy) / self.rows

    def peak_and_pushed_bytes(self) -> tuple[float, float]:
        (self.aggregator / "clear_refs").write_text("5")  # forgets the last peak
        _, pushed = self.team.each(Program.ask)[0]
        (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", (self.aggregator / "status").read_text())
        return int(peak) * 1024, pushed

    def busy_seconds(self) -> float:
        threads = self.aggregator.glob("task/*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def idle_for(self, seconds: float) -> tuple[float, float]:
        """The aggregator's running time, and the clock's."""
        busy, started = self.busy_seconds(), time.perf_counter()
        time.sleep(seconds)
        return self.busy_seconds() - busy, time.perf_counter() - started


@contextlib.contextmanager
def _crowd(lab: Lab, workers: int, rows: int, transport: str = "local") -> Iterator[Crowd]:
    make = functools.partial(Program, "bench/crowd", workers, rows)
    with lab.aggregator(transport) as aggregator, lab.team(make, 1, aggregator) as team:
        connect_seconds = team.each(Program.ask, "connect")[0][0]
        yield Crowd(team, Path(f"/proc/{aggregator.pid}"), rows, connect_seconds)


def _lack_of_files(workers: int) -> Gap | None:
    """A Gap if this process may not open enough files for that many workers."""
    files = workers * FILES_FOR_EACH_WORKER
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= files:
        return None
    return Gap(f"{workers:,} workers", f"it needs {files:,} open files; raise `ulimit -Hn`")


def memory(lab: Lab) -> Rows:
    rows = lab.size(100_000_000, 100_000)
    with _crowd(lab, 2, rows) as crowd:
        passes = [crowd.peak_and_pushed_bytes() for _ in range(lab.passes(2))]
    peaks, pushed = map(list, zip(*passes, strict=True))
    limit = PUSHED_ALLOWANCE + ROW_ALLOWANCE_BYTES * rows / pushed[0]
    work = f"The aggregator's peak memory, {rows:,} rows to their AUROC"
    yield Row(work, "the bytes pushed", "B", peaks, pushed, Goal(Ratio.TIMES, at_most=limit))


def _growth(lab: Lab, work: str, peer: str, large: tuple[int, int], small: tuple[int, int]) -> Rows:
    """Compares the time for each row at two sizes, each given as workers and rows."""
    with _crowd(lab, *large) as ours, _crowd(lab, *small) as theirs:
        costs = interleave(lab.passes(), ours.seconds_for_each_row, theirs.seconds_for_each_row)
    (clock, busy), (peers_clock, peers_busy) = (map(list, zip(*c, strict=True)) for c in costs)
    goal = Goal(Ratio.TIMES, at_most=1.5)
    yield Row(f"First push to AUROC, for each row, {work}", peer, "s", clock, peers_clock, goal)
    work = f"The aggregator's running time, for each row, {work}"
    yield Row(work, peer, "s", busy, peers_busy, Goal(Ratio.TIMES))


def many_rows(lab: Lab) -> Rows:
    rows = lab.size(10_000_000, 10_000)
    yield from _growth(lab, f"of {10 * rows:,}", f"itself, of {rows:,}", (2, 10 * rows), (2, rows))


def many_workers(lab: Lab) -> Rows:
    rows, many, few = lab.size((10_000_000, 1024, 16), (20_000, 16, 2))
    work = f"of {rows:,} from {many:,} workers"
    if gap := _lack_of_files(many):
        yield gap
    else:
        yield from _growth(lab, work, f"itself, from {few}", (many, rows), (few, rows))


def _connect_seconds(lab: Lab, workers: int, transport: str) -> float:
    with _crowd(lab, workers, 1, transport) as crowd:
        return crowd.connect_seconds


def connect(lab: Lab) -> Rows:
    workers = lab.size(1024, 4)
    if gap := _lack_of_files(workers):
        yield gap
        return
    for transport, connections in (("local", workers), ("tcp", 2 * workers)):
        with contextlib.closing(Program("bench/bare_tls", connections)) as bare:
            ours, theirs = interleave(
                lab.passes(),
                functools.partial(_connect_seconds, lab, workers, transport),
                lambda: bare.ask("connect")[0],
            )
        work = f"Connecting {workers:,} workers over `{transport}`, one after another"
        peer = f"{connections:,} bare OpenSSL handshakes"
        yield Row(work, peer, "s", ours, theirs, Goal(Ratio.TIMES))


def idle(lab: Lab) -> Rows:
    workers, seconds = lab.size((64, 4), (2, 0.05))
    for transport in ("local", "tcp", "ucx"):
        work = f"The aggregator's running time, with {workers} idle workers on `{transport}`"
        if transport == "ucx" and not host.built("lib/muster/ucx.so").exists():
            yield Gap(work, "Muster was built without ucx")
            continue
        with _crowd(lab, workers, 1, transport) as crowd:
            passes = [crowd.idle_for(seconds) for _ in range(lab.passes(3))]
        busy, clock = map(list, zip(*passes, strict=True))
        yield Row(work, "the clock", "s", busy, clock, Goal(Ratio.TIMES))
