"""Evaluations as their users mean them: samples, and the calls whose value or refusal is due."""

import dataclasses

import numpy as np
from scipy import special

# Samples come in blocks, such as a document's tokens or a query's candidates. A block has one slice
# and one weight for its rows, and no row spans two, so any layout of a task has the same values.
BLOCK_SIZES = [6, 12, 6, 18, 12, 6] * 3
BLOCK = np.repeat(np.arange(len(BLOCK_SIZES)), BLOCK_SIZES)
SAMPLES = len(BLOCK)

AREAS = "auroc average_precision"
CURVES = "roc_curve pr_curve best_f1 eer"
RANKING = f"{AREAS} {CURVES}"
RATIOS = "precision recall f1 iou"
AGREEMENTS = "accuracy mcc cohen_kappa confusion_matrix"
PROBABILITIES = "log_loss brier ece normalized_entropy"
ERRORS = "mse rmse mae"
CORRELATIONS = "r2 pearson spearman"
AVERAGES = "macro", "weighted", "micro", "none"


@dataclasses.dataclass
class Call:
    """A metric and its options. `refusal` has words of the error that is due, if one is."""

    name: str
    options: dict
    refusal: str | None = None

    def adding(self, options):
        return Call(self.name, self.options | options, self.refusal)

    def refused_without(self, option):
        options = {name: value for name, value in self.options.items() if name != option}
        return Call(self.name, options, f"{option}=")


def calls(names, refusal=None, **options):
    """Each of the metrics with these options. `class_` stands for `class`."""
    options = {name.rstrip("_"): value for name, value in options.items()}
    return [Call(name, options, refusal) for name in names.split()]


def curves(**options):
    return calls(CURVES, **options) + calls("tpr_at_fpr", fpr=0.213, **options)


def averaged(names, averages=AVERAGES, **options):
    return [call for average in averages for call in calls(names, average=average, **options)]


@dataclasses.dataclass
class Task:
    """Each sample's prediction and truth. A column of integers may be pushed in any type.

    `truth` says what that is: "binary" labels, "classes", "sets" of labels, "targets", or the
    "grades" of queries' candidates. `rows_only` has the calls for a layout of one sample a row.
    `unlisted` has, for each query, the grades of the relevant items that are not its candidates.
    """

    truth: str
    p: np.ndarray
    y: np.ndarray
    calls: list
    rows_only: list = dataclasses.field(default_factory=list)
    unlisted: list | None = None


def binary_tasks(rng):
    y = rng.integers(2, size=SAMPLES)
    z = rng.normal(2 * y - 1, 2)
    ranked = calls(AREAS) + curves()
    classified = f"{RATIOS} {AGREEMENTS}"
    yield (
        "predicted 0 or 1",
        Task(
            "binary",
            (z > 0).astype(int),
            y,
            ranked + calls(classified) + averaged(RATIOS, ["macro"]),
        ),
    )
    yield (
        "probability of class 1",
        Task(
            "binary",
            special.expit(z).round(1),  # so that scores tie, and some are at the threshold
            y,
            ranked
            + calls(PROBABILITIES)
            + calls("ece", bins=4)
            + calls(classified, threshold=0.7)
            + calls(classified, refusal="threshold="),
        ),
    )
    yield (
        "logit of class 1",
        Task(
            "binary",
            z,
            y,
            ranked
            + curves(logits=True)
            + calls(f"{AREAS} {PROBABILITIES}", logits=True)
            + calls(PROBABILITIES, refusal="logits="),
        ),
    )


def class_tasks(rng, classes):
    y = rng.integers(classes, size=SAMPLES)
    # A shift of all a sample's logits changes their ranks among samples, but not their meaning.
    z = rng.normal(np.eye(classes)[y] * 1.5) + rng.normal(0, 3, (SAMPLES, 1))
    p = special.softmax(z, axis=1)
    if classes == 2:
        classified = calls(f"{RATIOS} {AGREEMENTS}")
        ranked = calls(AREAS) + averaged(AREAS, ["macro"]) + curves() + curves(class_=0)
        calibration = calls("log_loss brier normalized_entropy")
        calibration += calls("ece", confidence="highest") + calls("ece", confidence="class_1")
        unsure = calls("ece", refusal="confidence=")
    else:
        classified = calls(AGREEMENTS) + averaged(RATIOS) + calls(RATIOS, refusal="average=")
        ranked = calls(AREAS) + averaged(AREAS, AVERAGES[1:]) + curves(class_=2)
        calibration = calls(PROBABILITIES)
        unsure = curves(refusal="class=")
        yield "predicted class", Task("classes", z.argmax(axis=1), y, classified)
        classified = classified + calls("accuracy", k=2)
    yield (
        f"{classes} probabilities",
        Task("classes", p, y, classified + ranked + unsure + calibration),
    )
    yield (
        f"{classes} log-probabilities",
        Task(
            "classes",
            np.log(p),
            y,
            calls(AREAS) + [call.adding({"logits": True}) for call in calibration],
        ),
    )
    of_logits = [call.adding({"logits": True}) for call in ranked + calibration]
    yield (
        f"{classes} logits",
        Task(
            "classes",
            z,
            y,
            calls(AGREEMENTS)
            + of_logits
            + [call.refused_without("logits") for call in of_logits]
            + calls(AREAS, logits=False),
        ),
    )
    yield (
        f"{classes} sigmoids",
        Task(
            "classes",
            special.expit(z),
            y,
            calls(AREAS, logits=False)
            + calls(AREAS, refusal="logits=")
            + [Call(call.name, call.options, "sum") for call in calibration],
        ),
    )


def set_tasks(rng):
    one_hot = np.eye(3, dtype=int)[rng.integers(3, size=SAMPLES)]
    several = (rng.random((SAMPLES, 3)) < [0.2, 0.4, 0.6]).astype(int)
    ranked = calls(AREAS, multilabel=True) + curves(multilabel=True, class_=2)
    ranked += averaged(AREAS, AVERAGES[1:], multilabel=True)
    classified = calls("accuracy", multilabel=True)
    classified += averaged(RATIOS, multilabel=True)
    unsure = calls(f"{RATIOS} {AGREEMENTS}", refusal="multilabel=")
    unsure += averaged(RATIOS, ["macro"], refusal="multilabel=")
    yield (
        "one-hot predictions",
        Task(
            "sets",
            np.eye(3, dtype=int)[rng.normal(one_hot).argmax(axis=1)],
            one_hot,
            classified,
            rows_only=unsure,
        ),
    )
    yield (
        "probabilities of one-hot labels",
        Task(
            "sets",
            special.softmax(rng.normal(one_hot), axis=1),
            one_hot,
            ranked,
            rows_only=calls(f"{RANKING} {PROBABILITIES}", refusal="multilabel="),
        ),
    )
    yield (
        "multilabel scores",
        Task(
            "sets",
            special.expit(rng.normal(2 * several - 0.5)).round(1),
            several,
            ranked + [call.adding({"threshold": 0.7}) for call in classified],
            rows_only=[call.adding({"threshold": 0.7}) for call in unsure]
            + calls(RANKING, refusal="multilabel="),
        ),
    )


def number_tasks(rng):
    summaries = calls("count sum mean min max") + [Call("quantile", {"q": q}) for q in (0, 0.37, 1)]
    regression = calls(f"{ERRORS} {CORRELATIONS}")
    y = rng.normal(size=SAMPLES).round(1)
    yield "one target", Task("targets", rng.normal(y).round(1), y, regression + summaries)
    y = rng.integers(100, size=SAMPLES)
    p = y + rng.integers(-y.clip(max=20), 20)
    yield "whole targets", Task("targets", p, y, regression + summaries)
    y = rng.normal([0, 10, 100], [1, 2, 5], (SAMPLES, 3))
    yield (
        "three targets",
        Task(
            "targets",
            rng.normal(y, 2),
            y,
            calls(ERRORS)
            + calls(CORRELATIONS, refusal="average=")
            + averaged(CORRELATIONS, ["macro", "micro", "none"])
            + averaged("r2", ["weighted"]),
        ),
    )
    tokens = rng.integers(100, size=SAMPLES)
    yield "losses of tokens", Task("classes", rng.random(SAMPLES) * 5, tokens, calls("perplexity"))


def query_tasks(rng):
    # Each query has two pairs of tied scores.
    p = np.concatenate([rng.permutation([*range(n - 2), n - 3, n - 5]) / 4 for n in BLOCK_SIZES])
    y = rng.choice([0, 0, 0, 0, 1, 2, 3], SAMPLES) * (BLOCK != 2)
    hits = (y > 0).astype(int)
    unlisted = [rng.integers(1, 4, rng.integers(3)) for _ in BLOCK_SIZES]
    common = calls("ndcg mrr map hit_rate") + calls("ndcg mrr recall_at precision_at hit_rate", k=3)
    common += calls("precision_at", k=20) + calls("recall_at", k=18, refusal="relevant=")
    common += calls("recall_at", k=18, relevant="relevant") + calls("map", relevant="relevant")
    binary = common + calls("gauc") + calls("pass_at", k=3) + calls("ndcg", relevant="relevant")
    yield (
        "relevant or not",
        Task("grades", p, hits, binary, unlisted=[u.clip(1, 1) for u in unlisted]),
    )
    graded = common + calls("ndcg", relevant="relevant", refusal="ideal=")
    graded += calls("ndcg", k=5, ideal="ideal") + calls("ndcg", gain="exponential", ideal="ideal")
    yield "grades", Task("grades", p, y, graded, unlisted=unlisted)
    spam = np.where((y == 0) & (rng.random(SAMPLES) < 0.3), -2, y)
    yield "negative grades", Task("grades", p, spam, graded, unlisted=unlisted)


def all_tasks():
    rng = np.random.default_rng(0)
    yield from binary_tasks(rng)
    yield from class_tasks(rng, 2)
    yield from class_tasks(rng, 3)
    yield from set_tasks(rng)
    yield from number_tasks(rng)
    yield from query_tasks(rng)


TASKS = dict(all_tasks())
