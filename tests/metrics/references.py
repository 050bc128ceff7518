"""What each metric means, by scikit-learn, SciPy, NumPy or its definition.

A reference takes arrays of f64 with an entry for each sample: the prediction `p`, the truth `y` and
the weight `w`; then the expression's options. It returns the value, or a dict of parts in which ""
names the value. How samples are laid out in rows is no concern of a reference.
"""

import itertools
import math
from functools import partial

import numpy as np
from scipy import optimize, special, stats
from sklearn import metrics

AVERAGES = {"none": None}  # scikit-learn's words, where they differ


def probabilities(p, logits):
    if not logits:
        return p
    return special.softmax(p, axis=1) if p.ndim > 1 else special.expit(p)


def area(function, p, y, w, average=None, logits=False, multilabel=False):
    p = probabilities(p, logits)
    if p.ndim > y.ndim:
        if p.shape[1] == 2 and not average:
            return function(y, p[:, 1], sample_weight=w)
        y = np.eye(p.shape[1])[y.astype(int)]
    return function(y, p, sample_weight=w, average=AVERAGES.get(average, average or "macro"))


def of_one_class(function):
    """Gives `function` one score and one bool for each sample: those of `class=`, or of class 1."""

    def reference(p, y, w, logits=False, multilabel=False, **options):
        p, positive = probabilities(p, logits), options.pop("class", 1)
        y = y[:, positive] == 1 if multilabel else y == positive
        return function(p[:, positive] if p.ndim > 1 else p, y, w, **options)

    return reference


def roc_curve(p, y, w):
    curve = metrics.roc_curve(y, p, sample_weight=w, drop_intermediate=False)
    return dict(zip(("fpr", "tpr", "threshold"), curve, strict=True))


def pr_curve(p, y, w):
    curve = metrics.precision_recall_curve(y, p, sample_weight=w)
    return dict(zip(("precision", "recall", "threshold"), curve, strict=True))


def best_f1(p, y, w):
    f1, threshold = max((2 * w[y & (p >= t)].sum() / (w[y].sum() + w[p >= t].sum()), t) for t in p)
    return {"": f1, "threshold": threshold}


def tpr_at_fpr(p, y, w, fpr):
    curve = roc_curve(p, y, w)
    best = np.argmax(np.where(curve["fpr"] <= fpr, curve["tpr"], -1))
    return {"": curve["tpr"][best], "threshold": curve["threshold"][best]}


def eer(p, y, w):
    fpr, tpr, thresholds = roc_curve(p, y, w).values()
    steps, gap = np.arange(len(fpr)), 1 - tpr - fpr
    crossing = optimize.brentq(np.interp, 0, steps[-1], (steps, gap), xtol=1e-14)
    return {"": np.interp(crossing, steps, fpr), "threshold": thresholds[np.argmax(gap < 1e-14)]}


def of_classes(function, p, y, w, threshold=None, multilabel=False, **options):
    if threshold is not None:
        p = (p >= threshold).astype(float)
    elif p.ndim > y.ndim:
        p = p.argmax(axis=1).astype(float)
    if "average" in options:
        options["average"] = AVERAGES.get(options["average"], options["average"])
    return function(y, p, sample_weight=w, **options)


def accuracy(p, y, w, k=None, **options):
    if k:
        return metrics.top_k_accuracy_score(y, p, k=k, sample_weight=w)
    return of_classes(metrics.accuracy_score, p, y, w, **options)


def log_loss(p, y, w, logits=False):
    return metrics.log_loss(y, probabilities(p, logits), sample_weight=w)


def brier(p, y, w, logits=False):
    return metrics.brier_score_loss(y, probabilities(p, logits), sample_weight=w)


def normalized_entropy(p, y, w, logits=False):
    return log_loss(p, y, w, logits) / stats.entropy(np.bincount(y.astype(int), w))


def ece(p, y, w, logits=False, bins=15, confidence=None):
    p = probabilities(p, logits)
    p = p[:, 1] if confidence == "class_1" else p
    stated, outcome = (p.max(axis=1), p.argmax(axis=1) == y) if p.ndim > 1 else (p, y)
    place = np.minimum(stated * bins, bins - 1).astype(int)
    return abs(np.bincount(place, w * (stated - outcome))).sum() / w.sum()


def mse(p, y, w):
    return metrics.mean_squared_error(y, p, sample_weight=w)


def of_columns(function, p, y, w, average="macro"):
    """Applies a function of two vectors to each column of matrices, or to all their elements."""
    p, y = p.reshape(len(w), -1), y.reshape(len(w), -1)
    if average == "micro":
        return function(p.ravel(), y.ravel(), np.repeat(w, y.shape[1]))
    each = [function(*pair, w) for pair in zip(p.T, y.T, strict=True)]
    return each if average == "none" else np.mean(each)


def r2(p, y, w, average="macro"):
    if average == "weighted":
        return metrics.r2_score(y, p, sample_weight=w, multioutput="variance_weighted")
    return of_columns(lambda p, y, w: metrics.r2_score(y, p, sample_weight=w), p, y, w, average)


def pearson(p, y, w):
    covariance = np.cov(p, y, aweights=w)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


def quantile(p, y, w, q, weighted):
    return np.quantile(y, q, weights=w, method="inverted_cdf") if weighted else np.quantile(y, q)


def of_queries(function):
    """The weighted mean of a function of one query's scores and grades.

    That function also gets the grades of all the query's relevant items. Those that its list lacks
    are in `unlisted`, by query.
    """

    def reference(p, y, w, query, unlisted=None, **options):
        values, weights = [], []
        for each in np.unique(query):
            members = query == each
            grades = np.maximum(y[members], 0)  # as trec_eval reads negative grades
            relevant = np.append(grades[grades > 0], unlisted[each] if unlisted else [])
            values.append(function(p[members], grades, relevant, **options) if relevant.size else 0)
            weights.append(w[members][0])
        return np.average(values, weights=weights)

    return reference


def of_hits(function):
    """The mean, over all orders of tied scores, of a function of the first k candidates' hits."""

    def of_one_query(scores, grades, relevant, k=None):
        ties = [itertools.permutations(grades[scores == s] > 0) for s in np.unique(scores)[::-1]]
        orders = (list(itertools.chain(*order)) for order in itertools.product(*ties))
        return np.mean([function(hits[:k], k, len(relevant)) for hits in orders])

    return of_queries(of_one_query)


def ndcg(scores, grades, relevant, k=None, gain="linear"):
    if gain == "exponential":
        grades, relevant = 2**grades - 1, 2**relevant - 1
    ideal = np.sort(relevant)[::-1][:k]
    best = (ideal / np.log2(np.arange(len(ideal)) + 2)).sum()
    return metrics.dcg_score([grades], [scores], k=k) / best


def average_precision_of_a_query(scores, grades, relevant):
    hits = grades > 0
    if not hits.any():
        return 0
    return metrics.average_precision_score(hits, scores) * hits.sum() / len(relevant)


def gauc(p, y, w, query):
    mixed = [k for k in (query == each for each in np.unique(query)) if np.ptp(y[k])]
    areas = [metrics.roc_auc_score(y[k], p[k]) for k in mixed]
    return np.average(areas, weights=[w[k].sum() for k in mixed])


def pass_at(_, attempts, correct, k):
    return 1 - math.comb(len(attempts) - len(correct), k) / math.comb(len(attempts), k)


REFERENCES = {
    "auroc": partial(area, metrics.roc_auc_score),
    "average_precision": partial(area, metrics.average_precision_score),
    "roc_curve": of_one_class(roc_curve),
    "pr_curve": of_one_class(pr_curve),
    "best_f1": of_one_class(best_f1),
    "tpr_at_fpr": of_one_class(tpr_at_fpr),
    "eer": of_one_class(eer),
    "accuracy": accuracy,
    "precision": partial(of_classes, metrics.precision_score),
    "recall": partial(of_classes, metrics.recall_score),
    "f1": partial(of_classes, metrics.f1_score),
    "iou": partial(of_classes, metrics.jaccard_score),
    "mcc": partial(of_classes, metrics.matthews_corrcoef),
    "cohen_kappa": partial(of_classes, metrics.cohen_kappa_score),
    "confusion_matrix": partial(of_classes, metrics.confusion_matrix),
    "log_loss": log_loss,
    "brier": brier,
    "ece": ece,
    "normalized_entropy": normalized_entropy,
    "perplexity": lambda p, y, w: np.exp(np.average(p, weights=w)),
    "mse": mse,
    "rmse": lambda p, y, w: np.sqrt(mse(p, y, w)),
    "mae": lambda p, y, w: metrics.mean_absolute_error(y, p, sample_weight=w),
    "r2": r2,
    "pearson": partial(of_columns, pearson),
    "spearman": partial(of_columns, lambda p, y, w: stats.spearmanr(p, y).statistic),
    "ndcg": of_queries(ndcg),
    "mrr": of_hits(lambda hits, k, total: 1 / (hits.index(True) + 1) if any(hits) else 0),
    "map": of_queries(average_precision_of_a_query),
    "recall_at": of_hits(lambda hits, k, total: sum(hits) / total),
    "precision_at": of_hits(lambda hits, k, total: sum(hits) / k),
    "hit_rate": of_hits(lambda hits, k, total: any(hits)),
    "gauc": gauc,
    "pass_at": of_queries(pass_at),
    "count": lambda p, y, w: w.sum(),
    "sum": lambda p, y, w: math.fsum(y * w),
    "mean": lambda p, y, w: np.average(y, weights=w),
    "min": lambda p, y, w: y.min(),
    "max": lambda p, y, w: y.max(),
    "quantile": quantile,
}
