"""Times `muster export`: muster run -- python tests/bench/measure_export.py DIRECTORY"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import muster

TIME = ["/usr/bin/time", "--format=%U %S %M"]


def push(name, rows, batch, make):
    with muster.open(name) as out:
        for first in range(0, rows, batch):
            out.push(id=np.arange(first, first + batch), **make(batch))
    out.result()


def measure(name, path):
    started = time.monotonic()
    command = [*TIME, "muster", "export", name, path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.monotonic() - started
    user, system, peak = map(float, done.stderr.split())
    print(
        f"{name:8} {path.suffix:13} {json.loads(done.stdout)['bytes'] / 1e6:5.0f} MB in "
        f"{seconds:5.2f} s, {user + system:5.2f} s of CPU, a peak of {peak / 1024:3.0f} MiB"
    )
    os.unlink(path)


chance = np.random.default_rng(0)
texts = [" ".join(map(str, chance.integers(0, 10**6, 12))) for _ in range(10_000)]
push(
    "scores",
    2_000_000,
    len(texts),
    lambda n: {"score": chance.random(n, "f4"), "label": chance.integers(0, 9, n), "text": texts},
)
push("vectors", 25_000, 1000, lambda n: {"vector": chance.standard_normal((n, 1024), "f4")})
for dataset in ["scores", "vectors"]:
    for suffix in ["jsonl", "csv", "safetensors", "parquet", "arrow"]:
        measure(dataset, Path(sys.argv[1], f"{dataset}.{suffix}"))
