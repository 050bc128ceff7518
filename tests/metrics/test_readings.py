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
    for column, margin in {"p": 2**-10 if kind == "float16" else 2**-23, "wide": 2**-52}.items():
        likelihoods = p.double().numpy()[range(20), y].clip(margin, 1 - margin)
        data.check(f"log_loss({column}, y)", -np.log(likelihoods).mean())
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
    data.check("confusion_matrix(false, false)", [[2]])
    assert "classes=2" in data.error("confusion_matrix(ones, ones)")
    data.check("confusion_matrix(ones, ones, classes=2)", [[0, 0], [0, 2]])


def test_a_class_that_is_skipped_needs_the_number_of_classes(sealed):
    p, y = [0, 1, 3, 3], [0, 1, 1, 3]
    data = sealed(p=p, y=y, fills=[0, 1, 2, 3])
    for start in ("confusion_matrix(p, y", "f1(p, y, average=none"):
        assert "class 2 never occurs" in data.error(f"{start})")
    data.check("confusion_matrix(p, y, classes=4)", metrics.confusion_matrix(y, p, labels=range(4)))
    data.check("f1(p, y, average=none, classes=4)", [1, 2 / 3, np.nan, 2 / 3])
    data.check("f1(p, y, average=macro)", metrics.f1_score(y, p, average="macro"))
    data.check("confusion_matrix(fills, y, by=p)", metrics.confusion_matrix(y, range(4)))
    expected = metrics.f1_score(y, range(4), average=None)
    data.check("f1(fills, y, average=none, by=p, ci=0.9)", expected)


@pytest.mark.parametrize(
    ("kind", "tolerance"), [("float16", 2e-3), ("float32", 1e-6), ("float64", 1e-12)]
)
def test_log_loss_clips_as_scikit_learn_does_for_the_type(sealed, kind, tolerance):
    p, y = np.array([0, 1, 0.25, 1e-12, 1], kind), [1, 0, 1, 1, 1]
    data = sealed(p=p, both=np.stack([1 - p, p], 1), y=y)
    for column in ("p", "both"):
        found = data.metric(f"log_loss({column}, y)").value
        assert found == pytest.approx(metrics.log_loss(y, p), tolerance)


@pytest.mark.parametrize("axis", ["first", "last"])
@pytest.mark.parametrize("shapes", [[(7,)] * 900, [(4, 5)] * 3, [(2, 3), (0, 2), (5, 4)]])
def test_one_hot_tokens_and_pixels_are_not_taken_for_masks(sealed, random, axis, shapes):
    vectors = np.eye(4, 3)  # the last is padding
    y = [vectors[random.integers(4, size=shape)] for shape in shapes]
    y = [np.moveaxis(row, -1, 0) for row in y] if axis == "first" else y
    p = [np.zeros_like(row) for row in y]
    data = sealed(p=p, y=y)
    for name in ("accuracy", "f1", "mcc", "auroc", "log_loss"):
        assert f"one-hot along its {axis} axis" in data.error(f"{name}(p, y)")
    zeros = np.concatenate([row.ravel() == 0 for row in y]).mean()
    data.check("accuracy(p, y, multilabel=false)", zeros)
    data.check("accuracy(p, p)", 1)
    y[-1] = np.ones_like(y[-1])
    sealed(y=y).check("iou(y, y)", 1)


def test_multilabel_images_need_their_axis_named(sealed, random):
    p, y = random.integers(2, size=(2, 10, 6, 3))
    data = sealed(p=p, y=y)
    assert "give class_axis=last" in data.error("f1(p, y, multilabel=true, average=macro)")
    expected = metrics.f1_score(y.reshape(-1, 3), p.reshape(-1, 3), average="macro")
    data.check("f1(p, y, multilabel=true, average=macro, class_axis=last)", expected)
    with muster.open("readings", {"m": "f1(p, y, multilabel=true, average=macro)"}) as out:
        out.push(p=p[:8], y=y[:8])
        out.push(p=p[8:].reshape(1, 12, 3), y=y[8:].reshape(1, 12, 3))
    assert out.result()["m"] == pytest.approx(expected)


def test_the_ids_of_top_classes_are_not_taken_for_scores(sealed):
    data = sealed(ids=[[7, 2, 5], [1, 9, 4]], y=[2, 2])
    for expression in ("accuracy(ids, y)", "accuracy(ids, y, k=2)", "f1(ids, y, average=macro)"):
        assert "ids of the top classes" in data.error(expression)
    data.check("accuracy(ids, y, class_axis=last)", 0)
    with muster.open("readings", {"m": "accuracy(votes, y)"}) as out:
        out.push(votes=[[0, 2, 5]], y=[2])
        out.push(votes=[[1, 1, 4]], y=[0])
    assert out.result()["m"] == 0.5
    with (
        muster.open("readings", "accuracy(ids, y)") as out,
        pytest.raises(muster.MetricError, match="ids of the top classes"),
    ):
        out.push(ids=[[7, 2, 5]], y=[7])


def test_a_padding_label_is_not_counted_unasked(sealed):
    data = sealed(loss=[[2.0, 2, 0, 0]], p=[[5, 7, 0, 0]], y=[[5, 7, -100, -100]])
    for start, counted, ignored in [("accuracy(p", 0.5, 1), ("perplexity(loss", np.e, np.e**2)]:
        assert "give ignore=-100" in data.error(f"{start}, y)")
        assert "give ignore=-100" in data.error(f"{start}, y, ignore=5)")
        data.check(f"{start}, y, ignore=-100)", ignored)
        data.check(f"{start}, y, ignore=none)", counted)
    sealed(p=[-1, 1], y=[-1, -1]).check("accuracy(p, y)", 0.5)
    assert "multilabel=" in sealed(p=[[-1, -1]], y=[[1, -1]]).error("accuracy(p, y)")


def test_unlabelled_rows_and_void_pixels_are_not_counted_unasked(sealed):
    for data in (sealed(p=[2, 1, 0], y=[2, 0, -1]), sealed(p=[[2, 1, -1]], y=[[2, 0, -1]])):
        assert "give ignore=-1 " in data.error("accuracy(p, y)")
        data.check("accuracy(p, y, ignore=-1)", 0.5)
    pixels = sealed(p=[[[0, 1], [2, 2]]], y=[[[0, 1], [2, 255]]])
    for start, counted in [("accuracy(p, y", 0.75), ("iou(p, y, average=macro", 0.625)]:
        assert "give ignore=255 " in pixels.error(f"{start})")
        pixels.check(f"{start}, ignore=255)", 1)
        pixels.check(f"{start}, ignore=none)", counted)
    with muster.open("readings", {"signs": "accuracy(p, y)", "bytes": "accuracy(q, z)"}) as out:
        out.push(p=[1], y=[-1], q=[3], z=[255])
        out.push(p=[-1], y=[-1], q=[255], z=[255])
    assert dict(out.result()) == {"signs": 0.5, "bytes": 0.5}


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
