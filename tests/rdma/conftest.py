"""An aggregator and GPU ranks on the two machines of softroce-pair, which runs pytest here."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from harness import BUILD, DEADLINE_SECONDS, MUSTER, Aggregator


def on(machine, *command, **variables):
    """Runs a command on a machine, and returns its output."""
    ended = subprocess.run(
        ["on", machine, *map(str, command)],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    assert ended.returncode == 0, ended.stdout
    return ended.stdout


class Rank:
    """A rank on the workers' machine. scripted_gpu_rank.c lists its commands."""

    def __init__(self, process):
        self._process = process

    def answer(self, commands):
        """Runs commands until one fails. Returns its `error`, or None, beside the rank's stats."""
        print(commands, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def do(self, commands=""):
        """Runs commands that must succeed, and returns the rank's stats."""
        stats = self.answer(commands)
        assert stats["error"] is None, stats["error"]
        return stats


class Cluster(Aggregator):
    """`muster serve` on the aggregator's machine, and its clients on the workers'."""

    def __init__(self, directory, inputs, *flags):
        # The guest's own /tmp, since a secret must belong to the user who serves.
        self._home = ("env", f"HOME=/tmp/{directory.name}")
        wrapper = ("on", "aggregator", *self._home)
        super().__init__(directory, *flags, listen="192.0.2.1:0", http=False, wrapper=wrapper)
        self._inputs = inputs

    def token_for(self, job):
        return on("aggregator", *self._home, MUSTER, "token", job).strip()

    def on_workers(self, *command):
        return on("workers", *command, **self.variables)

    def totals(self):
        variables = self._client_variables(self.admin_token)
        return json.loads(on("aggregator", MUSTER, "stats", "--json", **variables))["totals"]

    def ranks(self, count, **variables):
        """Starts a job, and returns its ranks once they have connected."""
        command = "on", "-i", "workers", BUILD / "tests" / "scripted_gpu_rank", *self._inputs
        variables |= {"MUSTER_WORLD_SIZE": str(count), "MUSTER_LAUNCH": f"job-{len(self._clients)}"}
        started = [
            Rank(self.start_client(*command, MUSTER_RANK=str(rank), **variables))
            for rank in range(count)
        ]
        for rank in started:
            rank.do("connect")
        return started

    def stop(self):
        for client in self._clients:
            client.terminate()  # which `on` passes to the guest, as it could not a SIGKILL
            client.wait(DEADLINE_SECONDS)
        super().stop()


@pytest.fixture(scope="session", autouse=True)
def only_beside_the_machines():
    if "SOFTROCE_PAIR" not in os.environ:
        pytest.exit("use `tests/rdma/softroce-pair pytest tests/rdma`", 2)


@pytest.fixture
def shared():
    """A new directory that all the machines have."""
    return Path(tempfile.mkdtemp(dir=os.environ["SOFTROCE_PAIR"]))


@pytest.fixture(scope="session")
def digits():
    """The columns that the ranks push. The score of "it is odd" is a fixed weighting of pixels."""
    pixels, digit = load_digits(return_X_y=True)
    label = (digit % 2).astype(float)
    score = pixels @ np.linalg.lstsq(pixels, label, rcond=None)[0]
    return {"pixels": pixels, "score": score, "label": label}


@pytest.fixture
def serve(shared, digits):
    """Starts a Cluster. It must stop cleanly when the test ends."""
    for name, values in digits.items():
        values.tofile(shared / name)
    with contextlib.ExitStack() as started:

        def start(*flags):
            cluster = Cluster(shared, [shared / name for name in digits], *flags)
            started.callback(cluster.stop)
            return cluster.start()

        yield start


@pytest.fixture
def rail():
    """Runs the command of that name. The rails are whole again when the test ends."""
    broken = set()

    def run(action, number, *machine):
        subprocess.run(["rail", action, str(number), *machine], check=True)
        (broken.discard if action == "up" else broken.add)(number)

    yield run
    for number in sorted(broken):
        run("up", number)
