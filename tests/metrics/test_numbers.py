import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

ERRORS = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}


def test_regression_far_from_zero(sealed, rng, weighting):
    option, weigh = weighting
    y, w = rng.normal(size=400).round(1) + 1e7, weigh(400)
    p = y + rng.normal(size=400).round(1)
    data = sealed(p=p, y=y, w=w)
    for name, reference in ERRORS.items():
        data.check(f"{name}(p, y{option})", reference(y, p, sample_weight=w))
    c = np.cov(p, y, aweights=w)
    data.check(f"pearson(p, y{option})", c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]))
    data.check("pearson(p, y)", stats.pearsonr(p, y).statistic)


def test_correlations_survive_extreme_magnitudes(sealed, rng):
    p, y = rng.normal(size=(2, 50))
    sealed(p=p * 1e200, y=y * 1e-200).check("pearson(p, y)", stats.pearsonr(p, y).statistic)
    sealed(p=np.arange(5) + 2**62, y=np.arange(5) - 2**62).check("spearman(p, y)", 1)


def test_spearman(sealed, tied):
    p, y = tied(2, 700)
    data = sealed(p=p, y=y)
    data.check("spearman(p, y)", stats.spearmanr(p, y).statistic)
    data.check("spearman(p, y, ignore=0)", stats.spearmanr(p[y != 0], y[y != 0]).statistic)


def test_constants_and_infinities(sealed):
    data = sealed(flat=[0.1] * 3, x=[1.0, 2, 4], far=[1, np.inf, 2], w=[0.3, 0.7, 0.1])
    for expression in ("r2(x, flat, weight=w)", "pearson(x, flat)", "spearman(x, flat)"):
        assert "every target" in data.check(expression, np.nan).note
    for expression in ("pearson(flat, x, weight=w)", "spearman(flat, x)"):
        assert "every prediction" in data.check(expression, np.nan).note
    data.check("mse(far, x)", np.inf)
    data.check("r2(far, x)", -np.inf)
    data.check("quantile(far, q=0.5)", 2)
    data.check("quantile(far, q=0.75)", np.inf)
    for expression in ("mae(far, far)", "pearson(far, x)"):
        assert "infinite" in data.check(expression, np.nan).note


def test_a_sum_keeps_what_rounding_would_lose(sealed, rng):
    large = rng.normal(size=50_000) * 1e12
    x = rng.permutation(np.concatenate([large, -large, rng.random(1000)]))
    sealed(x=x).check("sum(x)", math.fsum(x))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_spearman_of_many_rows_whose_ties_span_threads(sealed, dtype):
    rng = np.random.default_rng(0)
    x = np.maximum(rng.normal(size=300_000), -0.3).astype(dtype)
    y = np.round(x + rng.normal(size=len(x)), 1).astype(dtype)
    data = sealed(id=rng.permutation(len(x)), x=x, y=y)
    data.check("spearman(x, y)", stats.spearmanr(x.astype(float), y.astype(float)).statistic)
