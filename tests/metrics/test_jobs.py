"""Whole jobs of several ranks, on inputs that are large enough to use the pool."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics


def test_the_same_bits_at_any_world_size_batching_or_thread_count(tmp_path, job):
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
        "auroc(many, c, logits=false)": metrics.roc_auc_score(np.eye(3)[c], many),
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


def test_a_recommender_whose_ranks_get_uneven_numbers_of_batches(tmp_path, job):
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
