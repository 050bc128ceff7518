import json

import numpy as np
import pytest

import muster
from harness import run_muster


def run(*arguments):
    return run_muster("eval", *arguments)


@pytest.fixture(scope="module", autouse=True)
def two_passes(aggregator):
    for labels in ([1, 0, 1, 0, 0], [0, 1, 0, 1, 1]):
        with muster.open("asked", {"own": "count(score)"}) as out:
            out.push(score=[0.1, 0.8, 0.6, 0.4, 0.9], label=labels, site=list("aaaab"))
        out.result()


def test_it_prints_values_slices_and_notes():
    assert run("asked", "auc=auroc(score, label, by=site)", "max(score)").stdout.splitlines() == [
        "asked, step 1, generation 1: 5 rows",
        "auc: 0.8333333333",
        "  a: 0.75",
        "  b: nan",
        '  (in slice "b": every label is 1, and it needs both classes)',
        "max(score): 0.9",
    ]
    assert "own: 5\n" in run("asked").stdout
    assert "m: [[2, 0], [0, 3]]\n" in run("asked", "m=confusion_matrix(label, label)").stdout


def test_json_has_every_bit():
    asked = ["auc=auroc(score, label, by=site)", "roc=roc_curve(score, label)"]
    found = json.loads(run("--json", "--step", "0", "asked", *asked).stdout)
    assert (found["step"], found["rows"], found["complete"]) == (0, 5, True)
    auc, roc = found["metrics"].values()
    assert (auc["value"], auc["rows_used"], auc["rows_ignored"]) == (1 / 6, 5, 0)
    assert auc["slices"] == {"a": {"value": 0.25}, "b": {"value": None}}
    assert roc["parts"]["threshold"] == ["inf", 0.9, 0.8, 0.6, 0.4, 0.1]


def test_one_failure_spares_the_rest_but_sets_the_status():
    done = run("--json", "asked", "bad=mean(scor)", "good=sum(label)")
    metrics = json.loads(done.stdout)["metrics"]
    assert (done.returncode, metrics["good"]["value"]) == (1, 3)
    assert 'did you mean "score"' in metrics["bad"]["error"] in done.stderr


def test_an_unfinished_dataset_needs_partial():
    with muster.open("unfinished") as out:
        out.push(x=np.arange(4))
        out.flush()
        assert "still waiting" in run("--timeout", "0", "unfinished", "sum(x)").stderr
        done = run("--partial", "unfinished", "sum(x)")
        assert "sum(x): 6" in done.stdout
        assert "partial" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a dataset"),
        (["nothing", "sum(x)"], "nothing"),
        (["asked", "aurok(score, label)"], 'did you mean "auroc"'),
        (["asked", "--step", "x"], "--step"),
        (["asked", *["sum(x)"] * 257], "at most 256"),
    ],
)
def test_mistakes(arguments, words):
    done = run(*arguments)
    assert done.returncode != 0
    assert words in done.stderr
