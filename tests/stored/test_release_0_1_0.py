"""The journal that release 0.1.0 wrote opens whole.

Today's answers are compared with that release's own, and with values computed here from what was
pushed. The fixture is never written again: a later format gets a folder of its own.
"""

import json
import os
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from sklearn import metrics as reference

from harness import MUSTER, Aggregator

from .answers import Reader

FIXTURE = Path(__file__).parent / "0.1.0"
THEN = json.loads((FIXTURE / "answers.json").read_text())
PUSHES = [json.loads(line) for line in (FIXTURE / "pushed.jsonl").read_text().splitlines()]

# `muster eval` now indents the later lines of a traceback.
EVAL = THEN["metrics/1"]["after_reading"]["eval"]
EVAL["stderr"] = re.sub(r"\n(?=Traceback|ValueError)", "\n  ", EVAL["stderr"])

KEYS = {"no_key": [], "no_id": [], "text_key": ["path"], "composite_key": ["user", "item"]}
PROBLEMS = {
    "aborted/1": "rank 1 aborted: out of patience",
    "conflicts_error/1": "had the key of another",
    "extra_rank/1": "rank 1 opened it too",
    "lost_rank/1": "lost its connection",
    "missing_ids/1": "missing ids 1, 3",
    "overdue_rank/1": "rank 1 did not connect",
    "refused_push/1": "rank 1 had a push refused",
    "resumed/1": "rank 1 aborted: preempted",
}

# No session of the journal may expire, and no dataset leave memory, while the tests ask.
FLAGS = ("--data-dir=journal", "--lease=3600", "--keep=all")


def answers_of(aggregator):
    return Reader(MUSTER, aggregator.variables, aggregator.secret_file).collect()


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """Today's answers for each dataset, in the form of THEN."""
    directory = tmp_path_factory.mktemp("stored")
    shutil.copytree(FIXTURE / "journal", directory / "journal")
    if os.geteuid() == 0:  # as when root looks into a service's directory
        for path in directory.rglob("*"):
            os.chown(path, 4201, 4201)
    aggregator = Aggregator(directory, *FLAGS)
    try:
        return answers_of(aggregator.start())
    finally:
        aggregator.stop()


@pytest.fixture
def server(serve):
    shutil.copytree(FIXTURE / "journal", "journal")
    return serve(*FLAGS)


def pushed_rows(title):
    """The rows in order of precedence: those resumed, the lowest rank, the earliest."""
    name, generation = title.split("/")
    pushes = [p for p in PUSHES if p["name"] == name and p["generation"] <= int(generation)]
    for push in sorted(pushes, key=lambda push: (push["generation"], push["rank"])):
        columns = push["columns"]
        for index in range(len(next(iter(columns.values())))):
            row = {k: v if isinstance(v, str) else v[index] for k, v in columns.items()}
            if row.pop("keep", True):
                yield row


def expected_rows(title):
    rows = list(pushed_rows(title))
    if key := KEYS.get(title.split("/")[0], ["id"]):
        winners = {tuple(row[name] for name in key): row for row in reversed(rows)}
        rows = [winners[value] for value in sorted(winners)]
    names = {name for row in rows for name in row}
    return [{name: row.get(name) for name in names} for row in rows]


def record_types(path):
    data, at = path.read_bytes(), 0
    while at < len(data):
        kind, size = struct.unpack_from("<II", data, at)
        yield kind
        at += 24 + size + -size % 8


def test_the_journal_holds_every_kind_of_record_of_format_1():
    logs = [path for path in (FIXTURE / "journal").glob("*.*") if path.suffix != ".rows"]
    kinds = {kind for path in logs for kind in record_types(path)}
    assert kinds == {1, 2, *range(16, 20), *range(32, 44)}


def test_every_dataset_is_listed(today):
    assert list(today) == list(THEN)


@pytest.mark.parametrize("title", THEN)
def test_the_answers_are_those_of_the_release(today, title):
    assert today[title] == THEN[title]


@pytest.mark.parametrize("title", THEN)
def test_the_rows_are_those_that_were_pushed(today, title):
    answers = today[title]["after_reading"]
    expected = expected_rows(title)
    np.testing.assert_equal([json.loads(line) for line in answers["export"]], expected)
    if total := answers["partial_eval"]["metrics"].get("sum"):
        assert total["value"] == sum(row["value"] for row in expected)


@pytest.mark.parametrize("title", THEN)
@pytest.mark.parametrize("moment", ["before_reading", "after_reading"])
def test_each_dataset_is_in_the_state_that_it_was_left_in(today, title, moment):
    dataset = today[title][moment]["result"]["dataset"]
    if title in PROBLEMS:
        assert dataset["state"] == "failed"
        assert PROBLEMS[title] in dataset["problem"]
    else:
        assert dataset["state"] == ("open" if title == "open/1" else "sealed")


@pytest.mark.parametrize("moment", ["before_reading", "after_reading"])
def test_the_metrics_are_those_of_the_references(today, moment):
    rows = expected_rows("metrics/1")
    column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    score, label, kind, guess, logits = map(
        column.get, ("score", "label", "kind", "guess", "logits")
    )
    metrics = today["metrics/1"][moment]["result"]["metrics"]
    values = {
        "auroc": reference.roc_auc_score(label, score),
        "delong": reference.roc_auc_score(label, score),
        "bootstrap": score.mean(),
        "weighted": reference.average_precision_score(label, score, sample_weight=column["weight"]),
        "best_f1": max(reference.f1_score(label, score >= threshold) for threshold in score),
        "matrix": reference.confusion_matrix(kind, guess),
        "per_class": reference.f1_score(kind, guess, average=None),
        "macro": reference.recall_score(kind, guess, labels=[0, 1], average="macro"),
        "thresholded": reference.precision_score(label, score >= 0.5),
        "top_two": reference.top_k_accuracy_score(kind, logits, k=2),
        "log_loss": reference.log_loss(kind, scipy.special.softmax(logits, axis=1)),
        "ndcg": reference.ndcg_score(kind.reshape(5, 5), score.reshape(5, 5), k=3),
        "median": np.median(score),
    }
    for name, value in values.items():
        np.testing.assert_allclose(metrics[name]["value"], value, rtol=1e-12, err_msg=name)

    for site in ("lima", "oslo"):
        here = column["site"] == site
        sliced = {
            "sliced": reference.roc_auc_score(label[here], score[here]),
            "sliced_bootstrap": reference.mean_squared_error(label[here], score[here]),
            "sliced_matrix": reference.confusion_matrix(kind[here], guess[here]),
        }
        for name, value in sliced.items():
            np.testing.assert_allclose(metrics[name]["slices"][site]["value"], value, rtol=1e-12)

    curve = reference.roc_curve(label, score, drop_intermediate=False)
    for part, expected in zip(("fpr", "tpr", "threshold"), curve, strict=True):
        np.testing.assert_allclose(np.array(metrics["roc"]["parts"][part], float), expected)
    for name in ("delong", "bootstrap"):
        assert (
            metrics[name]["parts"]["low"] < metrics[name]["value"] < metrics[name]["parts"]["high"]
        )
    assert metrics["undefined"]["value"] is None
    assert 'no column "absent"' in metrics["failed"]["error"]
    assert "ValueError: on purpose" in metrics["raises"]["error"]
    assert "error" not in metrics["muster:save"]


def test_reading_the_journal_changes_none_of_its_answers(server):
    answers_of(server)
    server.kill()
    again = answers_of(server.start())
    for title, then in THEN.items():
        assert again[title]["after_reading"] == then["after_reading"]


def test_a_resume_adds_to_the_old_rows_and_outlasts_a_restart(server):
    token = server.token_for("resumed")
    script = """
        with muster.open("resumed", step=7, resume=True) as out:
            assert out.present_ids() == {0, 1, 2, 3}
            out.push(id=[3, 4], value=[8, 16])
        assert out.result().generation == 3
    """
    server.run_python(script, token)
    assert server.command("rm", "resumed", "--generation=1", token=token).returncode == 0
    server.kill()
    exported = server.start().command("export", "resumed", "-", "--format=jsonl", token=token)
    rows = [json.loads(line) for line in exported.stdout.splitlines()]
    assert rows == [*expected_rows("resumed/2"), {"id": 4, "value": 16}]


def test_the_package_reads_and_writes_python_metrics_as_the_release_did(server):
    script = f"""
        import runpy
        values = runpy.run_path({str(FIXTURE / "jobs.py")!r})["PYTHON_VALUES"]
        functions = {{name: lambda _, value=value: value for name, value in values.items()}}
        with muster.open("val", functions, save="saved.jsonl") as out:
            out.push(id=0)
        np.testing.assert_equal(dict(out.result()), values)
    """
    server.run_python(script)

    def published(result):
        return {name: m["published"] for name, m in result["metrics"].items() if "published" in m}

    then = published(THEN["metrics/1"]["before_reading"]["result"])
    assert "muster:save" in then
    # The release wrote a \u escape for each character past ASCII, as json.dumps does here.
    now = published(server.api("result", name="val"))
    assert {name: json.dumps(json.loads(text)) for name, text in now.items()} == then
