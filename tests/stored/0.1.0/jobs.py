"""The jobs whose journal is kept here. `write.py` runs each as `python jobs.py FUNCTION`.

One process plays several ranks, by changing its environment between opens. Each push that the
aggregator should store is also appended to `pushed.jsonl`, for the tests to compute from.
"""

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys

import numpy as np

import muster

EXPRESSIONS = {
    "auroc": "auroc(score, label)",
    "delong": "auroc(score, label, ci=0.95)",
    "sliced": "auroc(score, label, by=site)",
    "bootstrap": "mean(score, ci=0.9, resamples=50, seed=3)",
    "sliced_bootstrap": "mse(score, label, by=site, ci=0.9, resamples=20)",
    "weighted": "average_precision(score, label, weight=weight)",
    "roc": "roc_curve(score, label)",
    "pr": "pr_curve(score, label, points=5)",
    "best_f1": "best_f1(score, label)",
    "matrix": "confusion_matrix(guess, kind)",
    "sliced_matrix": "confusion_matrix(guess, kind, classes=3, by=site)",
    "per_class": "f1(guess, kind, average=none)",
    "macro": "recall(guess, kind, average=macro, ignore=2)",
    "thresholded": "precision(score, label, threshold=0.5)",
    "top_two": "accuracy(logits, kind, k=2)",
    "log_loss": "log_loss(logits, kind, logits=true)",
    "ndcg": "ndcg(score, kind, group=query, k=3)",
    "median": "quantile(score, q=0.5)",
    "undefined": "auroc(score, zero)",
    "failed": "mse(score, absent)",
}

PYTHON_VALUES = {
    "float": 0.25,
    "int": 7,
    "bool": True,
    "none": None,
    "nan": float("nan"),
    "text": "naïve",
    "list": [1, 2.5, "three"],
    "array": np.arange(6, dtype=np.float32).reshape(2, 3),
    "dict": {"map": 0.5, "count": 3, 4: "four", (5, 6): {"ids": np.array([7, 8], np.int16)}},
}


def become(job, rank=0, world_size=1):
    os.environ["MUSTER_TOKEN"] = os.environ[f"TOKEN_OF_{job}"]
    os.environ["MUSTER_RANK"], os.environ["MUSTER_WORLD_SIZE"] = str(rank), str(world_size)


def open_ranks(job, world_size, name, *metrics, **options):
    datasets = []
    for rank in range(world_size):
        become(job, rank, world_size)
        datasets.append(muster.open(name, *metrics, **options))
    return datasets


def plain(value):
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.value if isinstance(value, muster.Json) else value.tolist()


def push(out, **columns):
    """A column that is a str stands for every row."""
    out.push(columns)
    out.flush()
    stats = out.stats()
    where = {"job": stats["job"], "name": out.name, "generation": out.generation}
    with open("pushed.jsonl", "a") as log:
        entry = where | {"rank": stats["rank"], "columns": columns}
        print(json.dumps(entry, default=plain), file=log)


def finish(datasets):
    for out in datasets:
        out.finish()
    return datasets[0].result(partial=True)


def columns():
    import torch

    first, second = open_ranks("whole", 2, "columns")
    integers = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
    limits = {
        kind.__name__: np.array([np.iinfo(kind).min, np.iinfo(kind).max], kind) for kind in integers
    }
    push(
        second,
        id=[3, 0],
        bool=np.array([True, False]),
        **limits,
        float16=np.array([0.1, -np.inf], np.float16),
        bfloat16=torch.tensor([0.1, 3e38], dtype=torch.bfloat16),
        float32=np.array([0.1, np.nan], np.float32),
        float64=np.array([-0.0, 5e-324]),
        text=["", "naïve\0☃"],
        bytes=[b"\x00\xff", b""],
        json=[muster.Json({"a": [1, None]}), muster.Json("b")],
        boxes=[[{"x": 1}, {"x": 2, "y": "z"}], [{"x": 3}]],
        matrix=np.arange(12, dtype=np.float32).reshape(2, 2, 3),
        ragged=[np.array([1, 2, 3], np.int32), np.array([], np.int32)],
        words=[["a", "b"], ["c"]],
        nested=[{"dice": {"liver": 0.5}, "dotted.key": 1}, None],
        missing=[None, 1.5],
        nothing=[None, None],
        widened=[1, 2],
        repeated="second",
    )
    push(
        first,
        id=[2, 1],
        matrix=np.arange(6, dtype=np.float32).reshape(2, 1, 3),
        ragged=[None, np.array([4], np.int32)],
        nested=[{"dice": {"liver": 0.25}, "dotted.key": None}, {"dice": None, "dotted.key": 2}],
        widened=np.array([0.5, 1.5], np.float32),
        repeated="first",
    )
    finish([first, second])


def metrics():
    def raises(table):
        raise ValueError("on purpose")

    functions = {name: lambda _, value=value: value for name, value in PYTHON_VALUES.items()}
    given = EXPRESSIONS | functions | {"raises": raises}
    datasets = open_ranks("whole", 2, "metrics", given, expected_rows=25, save="saved.jsonl")
    random = np.random.default_rng(0)
    label, kind = random.integers(2, size=25), random.integers(3, size=25)
    rows = {
        "id": np.arange(25),
        "score": (0.3 * label + 0.7 * random.random(25)).astype(np.float32),
        "label": label,
        "weight": random.integers(1, 4, size=25) / 2,
        "site": np.array(["lima", "oslo"])[np.arange(25) % 2],
        "kind": kind,
        "guess": np.where(random.random(25) < 0.6, kind, 1),
        "logits": random.normal(size=(25, 3)).astype(np.float32),
        "query": np.arange(25) // 5,
        "zero": np.zeros(25, np.int8),
    }
    for rank, out in enumerate(datasets):
        padded = np.arange(rank, 26, 2) % 25
        for ids in np.array_split(padded, 2):
            push(out, **{name: column[ids] for name, column in rows.items()})
    finish(datasets)


def keys():
    total = {"sum": "sum(value)"}
    first, second = open_ranks("whole", 2, "keep", total)
    push(first, id=[0, 1, 2], value=[1, 2, 4], keep=[True, False, False])
    push(second, id=[2, 3], value=[8, 16], keep=[True, True])
    finish([first, second])

    first, second = open_ranks("whole", 2, "no_key", total, key=None)
    push(second, id=[1, 1], value=[1, 2])
    push(first, id=[1, 0], value=[4, 8])
    finish([first, second])

    first, second = open_ranks("whole", 2, "no_id", total)
    push(second, value=[1, 1])
    push(first, value=[2])
    finish([first, second])

    first, second = open_ranks("whole", 2, "text_key", total, key="path")
    push(first, path=["b", "é", ""], value=[1, 2, 4])
    push(second, path=["a", "b"], value=[8, 1])
    finish([first, second])

    first, second = open_ranks("whole", 2, "composite_key", total, key=["user", "item"])
    push(first, user=["bo", "al"], item=[1, 2], value=[1, 2])
    push(second, user=["al", "al"], item=[-1, 2], value=[4, 2])
    finish([first, second])

    for policy in (None, "warn", "error"):
        name = f"conflicts_{policy or 'default'}"
        first, second = open_ranks("whole", 2, name, total, on_conflict=policy)
        push(second, id=[0, 1], value=[1, 2])
        push(first, id=[1, 2], value=[4, 8])
        finish([first, second])

    finish(open_ranks("whole", 2, "empty", total))


def failures():
    first, second = open_ranks("failing", 2, "aborted")
    push(first, id=[0], value=[1])
    push(second, id=[1], value=[2])
    second.abort("out of patience")
    finish([first])

    datasets = open_ranks("failing", 2, "missing_ids", expected_rows=4)
    push(datasets[0], id=[0, 2], value=[1, 2])
    finish(datasets)

    become("failing", 0, 2)
    only = muster.open("extra_rank", ranks=1)
    push(only, id=[0], value=[1])
    finish([only])
    become("failing", 1, 2)
    with contextlib.suppress(muster.Error):
        muster.open("extra_rank", ranks=1)

    become("overdue", 0, 2)
    alone = muster.open("overdue_rank", join_timeout=0.1)
    push(alone, id=[0], value=[1])
    finish([alone])


def killed_rank():
    become("lost", 1, 2)
    push(muster.open("lost_rank"), id=[1], value=[2])
    os.kill(os.getpid(), signal.SIGKILL)


def lost_rank():
    become("lost", 0, 2)
    out = muster.open("lost_rank")
    push(out, id=[0], value=[1])
    subprocess.run([sys.executable, __file__, "killed_rank"], check=False)
    finish([out])


def first_launch():
    first, second = open_ranks("resumed", 2, "resumed", step=7, resume=True)
    push(first, id=[0, 2], value=[1, 2])
    push(second, id=[1], value=[4])
    second.abort("preempted")
    finish([first])


def second_launch():
    (out,) = open_ranks("resumed", 1, "resumed", {"sum": "sum(value)"}, step=7, resume=True)
    push(out, id=[2, 3], value=[2, 8])
    finish([out])


def replaced_rank():
    os.environ["MUSTER_LAUNCH"] = "array"
    become("named", 0, 2)
    with muster.open("replaced_rank") as out:
        out.push(id=[0, 5], value=[100, 200])


def replacing_rank():
    os.environ["MUSTER_LAUNCH"] = "array"
    first, second = open_ranks("named", 2, "replaced_rank", {"sum": "sum(value)"})
    push(first, id=[0], value=[1])
    push(second, id=[1], value=[2])
    finish([first, second])


def alive():
    """Leaves two workers' sessions in the journal, and waits for the aggregator to be killed."""
    first, second = open_ranks("alive", 2, "refused_push")
    push(first, id=[0], value=[1.5])
    with contextlib.suppress(muster.Mismatch):
        second.push(id=[1], value=["text"])
        second.flush()
    second.abort()
    held = finish([first])

    first, second = open_ranks("alive", 2, "open", {"sum": "sum(value)"})
    push(first, id=[0], value=[1])
    push(second, id=[1, 2], value=[2, 4])
    first.finish()
    first.peek()
    first.flush()
    print(held.name, flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
