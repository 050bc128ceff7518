"""One rank of the jobs that the fixture `job` runs. Rank 0 prints the metrics as JSON."""

import json
import os
import sys

import numpy as np

import muster
import muster.metrics

RANK, WORLD = int(os.environ["MUSTER_RANK"]), int(os.environ["MUSTER_WORLD_SIZE"])


def deal(path, batch, metrics, **options):
    """Pushes a file's columns in shuffled batches, dealt round robin, with no word of a length."""
    columns = dict(np.load(path))
    order = np.random.default_rng(batch).permutation(len(columns["id"]))
    with muster.open("val", metrics, **options) as out:
        for start in range(RANK * batch, len(order), WORLD * batch):
            out.push(
                {name: values[order[start : start + batch]] for name, values in columns.items()}
            )
    return out.result()


def expressions(path, batch, *calls):
    result = deal(path, int(batch), {call: call for call in calls})
    return {call: [result[call], result.metrics[call].parts] for call in calls}


def records(path, metric, options):
    with open(path) as file:
        rows = json.load(file)
    padded = (rows + rows)[RANK : len(rows) + -len(rows) % WORLD : WORLD]
    with muster.open("val", {"m": getattr(muster.metrics, metric)(**json.loads(options))}) as out:
        for row in padded:
            boxes = {name: np.reshape(row[name], (-1, 4)) for name in row if "boxes" in name}
            out.push_row(row | boxes)
    return out.result()["m"]


found = {"expressions": expressions, "records": records}[sys.argv[1]](*sys.argv[2:])
if RANK == 0:
    print(json.dumps(found, default=np.ndarray.tolist))
