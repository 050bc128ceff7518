"""The screenshot's ranks: a classifier of digits, evaluated on noisy copies as it learns."""

import os
import time

import numpy as np

import muster

RANK, WORLD = int(os.environ["MUSTER_RANK"]), int(os.environ["MUSTER_WORLD_SIZE"])
TRAINED_ON, ROWS, BATCH, EVERY = 1000, 240_000, 500, 20
METRICS = {
    "accuracy": "accuracy(logits, digit)",
    "loss": "log_loss(logits, digit, logits=true)",
    "auc_odd": "auroc(p_odd, odd)",
    "roc_odd": "roc_curve(p_odd, odd)",
    "pr_odd": "pr_curve(p_odd, odd)",
    "confusion": "confusion_matrix(logits, digit)",
}

table = np.loadtxt("examples/digits/digits.csv", delimiter=",", dtype=int)
images, digits = table[:, :64] / 16, table[:, 64]
noise = np.random.default_rng(RANK)


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def evaluate(weights, step, pause):
    with muster.open("val", METRICS, step=step, expected_rows=ROWS) as out:
        for ids in np.arange(RANK, ROWS, WORLD).reshape(-1, BATCH):
            chosen = TRAINED_ON + ids % (len(images) - TRAINED_ON)
            logits = (images[chosen] + noise.normal(0, 0.4, (BATCH, 64))) @ weights
            digit, p_odd = digits[chosen], softmax(logits)[:, 1::2].sum(axis=1)
            out.push(id=ids, logits=logits, digit=digit, p_odd=p_odd, odd=digit % 2)
            time.sleep(pause)  # for a model that takes a while
    out.result()


def train(steps, last_pauses):
    """In the last pass, each rank takes its own time over a batch."""
    weights = np.random.default_rng(0).normal(0, 0.3, (64, 10))
    x, y = images[:TRAINED_ON], np.eye(10)[digits[:TRAINED_ON]]
    for step in range(1, steps + 1):
        weights -= 0.5 * x.T @ (softmax(x @ weights) - y) / TRAINED_ON
        if step % EVERY == 0:
            evaluate(weights, step, last_pauses[RANK] if step == steps else min(last_pauses))
