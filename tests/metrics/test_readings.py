"""Columns that can be read in two ways get the reading that the expression names, or an error."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn import metrics

import muster

POOLING = [
    *(f"{name}(s, y" for name in ("auroc", "average_precision", "best_f1", "eer", "roc_curve")),
    *(f"{name}(s, y" for name in ("log_loss", "brier", "ece", "normalized_entropy")),
    *(f"{name}(p, y" for name in ("accuracy", "f1", "mcc", "cohen_kappa", "confusion_matrix")),
    "auroc(s, y, average=macro",
    "iou(p, y, average=micro",
    "accuracy(s, y, threshold=0.5",
]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("padded", [False, True])
def test_a_list_of_binary_labels_needs_multilabel(sealed, random, padded):
    s, y = random.random((30, 4)), random.integers(2, size=(30, 4))
    kept = np.arange(4) < random.integers(1, 5, size=(30, 1))
    table = {"s": s, "p": (s > 0.5).astype(int), "y": np.where(kept, y, -100)}
    ragged = {name: [r[k] for r, k in zip(v, kept, strict=True)] for name, v in table.items()}
    data = sealed(**table if padded else ragged)
    flat = sealed(**{name: values[kept] for name, values in table.items()})
    for start in POOLING:
        assert "multilabel=false" in data.error(f"{start}, ignore=-100)"), start
        found = data.metric(f"{start}, ignore=-100, multilabel=false)")
        np.testing.assert_equal(found.value, flat.metric(f"{start})").value, start)
    data.check("auroc(s, y, average=micro, ignore=-100)", metrics.roc_auc_score(y[kept], s[kept]))
    assert "multilabel=true" in data.error("eer(s, y, class=1, ignore=-100)")


def test_tokens_of_more_classes_and_masks_need_no_option(sealed, random):
    p, y = random.integers(2, size=(2, 9000, 4))
    masks = sealed(p=p.reshape(-1, 2, 4), y=y.reshape(-1, 2, 4))
    masks.check("iou(p, y)", metrics.jaccard_score(y.ravel(), p.ravel()))
    masks.check("accuracy(p, y)", np.mean(p == y))
    assert "multilabel=" in masks.error("f1(p, y, average=micro)")
    y[-1, -1] = 2
    tokens = sealed(p=p, y=y)
    tokens.check("accuracy(p, y)", np.mean(p == y))
    assert "give average=" in tokens.error("f1(p, y)")
    sealed(p=[["a", "b"]], y=[["a", "c"]]).check("accuracy(p, y)", 0.5)


def test_multilabel_accuracy_needs_every_label_right(sealed, random):
    s, y, w = random.random((200, 3)), random.integers(2, size=(200, 3)), random.random(200)
    p, holes = s >= 0.5, random.random((200, 3)) < 0.3
    data = sealed(s=s, p=p, y=y, w=w, some=np.where(holes, -1, y))
    data.check("accuracy(p, y, multilabel=true)", metrics.accuracy_score(y, p))
    weighted = metrics.accuracy_score(y, p, sample_weight=w)
    data.check("accuracy(s, y, multilabel=true, threshold=0.5, weight=w)", weighted)
    right = ((p == y) | holes).all(1)[~holes.all(1)]
    data.check("accuracy(p, some, multilabel=true, ignore=-1)", right.mean())
    assert "one weight" in data.error("accuracy(p, y, multilabel=true, weight=s)")
    assert "class=1" in data.error("best_f1(s, y, multilabel=true)")
    with pytest.raises(muster.Invalid, match="no multilabel form"):
        data.result.eval("mcc(p, y, multilabel=true)")


@pytest.mark.parametrize("classes", [2, 5])
def test_class_logits_are_ranked_by_their_softmax(sealed, random, classes):
    z = random.normal(size=(300, classes)) + random.normal(0, 5, (300, 1))
    y, w, p = random.integers(classes, size=300), random.random(300), special.softmax(z, 1)
    data = sealed(z=z, p=p, log=np.log(p), y=y, w=w)
    hot = np.eye(classes)[y]
    for average in ("macro", "micro"):
        expected = metrics.roc_auc_score(hot, p, average=average, sample_weight=w)
        for start in ("z, y, logits=true", "p, y", "log, y"):
            data.check(f"auroc({start}, average={average}, weight=w)", expected)
    fpr, tpr, cuts = metrics.roc_curve(y == 1, p[:, 1], drop_intermediate=False)
    data.check("roc_curve(z, y, logits=true, class=1)", None, fpr=fpr, tpr=tpr, threshold=cuts)
    for expression in ("auroc(z, y)", "average_precision(z, y, by=y)", "eer(z, y, class=1)"):
        assert "logits=true" in data.error(expression)


def test_a_softmax_neither_makes_ties_nor_breaks_them(sealed):
    large = sealed(z=[[0, 800], [5, 806], [-np.inf, 0], [np.inf, 0]], y=[0, 1, 1, 0])
    large.check("auroc(z, y, logits=true, average=none)", [1, 1])
    z = np.tile([0.5, -0.25, 0.125, 1.75, -3, 0.75, 2.5], (40, 1))
    z[:, 1:] = np.random.default_rng(0).permuted(z[:, 1:], axis=1)
    tied = sealed(z=z + np.arange(40)[:, None], y=np.arange(40) % 7)
    assert len(tied.metric("pr_curve(z, y, logits=true, class=0)").parts["threshold"]) == 1


def test_two_class_scores_mean_class_1(sealed, random):
    s, y = random.random(200), random.random(200) < 0.1
    data = sealed(both=np.stack([1 - s, s], 1), s=s, y=y)
    each = [metrics.average_precision_score(~y, 1 - s), metrics.average_precision_score(y, s)]
    data.check("average_precision(both, y)", each[1])
    data.check("average_precision(both, y, average=macro)", np.mean(each))
    data.check("best_f1(both, y)", data.metric("best_f1(s, y)").value)
    assert "confidence=class_1" in data.error("ece(both, y)")
    data.check("ece(both, y, confidence=class_1)", data.metric("ece(s, y)").value)
    data.check(
        "ece(s, y, confidence=highest)", data.metric("ece(both, y, confidence=highest)").value
    )


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("classes", [3, 50_000])
def test_probabilities_must_sum_to_1_but_for_rounding(sealed, random, kind, classes):
    z = torch.tensor(random.normal(0, 3, (20, classes))).to(getattr(torch, kind))
    p, y = z.softmax(1), random.integers(classes, size=20)
    data = sealed(p=p, wide=p.double(), short=p * 0.95, y=y)
    loss = -np.log(p.double().numpy()[range(20), y].clip(2**-52, 1 - 2**-52)).mean()
    data.check("log_loss(p, y)", loss)
    data.check("log_loss(wide, y)", loss)
    for name in ("log_loss", "brier", "ece", "normalized_entropy"):
        assert "sum to 0.9" in data.error(f"{name}(short, y)")


def test_both_class_axes_may_fit(sealed, random):
    s, y = random.random((10, 3, 3)), random.integers(3, size=(10, 3))
    data = sealed(s=s, y=y)
    assert "class_axis=first or class_axis=last" in data.error("accuracy(s, y)")
    data.check("accuracy(s, y, class_axis=first)", np.mean(s.argmax(1) == y))
    data.check("accuracy(s, y, class_axis=last)", np.mean(s.argmax(2) == y))


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_several_targets_need_an_average(sealed, random, kind):
    y = (random.normal(size=(30_000, 3)) * [1, 5, 0.1] + [0, 100, -7]).round(1).astype(kind)
    p, w = (y + random.normal(size=y.shape)).astype(kind), random.random(len(y))
    kept = random.random(y.shape) < 0.8
    data = sealed(p=p, y=y, w=w, some=np.where(kept, y, np.nan))
    p, y = p.astype(float), y.astype(float)
    for word, average in {"macro": "uniform_average", "weighted": "variance_weighted"}.items():
        expected = metrics.r2_score(y, p, multioutput=average, sample_weight=w)
        data.check(f"r2(p, y, average={word}, weight=w)", expected)
    references = {
        "r2": metrics.r2_score,
        "pearson": lambda y, p: stats.pearsonr(y, p).statistic,
        "spearman": lambda y, p: stats.spearmanr(y, p).statistic,
    }
    for name, reference in references.items():
        assert "average=macro" in data.error(f"{name}(p, y)")
        each = [reference(y[k, c], p[k, c]) for c, k in enumerate(kept.T)]
        data.check(f"{name}(p, some, ignore=nan, average=none)", each)
        data.check(f"{name}(p, some, ignore=nan, average=macro)", np.mean(each))
        data.check(f"{name}(p, y, average=micro)", reference(y.ravel(), p.ravel()))
    assert "must be macro" in data.error("pearson(p, y, average=weighted)")


def test_a_constant_target_is_left_out_and_named(sealed):
    data = sealed(p=[[1, 1], [2, 3]], y=[[5, 1], [5, 3]])
    for name in ("r2", "pearson", "spearman"):
        data.check(f"{name}(p, y, average=none)", [np.nan, 1])
        assert "in column 0 every target" in data.check(f"{name}(p, y, average=macro)", 1).note


def test_a_confusion_matrix_of_one_class(sealed):
    data = sealed(zeros=[0, 0], ones=[1, 1], false=[False, False])
    data.check("confusion_matrix(zeros, zeros)", [[2]])
    data.check("confusion_matrix(false, false)", [[2, 0], [0, 0]])
    assert "classes=2" in data.error("confusion_matrix(ones, ones)")
    data.check("confusion_matrix(ones, ones, classes=2)", [[0, 0], [0, 2]])


def test_a_padding_label_is_not_counted_unasked(sealed):
    data = sealed(loss=[[2.0, 2, 0, 0]], p=[[5, 7, 0, 0]], y=[[5, 7, -100, -100]])
    for start, counted, ignored in [("accuracy(p", 0.5, 1), ("perplexity(loss", np.e, np.e**2)]:
        assert "give ignore=-100" in data.error(f"{start}, y)")
        assert "give ignore=-100" in data.error(f"{start}, y, ignore=5)")
        data.check(f"{start}, y, ignore=-100)", ignored)
        data.check(f"{start}, y, ignore=none)", counted)
    sealed(p=[-1, 1], y=[-1, -1]).check("accuracy(p, y)", 0.5)
    assert "multilabel=" in sealed(p=[[-1, -1]], y=[[1, -1]]).error("accuracy(p, y)")


def test_perplexity_refuses_log_probabilities(sealed):
    data = sealed(logs=[-1.0, -2.0], rounded=[-0.01, 2.01])
    assert "push their negatives" in data.error("perplexity(logs)")
    data.check("perplexity(rounded)", np.e)


def test_a_push_fails_only_for_a_reading_that_later_rows_cannot_settle():
    with muster.open("readings", {"tokens": "accuracy(p, y)", "axes": "log_loss(s, y)"}) as out:
        out.push(p=[[0, 1, 1]], y=[[0, 1, 0]], s=[[[0.5] * 3, [0.25] * 3, [0.25] * 3]])
        out.push(p=[[2, 2]], y=[[2, 0]], s=[[[0.5] * 2, [0.25] * 2, [0.25] * 2]])
    assert dict(out.result()) == pytest.approx({"tokens": 0.6, "axes": 1.4 * np.log(2)})
    with (
        muster.open("readings", "auroc(s, y)") as out,
        pytest.raises(muster.MetricError, match="multilabel=true"),
    ):
        out.push(s=[[0.5, 0.25]], y=[[0, 1]])


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "float32", "float64"])
def test_ignore_and_threshold_are_rounded_as_the_column_is(sealed, kind):
    values = [-3.4028235e38, -9999.9, 1e20, 65519, 65520, 257, 0.7, 0.1, 1e-7, 1e-40]
    x = torch.tensor(values, dtype=torch.float64).to(getattr(torch, kind))
    data = sealed(x=x, ones=[1] * len(x))
    for value, rounded in zip(values, x, strict=True):
        data.check(f"count(x, ignore={value})", int((x != rounded).sum()))
        data.check(f"accuracy(x, ones, threshold={value})", int((x >= rounded).sum()) / len(x))


@pytest.mark.parametrize(
    ("kind", "ignored", "cast"),
    [("uint8", -100, 156), ("int8", 255, -1), ("int32", -9999.9, -9999), ("uint32", -1, 2**32 - 1)],
)
def test_an_integer_that_ignore_would_be_cast_to_is_not_counted_unasked(
    sealed, kind, ignored, cast
):
    data = sealed(filled=np.array([3, cast], kind), whole=np.array([3, 0], kind))
    assert f"give ignore={cast} " in data.error(f"mean(filled, ignore={ignored})")
    data.check(f"mean(filled, ignore={cast})", 3)
    data.check(f"mean(whole, ignore={ignored})", 1.5)
