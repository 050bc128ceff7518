"""A metric that cannot read its columns fails at the push that shows it, and at no other."""

import numpy as np
import pytest

import muster

SCORES = np.float32([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6], [0.5, 0.4, 0.1]])
LABELS = np.array([0, 1, 2, 1])
BATCH = {"scores": SCORES, "label": LABELS, "x": np.arange(4.0), "text": list("abcd"), "total": 7}


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("accuracy(scores, lable)", 'did you mean "label"'),
        ("mean(x, by=site)", 'no column "site"'),
        ("mean(text)", "must be a number"),
        ("mse(scores, x)", "does not go with"),
        ("mean(x, weight=scores)", "does not go with"),
        ("f1(scores, label)", "average="),
        ("roc_curve(scores, label)", "class="),
        ("ndcg(x, label)", "group="),
        ("sum(total)", "a batch's total"),
        ("count(x, weight=total)", "a batch's weight"),
    ],
)
@pytest.mark.parametrize("first", [0, np.nan], ids=["values", "shapes alone"])
def test_the_push_raises_once_and_costs_nothing(expression, words, first):
    batch = BATCH | {"x": np.array([first, 1, 2, 3])}
    with muster.open("early", {"bad": expression, "good": "accuracy(scores, label)"}) as out:
        with pytest.raises(muster.MetricError, match=f'metric "bad": .*{words}'):
            out.push(id=range(4), **batch)
        out.push(id=range(4, 8), more=1, **batch)
    result = out.result()
    assert (result.rows, result["good"], result.eval("max(label)")) == (8, 0.75, 2)
    assert words in result.metrics["bad"].error


def test_one_error_names_every_metric_that_fails():
    metrics = {"a": "mean(y)", "b": "mean(x)", "c": "mean(z)"}
    with pytest.raises(muster.MetricError) as caught, muster.open("early", metrics) as out:
        out.push(x=[1, 2])
    failures = str(caught.value).split("; also ")
    assert [failure[:10] for failure in failures] == ['metric "a"', 'metric "c"']
    partial = out.result(partial=True)
    assert (partial.rows, partial["b"]) == (2, 1.5)


def test_iterate_counts_the_rows_of_a_push_that_raised():
    with muster.open("early", {"m": "mean(y)"}) as out:
        batches = out.iterate([np.arange(2.0), np.arange(3.0)])
        with pytest.raises(muster.MetricError):
            out.push(x=next(batches))
        for batch in batches:
            out.push(x=batch)
    assert out.result().rows == 5


def test_a_later_push_with_other_shapes_raises():
    with muster.open("early", {"m": "mse(p, y)"}) as out:
        for length in range(2, 100):
            out.push(p=np.zeros((2, length)), y=np.zeros((2, length)))
        with pytest.raises(muster.MetricError, match=r"shape \(7\)"):
            out.push(p=np.zeros((2, 7)), y=np.zeros((2, 8)))


def test_values_of_the_first_push_raise():
    metrics = {"padding": "auroc(p, y)", "logits": "log_loss(z, right)"}
    with muster.open("early", metrics) as out, pytest.raises(muster.MetricError) as caught:
        out.push(id=[5, 6], p=[0.5, 0.5], y=[1, -100], z=[3.0, -2.0], right=[1, 0])
    assert 'id=6, column "y" is -100' in str(caught.value)
    assert "logits=true" in str(caught.value)


@pytest.mark.parametrize("x", [[1.0, np.nan], [1.0, None], [[1.0, None], [2.0, 3.0]]])
def test_a_nan_or_a_missing_value_is_an_error_of_the_metric_alone(x):
    with muster.open("early", {"m": "mean(x)", "n": "sum(y)"}) as out:
        out.push(x=x, y=[1, 2])
    assert 'column "x"' in out.result().metrics["m"].error
    assert out.result()["n"] == 3


@pytest.mark.parametrize(
    ("expression", "pushes", "expected"),
    [
        ("mean(x)", [{"use": [False]}, {"x": []}, {"x": [2]}], 2),
        ("mse(p, y)", [{"p": [[1, 2], [3]], "y": [[1], [5]], "use": [False, True]}], 4),
        ("auroc(p, y)", [{"p": [0, 1, 2], "y": [-100, 0, 1], "use": [False, True, True]}], 1),
        ("auroc(p, y, ignore=-100)", [{"p": [0], "y": [-100]}, {"p": [1, 2], "y": [0, 1]}], 1),
        ("accuracy(p, y)", [{"p": [[]], "y": [[]]}, {"p": [["a", "b"]], "y": [["a", "c"]]}], 0.5),
        ("pass_at(c, group=q, k=2)", [{"c": [0], "q": [1]}, {"c": [1], "q": [1]}], 1),
        ("recall_at(s, r, k=1)", [{"s": [[1]], "r": [[1]]}, {"s": [[2, 1]], "r": [[1, 1]]}], 0.75),
        (
            "ndcg(s, r, group=q, relevant=n)",
            [{"s": [grade], "r": [grade], "q": [1], "n": [2]} for grade in (2, 3)],
            1,
        ),
        ("mean(x, ci=0.9)", [{"x": 1.5, "y": [0] * rows} for rows in (2, 3)], 1.5),
        ("sum(x)", [{"x": 2, "y": [0]}, {"x": 3, "y": [0]}], 5),
    ],
)
def test_a_right_program_is_not_refused(expression, pushes, expected):
    with muster.open("early", {"m": expression}, mask="use") as out:
        for columns in pushes:
            out.push({"use": True} | columns)
    assert out.result()["m"] == expected
