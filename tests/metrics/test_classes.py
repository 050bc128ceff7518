import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

RATIOS = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
    "iou": metrics.jaccard_score,
}
AGREEMENTS = {
    "accuracy": metrics.accuracy_score,
    "mcc": metrics.matthews_corrcoef,
    "cohen_kappa": metrics.cohen_kappa_score,
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")


@pytest.mark.parametrize("column", ["p", "s"], ids=["classes", "scores"])
def test_several_classes(sealed, rng, tied, weighting, column):
    """Class 1 never occurs, 3 is never predicted, and 5 is never the label."""
    option, weigh = weighting
    s, y, w = tied(400, 6), rng.choice([0, 2, 3, 4], 400), weigh(400)
    s[:, [1, 3]] = -np.inf
    p = s.argmax(1)
    data = sealed(s=s, p=p, y=y, w=w)
    for name, reference in AGREEMENTS.items():
        data.check(f"{name}({column}, y{option})", reference(y, p, sample_weight=w))
    matrix = metrics.confusion_matrix(y, p, labels=range(6), sample_weight=w)
    classes = ", classes=6" if column == "p" else ""
    data.check(f"confusion_matrix({column}, y{option}{classes})", matrix)
    for name, reference in RATIOS.items():
        start = f"{name}({column}, y{option}"
        assert "give average=" in data.error(f"{start})")
        for average in ("macro", "weighted", "micro"):
            given = {"average": average, "sample_weight": w}
            data.check(f"{start}, average={average})", reference(y, p, **given))
        each = {"labels": range(6), "average": None, "sample_weight": w}
        for zero in (0, 1) if name == "iou" else (0, 1, np.nan):
            expected = reference(y, p, average="macro", sample_weight=w, zero_division=zero)
            data.check(f"{start}, average=macro, zero_division={zero})", expected)
            expected = reference(y, p, **each, zero_division=zero)
            data.check(f"{start}, average=none{classes}, zero_division={zero})", expected)
        zeros, ones = (reference(y, p, **each, zero_division=zero) for zero in (0, 1))
        data.check(f"{start}, average=none{classes})", np.where(zeros == ones, zeros, np.nan))


def test_a_class_or_label_that_never_occurs(sealed, rng):
    p, y = rng.random((2, 100, 5)) < 0.3
    p[:, 1] = y[:, 1] = 0
    wider = metrics.confusion_matrix(y[:, 0], p[:, 0], labels=range(4))
    sealed(p=p[:, 0], y=y[:, 0]).check("confusion_matrix(p, y, classes=4)", wider)
    data = sealed(p=p, y=y)
    for name, reference in RATIOS.items():
        expected = reference(y, p, average="macro")
        data.check(f"{name}(p, y, multilabel=true, average=macro)", expected)


@pytest.mark.parametrize("ignored", [0, 255, -100])
def test_an_ignored_label_is_no_class_but_predicting_it_is_a_miss(sealed, rng, ignored):
    y, p = rng.choice([ignored, 1, 2, 3], (2, 200))
    data, kept = sealed(p=p, y=y), y != ignored
    for name, reference in RATIOS.items():
        for average in ("macro", "weighted", "micro"):
            expected = reference(y[kept], p[kept], labels=[1, 2, 3], average=average)
            data.check(f"{name}(p, y, average={average}, ignore={ignored})", expected)
    for name, reference in AGREEMENTS.items():
        metric = data.check(f"{name}(p, y, ignore={ignored})", reference(y[kept], p[kept]))
        assert (metric.rows_used, metric.rows_ignored) == (kept.sum(), (~kept).sum())
    matrix = metrics.confusion_matrix(y[kept], p[kept], labels=range(4))
    data.check(f"confusion_matrix(p, y, ignore={ignored}, classes=4)", matrix)


@pytest.mark.parametrize("k", [1, 2, 4])
def test_top_k(sealed, rng, tied, finite, weighting, k):
    option, weigh = weighting
    s, y, w = tied(300, 5), rng.integers(5, size=300), weigh(300)
    expected = metrics.top_k_accuracy_score(y, finite(s), k=k, sample_weight=w)
    sealed(s=s, y=y, w=w).check(f"accuracy(s, y, k={k}{option})", expected)


def test_undefined_values(sealed):
    data = sealed(zeros=[0, 0, 0], y=[0, 1, 1])
    assert "never predicted" in data.check("precision(zeros, y)", np.nan).note
    data.check("precision(zeros, y, zero_division=0)", 0)
    assert "every prediction" in data.check("mcc(zeros, y)", np.nan).note
    assert "every label" in data.check("mcc(y, zeros)", np.nan).note
    data.check("cohen_kappa(zeros, zeros)", np.nan)
    data.check("normalized_entropy(y, zeros)", np.nan)


def calibration_error(confidence, outcome, w, bins):
    places = np.minimum(np.floor(confidence * bins), bins - 1)
    gaps = [
        w[k].sum() * abs(np.average(confidence[k] - outcome[k], weights=w[k]))
        for k in (places == place for place in np.unique(places))
    ]
    return sum(gaps) / w.sum()


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("logits", [False, True])
def test_probabilities(sealed, rng, weighting, width, logits):
    option, weigh = weighting
    z, y, w = rng.normal(0, 3, (300, width)), rng.integers(max(width, 2), size=300), weigh(300)
    if not logits:
        z[:30] = rng.choice([-1000, 0, 1000], (30, width))  # certainty, right and wrong
    p = special.softmax(z, 1) if width > 1 else special.expit(z[:, 0])
    data = sealed(x=z if logits else p, y=y, w=w)
    rest = f"(x, y, logits={logits}{option}"
    loss = metrics.log_loss(y, p, sample_weight=w)
    data.check(f"log_loss{rest})", loss)
    data.check(f"brier{rest})", metrics.brier_score_loss(y, p, sample_weight=w))
    data.check(f"normalized_entropy{rest})", loss / stats.entropy(np.bincount(y, w)))
    confidence, outcome = (p.max(1), p.argmax(1) == y) if width > 1 else (p, y)
    rest += ", confidence=highest" * (width == 2)
    data.check(f"ece{rest})", calibration_error(confidence, outcome, w, 15))
    data.check(f"ece{rest}, bins=4)", calibration_error(confidence, outcome, w, 4))


def test_extreme_logits_are_not_clipped(sealed):
    z = [[1000, 0, -np.inf], [np.inf, np.inf, 0]]
    data = sealed(z=z, y=[1, 0], one=[-800, np.inf], hit=[1, 1])
    data.check("log_loss(z, y, logits=true)", (1000 + np.log(2)) / 2)
    data.check("brier(z, y, logits=true)", (2 + 0.5) / 2)
    data.check("log_loss(one, hit, logits=true)", 400)
    assert "give logits=true" in data.error("log_loss(z, y)")
