"""One rank of a small evaluation, which prints what it read. With --pause it stops half way, prints
its stats, and goes on when it is sent a line."""

import hashlib
import json
import os
import sys

import numpy as np

import muster
from harness import DEADLINE_SECONDS
from muster import _session

ROWS = 6000
BATCH = 100


def say(**facts):
    os.write(1, json.dumps(facts).encode() + b"\n")


random = np.random.default_rng(7)
label = random.integers(0, 2, ROWS)
score = random.normal(label, 1).astype(np.float32)
embedding = random.random((ROWS, 256), np.float32)

# With no key, a row that came twice would be kept twice.
with muster.open("val", key=None, metrics={"auc": "auroc(score, label)"}) as out:
    session = _session.current()
    share = np.array_split(np.arange(ROWS), session.world_size)[session.rank]
    for start in range(0, len(share), BATCH):
        if "--pause" in sys.argv and start == len(share) // BATCH // 2 * BATCH:
            out.flush()
            say(stats=session.worker.stats())
            input()
        rows = share[start : start + BATCH]
        out.push(score=score[rows], label=label[rows], embedding=embedding[rows])

result = out.result(DEADLINE_SECONDS)
digest = hashlib.sha256(result.table()["embedding"].tobytes()).hexdigest()
assert digest == hashlib.sha256(embedding.tobytes()).hexdigest()
say(values=[result.rows, result["auc"].hex(), digest], stats=session.worker.stats())
