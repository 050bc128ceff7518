"""Ends a job at random points. Every finished pass has its whole file, or is named as unsaved.

MUSTER_TEST_SEEDS=N runs N seeds of each kind in place of the default few.
"""

import os
import random
import signal
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, wait_until

PASSES, BATCHES = 4, 3
POINTS = PASSES * (BATCHES + 2)

# At its chosen point, one rank raises or exits, or asks the test for a signal and runs on. The
# other ranks never wait for it. They end by themselves, or stay until the launcher ends them.
JOB = f"""
    import os, random, signal, sys
    seed, ending, victim, last_point = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    shared, points = random.Random(seed), iter(range({POINTS}))
    def note(fact):
        open(f"facts/{{fact}}", "w").close()
    def point():
        if next(points) == last_point and rank == victim:
            if ending == "exception":
                raise RuntimeError("the job's own error")
            if ending == "exit":
                sys.exit(3)
            os.write(1, b"now\\n")
    for step in range({PASSES}):
        rows = {BATCHES} * ranks * shared.choice([1, 100, 20_000])
        metrics, asks = shared.choice([None, "mean(id)", [len]]), shared.random() < 0.25
        note(f"rows {{step}} {{rows}}")
        with muster.open("val", metrics, save=f"out/{{step}}.csv") as out:
            note(f"opened {{step}} {{rank}}")
            for batch in range({BATCHES}):
                point()
                out.push(id=range(rank * {BATCHES} + batch, rows, ranks * {BATCHES}))
            point()
        note(f"finished {{step}} {{rank}}")
        if asks:
            out.result()
        point()
    if ending.startswith("SIG") or (rank != victim and shared.random() < 0.5):
        sys.stdin.read()
"""


def cases():
    for ranks, default in ((1, 4), (2, 1)):
        for seed in range(int(os.environ.get("MUSTER_TEST_SEEDS", default))):
            for ending in ("exception", "exit", "SIGTERM", "SIGINT"):
                yield ranks, ending, seed


@pytest.mark.parametrize(("ranks", "ending", "seed"), list(cases()))
def test_a_job_that_ends_at_a_random_point_loses_no_finished_pass(launch, ranks, ending, seed):
    name = f"{ranks}-{ending}-{seed}"
    choices = random.Random(name)
    for folder in ("facts", "out"):
        Path(folder).mkdir()
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={launch.free_port()}"]
    job = launch.start(
        *("env", "--default-signal=INT", sys.executable, *(torchrun if ranks > 1 else [])),
        *(launch.script(JOB), name, ending, choices.randrange(ranks), choices.randrange(POINTS)),
    )
    is_signal = ending.startswith("SIG")
    if is_signal:
        assert job.stdout.readline() == "now\n"
        job.send_signal(signal.Signals[ending])
    job.stdin, keeps_ranks_waiting = None, job.stdin
    with keeps_ranks_waiting:
        _, errors = job.communicate(timeout=DEADLINE_SECONDS)
    assert job.returncode != 0, errors
    wait_until(lambda: not launch.survivors(), lambda: f"{launch.survivors()} to end")

    facts = os.listdir("facts")
    counts = {int(f.split()[1]): int(f.split()[2]) for f in facts if f.startswith("rows")}
    for step, rows in counts.items():
        file = Path(f"out/{step}.csv")
        is_finished = all(f"finished {step} {rank}" in facts for rank in range(ranks))
        if file.exists():
            assert file.read_text().split() == ['"id"', *map(str, range(rows))]
        elif f"opened {step} 0" in facts:
            assert f"did not save '{file.absolute()}'" in errors, errors
            # Only a signal that reaches the ranks at different times may cost a finished pass.
            assert not is_finished or (is_signal and ranks > 1), errors
    expected = {f"{step}{kind}.csv" for step in counts for kind in ("", ".partial")}
    assert set(os.listdir("out")) <= expected
    assert [left for left in os.listdir(launch.temporary) if "muster" in left] == []
