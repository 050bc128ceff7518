"""Wrote this folder's files, with a build of release 0.1.0. They are never written again.

    sudo unshare --uts --mount python tests/stored/0.1.0-readings/write.py BUILD_DIRECTORY

The one dataset's metrics are ones whose columns later releases read otherwise, or refuse.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
TOOLS = runpy.run_path(str(HERE.parent / "0.1.0/write.py"))

EXPRESSIONS = [
    "accuracy(guesses, labels)",
    "f1(guesses, labels, average=micro)",
    "f1(guesses, labels, average=macro, multilabel=true)",
    "mcc(guesses, labels)",
    "log_loss(scores, labels)",
    "auroc(scores, labels)",
    "auroc(scores, labels, average=weighted)",
    "auroc(ragged_scores, ragged_labels)",
    "best_f1(scores, labels)",
    "eer(scores, labels, class=1)",
    "auroc(logits, kind, ci=0.9, resamples=20)",
    "average_precision(two, label)",
    "ece(two, label)",
    "mean(wrapped, ignore=-1)",
    "log_loss(scores, kind)",
    "accuracy(square, kinds)",
    "r2(logits, targets, by=label)",
    "pearson(logits, targets)",
    "spearman(logits, targets)",
    "confusion_matrix(zero, zero)",
    "confusion_matrix(one, one)",
    "recall(zero, zero, average=none)",
    "accuracy(kinds, padded)",
    "perplexity(logits, padded)",
    "mean(filled, ignore=-9999.9)",
    "accuracy(filled, label, threshold=0.7)",
    "recall_at(scores, labels, k=3)",
    "map(scores, labels, k=3)",
    "ndcg(scores, kinds, k=3)",
    "ndcg(scores, kinds, relevant=total)",
    "accuracy(blank, one_hot)",
    "f1(blank, one_hot, multilabel=true, average=none)",
    "accuracy(top_ids, kind)",
    "recall(total, kind, average=none)",
    "accuracy(kinds, signed)",
    "iou(kinds, wrapped, average=macro)",
    "log_loss(certain, label)",
]


def write_journal():
    import muster

    rng, rows = np.random.default_rng(0), 12
    scores, labels = rng.random((rows, 3)), rng.integers(2, size=(rows, 3))
    kinds, ids = rng.integers(3, size=(rows, 3)), np.arange(rows)
    with muster.open("readings", {text: text for text in EXPRESSIONS}, step=0) as out:
        out.push(
            id=ids,
            scores=scores,
            labels=labels,
            guesses=(scores > 0.5).astype(int),
            ragged_scores=[row[: 1 + i % 3] for i, row in enumerate(scores)],
            ragged_labels=[row[: 1 + i % 3] for i, row in enumerate(labels)],
            logits=rng.normal(0, 3, (rows, 3)),
            two=np.stack([1 - scores[:, 0], scores[:, 0]], 1),
            square=rng.random((rows, 3, 3)),
            targets=rng.normal([0, 10, 100], size=(rows, 3)),
            label=labels[:, 0],
            kind=ids % 3,
            kinds=kinds,
            padded=np.where(labels, kinds, -100),
            wrapped=(kinds - 1).astype(np.uint8),
            zero=ids * 0,
            one=ids * 0 + 1,
            total=ids * 0 + 5,
            filled=np.float32([0.7, 0.7, -9999.9] * 4),
            one_hot=np.eye(3)[kinds],
            blank=np.zeros((rows, 3, 3)),
            top_ids=scores.argsort(1),
            signed=kinds - 1,
            certain=np.float32(ids % 2),
        )
    assert not any(metric.error for metric in out.result().metrics.values())


def main():
    TOOLS["enter_neutral_directory"](Path(sys.argv[1]))
    with TOOLS["aggregator"]("--data-dir=journal") as variables:
        command = [sys.executable, HERE / "write.py", "--push"]
        subprocess.run(command, env=os.environ | variables, check=True)
    shutil.copytree("journal", HERE / "journal")
    reader = runpy.run_path(str(HERE.parent / "answers.py"))["Reader"]
    with TOOLS["aggregator"]("--data-dir=journal", "--lease=3600") as variables:
        done = reader(TOOLS["MUSTER"], variables, "secret").run(
            "eval", "--job=default", "--json", "readings"
        )
    (HERE / "answers.json").write_text(json.dumps(json.loads(done.stdout)["metrics"]) + "\n")


if __name__ == "__main__":
    (write_journal if sys.argv[1] == "--push" else main)()
