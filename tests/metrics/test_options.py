"""What holds for every metric."""

import re
import subprocess

import numpy as np
import pytest
import torch
from sklearn import metrics

import muster
from harness import ROOT

FORMS = subprocess.check_output(["muster", "eval", "--list"], text=True).splitlines()
COLUMNS = {"prediction": "p", "probability": "s", "score": "s", "loss": "s", "value": "s"}


def example(form, more=""):
    """A call of that form, on the columns of `columns`."""
    name, required = re.match(r"(\w+)\(([^;)]*)", form).groups()
    options = {"k=": "k=1", "q=": "q=0.3", "fpr=": "fpr=0.2"}
    arguments = [(COLUMNS | options).get(word, "y") for word in required.split(", ")]
    arguments += ["y"] * (name == "perplexity") + ["group=q"] * ("group=" in form)
    return f"{name}({', '.join(arguments)}{more})"


def columns(rng, rows):
    p, y = rng.integers(2, size=(2, rows))
    return {"s": rng.random(rows).round(2), "p": p, "y": y, "q": rng.integers(9, size=rows)}


def select(table, rows):
    return {name: values[rows] for name, values in table.items()}


def numbers(metric):
    return metric.parts if isinstance(metric.value, dict) else {"": metric.value} | metric.parts


def assert_same(found, expected, where):
    assert numbers(found).keys() == numbers(expected).keys(), where
    for part, value in numbers(expected).items():
        np.testing.assert_allclose(numbers(found)[part], value, 1e-12, 1e-14, err_msg=where)


def test_the_reference_page_lists_exactly_the_registry():
    page = (ROOT / "docs" / "metrics.md").read_text()
    documented = {}
    for section in page.split("\n#"):
        shared = re.search(r"^All take (.*?)\.\s", section, re.M | re.S)
        for name, required, more in re.findall(r"^\| `(\w+)\((.*?)\)` \|(.*?)\|", section, re.M):
            documented[name] = required, set(re.findall(r"`(\w+)`", shared[1] + more))
    registered = {}
    for form in FORMS:
        name, required, optional = re.fullmatch(r"(\w+)\((.*); (.*)\)", form).groups()
        registered[name] = required, set(re.findall(r"\w+", optional)) - {"resamples", "seed"}
    assert documented == registered
    for option in set().union(*(options for _, options in registered.values())) - {"label"}:
        assert f"`{option}=" in page


@pytest.mark.parametrize("dropped", [0, np.nan], ids=["values", "shapes alone"])
def test_no_metric_refuses_a_push_that_it_can_read(sealed, rng, dropped):
    table = {name: values.astype(float) for name, values in columns(rng, 40).items()}
    calls = {f"m{i}": example(form) for i, form in enumerate(FORMS)}
    with muster.open("tried", calls, mask="use") as out:
        for rows in slice(0, 1), slice(1, 40):
            batch = {
                name: np.append(values, dropped) for name, values in select(table, rows).items()
            }
            out.push(**batch, use=np.arange(len(batch["y"]))[::-1] > 0)
    whole = sealed(**table)
    for name, call in calls.items():
        assert_same(out.result().metrics[name], whole.metric(call), call)


def test_a_slice_is_the_metric_of_its_rows(sealed, rng):
    table = columns(rng, 240)
    names = ["", "a", "a common start, é", "a common start, z", "a\0"]
    site = rng.integers(len(names), size=240)
    data = sealed(**table, site=[names[i] for i in site])
    parts = {name: sealed(**select(table, site == i)) for i, name in enumerate(names)}
    for form in FORMS:
        more = ", ci=0.9, resamples=20" * ("ci=" in form)
        sliced = data.metric(example(form, f"{more}, by=site"))
        assert_same(sliced, data.metric(example(form, more)), form)
        assert list(sliced.slices) == ["", "a", "a\0", "a common start, z", "a common start, é"]
        for label, part in parts.items():
            assert_same(sliced.slices[label], part.metric(example(form, more)), form)


def test_slices_have_readable_labels_and_their_own_notes(sealed):
    number = np.float32([0.1, 2, 2])
    data = sealed(s=[1, 2, 3], y=[1, 0, 1], i=[10, -3, -3], b=[True, False, False], f=number)
    for column, labels in {"i": ["-3", "10"], "b": ["false", "true"], "f": ["0.1", "2"]}.items():
        assert list(data.metric(f"count(s, by={column})").slices) == labels
    assert 'in slice "10": every label is 1' in data.metric("auroc(s, y, by=i)").note
    assert data.metric("confusion_matrix(s, y, by=i)").slices["10"].value.shape == (4, 4)


def test_a_slices_label_does_not_depend_on_the_batching():
    labels = []
    for batches in [[1000000, 2.5]], [[1000000], [2.5]]:
        with muster.open("batching", {"m": "count(x, by=x)"}) as out:
            for batch in batches:
                out.push(x=batch)
        labels.append(list(out.result().metrics["m"].slices))
    assert labels == [["2.5", "1e+06"]] * 2


def test_ignored_rows_and_rows_of_no_weight_are_as_if_absent(sealed, rng):
    table, kept = columns(rng, 200), rng.random(200) < 0.7
    blanked = {"y": np.where(kept, table["y"], -1), "s": np.where(kept, table["s"], np.nan)}
    data = sealed(**table | blanked, w=kept)
    rest = sealed(**select(table, kept), w=kept[kept])
    for form in FORMS:
        pairs = [(", ignore=nan" if "(value" in form else ", ignore=-1", "")]
        pairs += [(", weight=w", ", weight=w")] * ("weight=" in form and "group=" not in form)
        for option, plain in pairs:
            metric, expected = data.metric(example(form, option)), rest.metric(example(form, plain))
            assert_same(metric, expected, form)
            assert metric.rows_used == expected.rows_used == 200 - metric.rows_ignored


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float32", "float64"])
def test_each_float_keeps_its_sign_its_infinities_and_its_nans(sealed, kind):
    x = torch.tensor([-np.inf, -1.5, np.inf, np.nan], dtype=getattr(torch, kind))
    threshold = [np.inf, np.inf, -1.5, -np.inf]
    sealed(x=x[:3], y=[0, 1, 1]).check("roc_curve(x, y)", None, threshold=threshold)
    for signed in (x, -x):
        assert "row 3" in sealed(x=signed, y=[0, 1, 1, 0]).error("auroc(x, y)")


def test_no_rows_one_row_and_nothing_left(sealed):
    row = {"s": [0.25], "p": [1], "y": [1], "q": [0]}
    empty, one = sealed(), sealed(**row)
    of_one = dict.fromkeys(["mean", "min", "max", "sum", "quantile"], 0.25)
    of_one |= dict.fromkeys(["mse", "rmse", "mae"], 0)
    of_one |= {"log_loss": np.log(4), "brier": 0.75**2, "ece": 0.75, "perplexity": np.exp(0.25)}
    undefined = "auroc eer tpr_at_fpr mcc cohen_kappa normalized_entropy r2 pearson spearman gauc"
    of_one |= dict.fromkeys(undefined.split(), np.nan) | {"confusion_matrix": [[0, 0], [0, 1]]}
    for form in FORMS:
        name = form.partition("(")[0]
        nothing = 0 if name in ("count", "sum") else np.nan
        assert empty.check(example(form), nothing).rows_used == 0
        more = ", by=q" + ", ci=0.9" * ("ci=" in form) + ", classes=2" * ("classes=" in form)
        ignored = example(form, f"{more}, ignore={0.25 if '(value' in form else 1}")
        if name.endswith("curve"):
            assert 0.25 in one.metric(example(form)).parts["threshold"]
            assert "every row is ignored" in one.metric(ignored).note
            continue
        more += ", relevant=y" * (name == "recall_at")
        one.check(example(form, more), of_one.get(name, 1))
        metric = one.check(ignored, np.zeros((2, 2)) if name == "confusion_matrix" else nothing)
        assert (metric.rows_used, metric.rows_ignored) == (0, 1)


def draws(seed, resamples, count):
    """SplitMix64, as docs/metrics.md gives it."""
    z = np.uint64(seed) + np.arange(1, resamples * count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return np.reshape([int(bits) * count >> 64 for bits in z ^ z >> 31], (resamples, count))


def test_the_bootstrap_resamples_rows_or_queries(sealed, rng):
    s, y, w = rng.random((60, 3)), rng.integers(3, size=60), rng.random(60)
    hot = np.eye(3)[y]
    data = sealed(s=s, y=y, hot=hot, w=w, first=s[:, 0], zero=y == 0)
    references = {
        "accuracy(s, y": lambda k: np.mean(s[k].argmax(1) == y[k]),
        "recall(s, y, average=none": lambda k: metrics.recall_score(
            y[k], s[k].argmax(1), average=None
        ),
        "auroc(first, zero, weight=w": lambda k: metrics.roc_auc_score(
            y[k] == 0, s[k, 0], sample_weight=w[k]
        ),
        "mean(s": lambda k: s[k].mean(),
        "ndcg(s, hot, weight=w": lambda k: metrics.ndcg_score(hot[k], s[k], sample_weight=w[k]),
    }
    for start, reference in references.items():
        low, high = np.quantile([reference(k) for k in draws(5, 30, 60)], [0.1, 0.9], axis=0)
        expression = f"{start}, ci=0.8, resamples=30, seed=5)"
        data.check(expression, reference(np.arange(60)), low=low, high=high)


def test_resamples_with_no_value_are_left_out_and_counted(sealed):
    undefined = sum(0 not in k for k in draws(0, 1000, 3))
    data = sealed(s=[3, 2, 1], y=[1, 0, 0])
    metric = data.check("average_precision(s, y, ci=0.95)", 1, low=1, high=1)
    assert f"leaves out {undefined} of 1000" in metric.note


def test_metrics_that_share_a_sort_get_what_each_would_alone(sealed, rng):
    data = sealed(**columns(rng, 200), many=rng.random((200, 2)), w=rng.random(200))
    calls = [example(form, more) for form in FORMS for more in ("", ", ignore=0", ", by=p")]
    calls += [example(form, ", weight=w") for form in FORMS if "weight=, by=" in form]
    calls += [
        f"auroc(many, y, average={average}, logits={logits})"
        for average in ("none", "micro", "macro")
        for logits in (False, True)
    ]
    together = data.result.eval({call: call for call in rng.permutation(calls).tolist()})
    for call in calls:
        alone = data.metric(call)
        assert_same(together.metrics[call], alone, call)
        assert together.metrics[call].rows_used == alone.rows_used


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("f1(s, y, average=macro)", 'id=11, column "y" is 3, which is not a class from 0 to 2'),
        ("f1(y, ok, classes=2)", 'id=11, column "y" is 3, which is not a class from 0 to 1'),
        ("f1(w, ok)", 'id=10, column "w" is 0.5, which is not a class'),
        ("mean(y, weight=w)", 'id=12, column "w" is -1, but a weight must be'),
        ("mean(y, weight=far)", 'id=10, column "far" is inf, but a weight must be'),
        ("mean(y, weight=s)", 'column "s" has shape (3), which does not go with the () of "y"'),
        ("mean(hole)", 'id=11, column "hole" is missing'),
        ("mean(y, by=hole)", 'id=11, column "hole" is missing'),
        ("mean(y, by=nan)", 'id=12, column "nan" is NaN'),
        ("mean(y, by=s)", "by must be one value"),
        ("mean(y, by=sites)", 'no column "sites" was pushed; did you mean "site"'),
        ("mean(site)", 'column "site" holds text, but value must be a number'),
        ("accuracy(site, y)", 'column "site" holds text'),
        ("accuracy(words, site)", 'column "words" has shape (2), which does not go'),
        ("mse(nan, y)", 'id=12, column "nan" is NaN'),
        ("mse(tokens, others)", 'id=11, column "tokens" has shape (2), which does not go'),
        ("auroc(tokens, tokens, multilabel=true)", "the same number in every row"),
        ("roc_curve(s, ok)", "choose one, as with class=1"),
        ("accuracy(images, s, class_axis=last)", "class_axis="),
        ("accuracy(ok, ok, k=2)", "a score for each class"),
        ("accuracy(s, ok, threshold=0.5)", "threshold= has no meaning"),
        ("f1(s, ok, classes=5)", "scores for 3 classes, not 5"),
        ("confusion_matrix(ok, ok, classes=4097)", "a matrix may have 4096"),
        ("f1(ok, ok, classes=999, average=none, ci=.9, resamples=20000)", "lower resamples="),
        ("f1(ok, ok, classes=999999, average=macro, ci=.9, resamples=20000)", "limit is 1e+10"),
        ("count(y, by=essay)", "longer than 4096 bytes"),
    ],
)
def test_mistakes_name_the_metric_the_column_and_the_row(sealed, expression, words):
    data = sealed(
        id=[10, 11, 12],
        s=np.eye(3),
        images=np.ones((3, 2, 3)),
        y=[0, 3, 1],
        ok=[0, 1, 1],
        w=[0.5, 1, -1],
        far=[np.inf, 1, 1],
        nan=[0, 1, np.nan],
        hole=[1, None, 2],
        site=["a", "b", "c"],
        words=[["a", "b"]] * 3,
        essay=["a" * 4096, "a" * 4096, "a" * 4097],
        tokens=[[1], [0, 1], [1]],
        others=[[1], [0], [1, 1]],
    )
    assert data.error(expression).startswith('metric "m": ')
    assert words in data.error(expression)


def test_limits_on_slices_and_values(sealed):
    x = np.arange(65537)
    data = sealed(x=x, fewer=x % 65536, y=x % 2)
    assert len(data.metric("count(x, by=fewer)").slices) == 65536
    assert "allows 65536 slices" in data.error("count(x, by=x)")
    assert "more than 16777216" in data.error("f1(y, y, classes=300, average=none, by=fewer)")
    longest = sealed(text=["a" * 4095 + last for last in "bcb"]).metric("count(text, by=text)")
    assert [part.value for part in longest.slices.values()] == [2, 1]


@pytest.mark.parametrize("name", ["auroc", "spearman"])
def test_metrics_that_read_rows_as_stored_name_the_first_fault_by_key(sealed, name):
    ids = np.arange(50_000)[::-1]
    scores = np.where(np.isin(ids, [5, 40_000]), np.nan, ids).astype(np.float32)
    data = sealed(id=ids, score=scores, label=(ids % 2).astype(np.float32))
    assert 'id=5, column "score" is NaN' in data.error(f"{name}(score, label)")
