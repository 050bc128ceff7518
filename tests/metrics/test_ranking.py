import numpy as np
import pytest
from scipy import optimize, stats
from sklearn import metrics

AREAS = {"auroc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("weight_kind", [np.float32, np.float64])
def test_binary(sealed, rng, tied, finite, weighting, kind, weight_kind):
    option, weigh = weighting
    s, y, w = tied(500).astype(kind), rng.random(500) < 0.3, weigh(500).astype(weight_kind)
    data = sealed(s=s, y=y, w=w)
    given = {"y_true": y, "y_score": finite(s.astype(float)), "sample_weight": w.astype(float)}
    for name, reference in AREAS.items():
        data.check(f"{name}(s, y{option})", reference(**given))

    def restore(thresholds):
        return np.where(abs(thresholds) >= 1e9, np.copysign(np.inf, thresholds), thresholds)

    fpr, tpr, cuts = metrics.roc_curve(**given, drop_intermediate=False)
    data.check(f"roc_curve(s, y{option})", None, fpr=fpr, tpr=tpr, threshold=restore(cuts))
    kept = [0, *(1 + np.arange(7) * (len(fpr) - 2) // 6)]
    data.check(f"roc_curve(s, y{option}, points=7)", None, fpr=fpr[kept], tpr=tpr[kept])
    for limit in (0, 0.013, 0.31, 1):
        best = np.argmax(np.where(fpr <= limit, tpr, -1))
        expression = f"tpr_at_fpr(s, y{option}, fpr={limit})"
        data.check(expression, tpr[best], threshold=restore(cuts)[best])
    steps = np.arange(len(fpr))
    crossing = optimize.brentq(np.interp, 0, steps[-1], (steps, 1 - tpr - fpr), xtol=1e-14)
    threshold = restore(cuts)[np.argmax(fpr >= 1 - tpr)]
    data.check(f"eer(s, y{option})", np.interp(crossing, steps, fpr), threshold=threshold)

    p, r, cuts = metrics.precision_recall_curve(**given)
    data.check(f"pr_curve(s, y{option})", None, precision=p, recall=r, threshold=restore(cuts))
    f1 = (2 * p * r / np.maximum(p + r, 1e-300))[:-1]
    highest = np.flatnonzero(f1 > f1.max() - 1e-14)[-1]
    data.check(f"best_f1(s, y{option})", f1.max(), threshold=restore(cuts)[highest])


def test_an_absent_class_is_left_out_and_named(sealed, rng, tied, finite):
    s, y = tied(100, 4), rng.choice([0, 1, 3], 100)
    data = sealed(s=s, y=y)
    for name, reference in AREAS.items():
        each = [reference(y == c, finite(s[:, c])) if c != 2 else np.nan for c in range(4)]
        data.check(f"{name}(s, y, logits=false, average=none)", each)
        assert "1 of 4 classes" in data.check(f"{name}(s, y, logits=false)", np.nanmean(each)).note
    assert "no score for class 4" in data.error("eer(s, y, logits=false, class=4)")


def test_each_label_ignores_its_own_samples(sealed, rng, tied, finite):
    s, y = tied(200, 3), rng.integers(-1, 2, size=(200, 3))
    each = [metrics.roc_auc_score(y[k, c], finite(s[k, c])) for c, k in enumerate((y >= 0).T)]
    metric = sealed(s=s, y=y).check("auroc(s, y, multilabel=true, ignore=-1, average=none)", each)
    assert metric.rows_ignored == (y < 0).all(1).sum()


@pytest.mark.parametrize("confidence", [0.5, 0.95])
def test_delong_agrees_with_a_comparison_of_all_pairs(sealed, rng, tied, confidence):
    s, y = tied(300), rng.random(300) < 0.4
    wins = (s[y, None] > s[~y]) + 0.5 * (s[y, None] == s[~y])
    error = np.sqrt(wins.mean(1).var(ddof=1) / y.sum() + wins.mean(0).var(ddof=1) / (~y).sum())
    low, high = stats.norm.interval(confidence, wins.mean(), error)
    expression = f"auroc(s, y, ci={confidence})"
    sealed(s=s, y=y).check(expression, wins.mean(), low=low, high=high, standard_error=error)


def test_delong_at_its_edges(sealed):
    data = sealed(s=[1, 2, 3, 4, 5], y=[0, 0, 1, 0, 1], lone=[0, 0, 0, 0, 1])
    data.check("auroc(s, y, ci=0.99)", 5 / 6, high=1)
    assert "two rows" in data.check("auroc(s, lone, ci=0.9)", 1, low=np.nan, high=np.nan).note


def test_one_class(sealed):
    data = sealed(s=[0.1, 0.2], ones=[1, 1], zeros=[0, 0])
    for form in ("auroc(s, {})", "eer(s, {})", "tpr_at_fpr(s, {}, fpr=0.1)"):
        assert "every label is 1" in data.check(form.format("ones"), np.nan).note
        assert "every label is 0" in data.check(form.format("zeros"), np.nan).note
    for name in ("average_precision", "best_f1"):
        data.check(f"{name}(s, ones)", 1)
        data.check(f"{name}(s, zeros)", np.nan)
    assert data.check("roc_curve(s, ones)", None, fpr=[np.nan] * 3, tpr=[0, 0.5, 1]).note
