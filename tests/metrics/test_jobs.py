"""Whole jobs of several ranks, on inputs that are large enough to use the pool."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import stats
from sklearn import metrics

import muster.metrics
from harness import DEADLINE_SECONDS, MUSTER


def job(ranks, threads, *arguments):
    """Runs ranks.py under `muster run`, and returns the metrics that it prints."""
    rank = [sys.executable, Path(__file__).with_name("ranks.py"), *map(str, arguments)]
    command = [MUSTER, "run", "-n", str(ranks), "--threads", str(threads), "--", *rank]
    return json.loads(subprocess.check_output(command, timeout=DEADLINE_SECONDS))


def test_the_same_bits_at_any_world_size_batching_or_thread_count(tmp_path):
    rng, rows = np.random.default_rng(0), 300_000
    s, w, x = rng.random((3, rows))
    s, y, q = s.astype(np.float32), rng.random(rows) < s, rng.integers(3000, size=rows)
    many, c = rng.random((rows, 3)).round(2), rng.integers(3, size=rows)
    np.savez(tmp_path / "rows", id=np.arange(rows), s=s, y=y, w=w, x=x, q=q, many=many, c=c)
    s = s.astype(float)
    by_query = np.split(np.argsort(q), np.cumsum(np.bincount(q))[:-1])
    expected = {
        "auroc(s, y, ci=0.95)": metrics.roc_auc_score(y, s),
        "auroc(s, y, weight=w)": metrics.roc_auc_score(y, s, sample_weight=w),
        "auroc(many, c)": metrics.roc_auc_score(np.eye(3)[c], many),
        "average_precision(s, y)": metrics.average_precision_score(y, s),
        "mcc(many, c, weight=w)": metrics.matthews_corrcoef(c, many.argmax(1), sample_weight=w),
        "log_loss(s, y, ci=0.9, resamples=5)": metrics.log_loss(y, s),
        "pearson(s, x)": stats.pearsonr(s, x).statistic,
        "spearman(s, x)": stats.spearmanr(s, x).statistic,
        "quantile(x, q=0.3)": np.quantile(x, 0.3),
        "precision_at(s, y, group=q, k=5, ci=0.9)": np.mean(
            [y[k][np.argsort(-s[k])[:5]].mean() for k in by_query]
        ),
    }
    first, *others = (
        job(ranks, threads, "expressions", tmp_path / "rows.npz", batch, *expected)
        for ranks, threads, batch in [(1, 1, 100_000), (3, 2, 999), (2, 7, 4096)]
    )
    assert {call: first[call][0] for call in first} == pytest.approx(expected, 1e-9)
    assert others == [first, first]


def test_a_recommender_whose_ranks_get_uneven_numbers_of_batches(tmp_path):
    """Batches of 1,024 rows: 1,001 for one rank, and 1,000 for the other."""
    rng, shape = np.random.default_rng(0), (2001 * 16, 64)
    s = rng.permuted(np.broadcast_to(np.arange(64, dtype=np.float32), shape), axis=1)
    r = rng.random(shape) < s / 1000
    user = np.arange(s.size) // 64
    np.savez(tmp_path / "rows", id=np.arange(s.size), s=s.ravel(), r=r.ravel(), user=user)
    recall = (r & (s >= 54)).sum(1) / np.maximum(r.sum(1), 1)
    expected = {
        "ndcg(s, r, group=user, k=10)": metrics.ndcg_score(r, s, k=10, ignore_ties=True),
        "recall_at(s, r, group=user, k=10)": recall.mean(),
    }
    found = job(2, 2, "expressions", tmp_path / "rows.npz", 1024, *expected)
    assert {call: found[call][0] for call in found} == pytest.approx(expected, 1e-9)


@pytest.fixture
def images():
    """Some have no objects, no detections, or neither. Scores tie across images."""
    rng, rows = np.random.default_rng(0), []
    for image in range(25):
        objects = np.hstack(
            [rng.random((image % 4, 2)) * 200, rng.random((image % 4, 2)) * (20 + 8 * image)]
        )
        labels = rng.integers(1, 4, len(objects))
        found = np.vstack([objects, rng.random((2, 4)) * 100]) if image % 3 else objects[:0]
        row = {"true_boxes": objects, "true_labels": labels, "crowd": rng.random(len(labels)) < 0.2}
        row["boxes"] = found + rng.random(found.shape) * 8
        row["labels"] = np.append(labels, [1, 4])[: len(found)]
        row["scores"] = rng.integers(1, 5, len(found)) / 4
        rows.append({name: values.tolist() for name, values in row.items()} | {"id": 7 * image})
    return rows


def coco_in_one_process(images, path):
    objects = [
        {"image_id": row["id"], "bbox": b, "area": b[2] * b[3], "category_id": c, "iscrowd": crowd}
        for row in images
        for b, c, crowd in zip(row["true_boxes"], row["true_labels"], row["crowd"], strict=True)
    ]
    truth = {
        "info": {},
        "images": [{"id": row["id"]} for row in images],
        "categories": [{"id": label} for label in range(1, 5)],
        "annotations": [record | {"id": i} for i, record in enumerate(objects, 1)],
    }
    path.write_text(json.dumps(truth))
    detections = [
        {"image_id": row["id"], "bbox": box, "category_id": label, "score": score}
        for row in images
        for box, label, score in zip(row["boxes"], row["labels"], row["scores"], strict=True)
    ]
    evaluation = COCOeval(COCO(path), COCO(path).loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats.tolist()


@pytest.mark.parametrize("from_file", [False, True])
def test_coco_map_is_the_one_process_value(tmp_path, images, from_file):
    expected = coco_in_one_process(images, tmp_path / "truth.json")
    (tmp_path / "rows").write_text(json.dumps(images))
    options = (
        {"annotations": str(tmp_path / "truth.json")} if from_file else {"true_crowd": "crowd"}
    )
    options = json.dumps(options | {"box_format": "xywh"})
    found = job(3, 2, "records", tmp_path / "rows", "coco_map", options)
    assert list(found.values()) == expected
    assert 0 < found["map"] < found["map_50"] < 1


def test_coco_map_of_other_formats_no_detections_and_mistakes(sealed):
    def score(box, truth, **options):
        boxes = {"boxes": [np.reshape(box, (-1, 4))], "true_boxes": [[truth]], "true_labels": [[1]]}
        data = sealed(**boxes, scores=[[0.5] * (len(box) // 4)], labels=[[1] * (len(box) // 4)])
        return data.result.eval(muster.metrics.coco_map(**options))

    # Each pair has an IoU of 0.78, which passes six of the ten thresholds.
    assert score([10, 10, 20, 17.8], [10, 10, 20, 20.0])["map"] == pytest.approx(0.6)
    assert score([15, 13.9, 10, 7.8], [15, 15, 10, 10.0], box_format="cxcywh")["map"] == (
        pytest.approx(0.6)
    )
    nothing = score([], [0, 0, 5, 5.0])
    assert nothing["map"] == 0
    assert np.isnan(nothing["map_large"])
    with pytest.raises(muster.MetricError, match="has 1 values for 0 boxes"):
        score([], [0, 0, 5, 5.0], labels="true_labels")
    with pytest.raises(muster.MetricError, match="is NaN"):
        score([0, 0, np.nan, 1], [0, 0, 5, 5.0])
    with pytest.raises(muster.Invalid, match="no file of annotations"):
        muster.metrics.coco_map("absent.json")


def test_bleu_is_over_the_corpus(tmp_path, sealed):
    said = ["The dog bit the man.", "It wasn't surprising.", "the man had just bitten him.", ""]
    first = ["The dog bit the man.", "It was not unexpected.", "The man bit him first.", "Oh."]
    second = ["The dog had bit the man.", None, "The man had bitten the dog.", None]
    rows = [
        {"id": i, "prediction": said[i], "reference": [r for r in (first[i], second[i]) if r]}
        for i in range(4)
    ]
    (tmp_path / "rows").write_text(json.dumps(rows))
    found = job(3, 2, "records", tmp_path / "rows", "bleu", '{"lowercase": true}')
    assert found == sacrebleu.corpus_bleu(said, [first, second], lowercase=True).score

    result = sealed(prediction=said, reference=first, tokens=[[1, 2]] * 4).result
    assert result.eval(muster.metrics.bleu()) == sacrebleu.corpus_bleu(said, [first]).score
    with pytest.raises(muster.MetricError, match="decode tokens first"):
        result.eval(muster.metrics.bleu("tokens"))
