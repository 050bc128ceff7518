"""What the journal that `muster serve` keeps by default costs, against none."""

import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import muster
from benchmarks import host
from benchmarks.lab import Lab
from benchmarks.outputs import BATCH_ROWS
from benchmarks.rows import Goal, Ratio, Row, Rows, check, interleave
from benchmarks.team import Rank, Team

MIB = 2**20
ROW_WORDS = 1024


class Writer(Rank):
    """A lone rank. Each method gives the seconds that it measures."""

    def __init__(self, mebibytes: int, rows: int, repeats: int) -> None:
        self._words = np.arange(mebibytes * MIB // 4, dtype=np.int32).reshape(
            mebibytes, -1, ROW_WORDS
        )
        self._rows, self._repeats = rows, repeats

    def push_large(self, flush: bool) -> float:
        self._words += 1  # so that the last pass's bytes are wrong for this one
        with muster.open("bulk", key=None) as out:
            started = time.perf_counter()
            for piece in self._words:
                out.push(words=piece)
            if flush:
                out.flush()
            seconds = time.perf_counter() - started
        stored = out.result().table()["words"]
        check(
            "whether Muster has the tensor",
            np.array_equal(stored.ravel(), self._words.ravel()),
            True,
        )
        return seconds

    def write_large(self, directory: str) -> float:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            started = time.perf_counter()
            for piece in self._words:
                file.write(piece.data)
            os.fdatasync(file.fileno())
            return time.perf_counter() - started

    def flush_small(self) -> float:
        batches = np.arange(self._repeats * BATCH_ROWS).reshape(-1, BATCH_ROWS)
        with muster.open("small") as out:
            started = time.perf_counter()
            for ids in batches:
                out.push(id=ids)
                out.flush()
            seconds = time.perf_counter() - started
        check("the count of rows", out.result().rows, batches.size)
        return seconds / self._repeats

    def score(self, large: bool) -> float:
        rows, repeats = (self._rows, 1) if large else (BATCH_ROWS, self._repeats)
        ids = np.arange(rows)
        batches = np.array_split(ids, -(-rows // BATCH_ROWS))
        started = time.perf_counter()
        for _ in range(repeats):
            with muster.open("val", {"mean": "mean(x)"}) as out:
                for batch in batches:
                    out.push(id=batch, x=batch)
            check("Muster's mean", out.result()["mean"], (rows - 1) / 2)
        return (time.perf_counter() - started) / repeats


def journal(lab: Lab) -> Rows:
    size, rows, repeats = lab.size((256, 10_000_000, 50), (2, 10_000, 2))
    make = functools.partial(Writer, size, rows, repeats)
    # In the build directory, since the temporary one is often in memory, where a sync is free.
    with (
        tempfile.TemporaryDirectory(dir=host.built(".")) as directory,
        lab.aggregator(flags=("--data-dir", str(Path(directory, "journal")))) as aggregator,
        lab.team(make, 1, aggregator) as journalled,
        lab.served_team(make, 1) as plain,
    ):

        def compare(work: str, unit: str, measure: Callable[[Team[Writer]], float]) -> Row:
            ours, theirs = interleave(
                lab.passes(), lambda: measure(journalled), lambda: measure(plain)
            )
            ratio = Ratio.MORE if unit == "s" else Ratio.TIMES
            return Row(
                f"With a journal: {work}", "itself, with none", unit, ours, theirs, Goal(ratio)
            )

        def rate(team: Team[Writer], flush: bool) -> float:
            return size * MIB / team.each(Writer.push_large, flush)[0]

        yield compare(
            f"{size} MiB, until the last push returns", "B/s", lambda team: rate(team, False)
        )
        ours, theirs, disk = interleave(
            lab.passes(),
            lambda: rate(journalled, True),
            lambda: rate(plain, True),
            lambda: size * MIB / plain.each(Writer.write_large, directory)[0],
        )
        work = f"With a journal: {size} MiB, until `flush` returns"
        yield Row(work, "itself, with none", "B/s", ours, theirs, Goal(Ratio.TIMES))
        yield Row(work, "`write` and `fdatasync`", "B/s", ours, disk, Goal(Ratio.TIMES))
        work = f"a push of {BATCH_ROWS:,} rows and its `flush`"
        yield compare(work, "s", lambda team: team.each(Writer.flush_small)[0])
        work = "`open` to the mean of {:,} rows"
        yield compare(work.format(BATCH_ROWS), "s", lambda team: team.each(Writer.score, False)[0])
        yield compare(work.format(rows), "s", lambda team: team.each(Writer.score, True)[0])
