"""Made-up outputs of models, the same on every rank, and their metrics by the definition."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Columns = dict[str, Array]

BATCH_ROWS = 1024
CANDIDATES = 100
TOP = 10

EXACT = 1e-12
SINGLE_PRECISION = 1e-4  # torchmetrics adds up in f32


def _scores(random: np.random.Generator, rows: int) -> Array:
    logits = random.standard_normal(rows, dtype=np.float32)
    return np.asarray(1 / (1 + np.exp(-logits)))


def classified(rows: int) -> Columns:
    """A binary classifier's scores and labels."""
    random = np.random.default_rng(1)
    score = _scores(random, rows)
    label = (random.random(rows, dtype=np.float32) < score).astype(np.int64)
    return {"id": np.arange(rows), "score": score, "label": label}


def shuffled_with_duplicates(columns: Columns) -> Columns:
    """The same rows in a random order, with ids from all 64 bits, and 1% of them twice."""
    random = np.random.default_rng(2)
    rows = len(columns["id"])
    order = np.concatenate([np.arange(rows), random.choice(rows, rows // 100, replace=False)])
    random.shuffle(order)
    # Each step can be undone, so no two ids collide.
    ids = columns["id"].astype(np.uint64)
    for _ in range(3):
        ids = (ids ^ (ids >> np.uint64(29))) * np.uint64(0xD6E8FEB86659FD93) + np.uint64(1)
    return {name: values[order] for name, values in (columns | {"id": ids.view(np.int64)}).items()}


def auroc(columns: Columns) -> float:
    negatives, positives = (
        np.sort(columns["score"][columns["label"] == label]) for label in (0, 1)
    )
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return int(below + not_above) / (2 * len(negatives) * len(positives))


def retrieved(rows: int) -> Columns:
    """A retrieval model's scores, grouped by query."""
    random = np.random.default_rng(3)
    ids = np.arange(rows)
    # The last bits tell a query's candidates apart, so that the definition needs no rule for ties.
    bits = _scores(random, rows).view(np.int32) & ~127 | (ids % CANDIDATES).astype(np.int32)
    score = bits.view(np.float32)
    relevance = (4 * score * random.random(rows, dtype=np.float32)).astype(np.int64)
    return {"id": ids, "score": score, "relevance": relevance, "query": ids // CANDIDATES}


def ndcg(columns: Columns) -> float:
    score, relevance = (columns[name].reshape(-1, CANDIDATES) for name in ("score", "relevance"))
    discounts = 1 / np.log2(np.arange(TOP) + 2)
    found = np.take_along_axis(relevance, np.argsort(-score)[:, :TOP], axis=1) @ discounts
    ideal = -np.sort(-relevance)[:, :TOP] @ discounts
    return float(np.mean(found / np.where(ideal > 0, ideal, 1)))


def regressed(rows: int) -> Columns:
    """A regressor's predictions and targets."""
    random = np.random.default_rng(4)
    prediction, noise = random.standard_normal((2, rows), dtype=np.float32)
    return {"id": np.arange(rows), "prediction": prediction, "target": prediction + noise}
