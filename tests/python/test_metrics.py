"""Python metrics, and what a result says."""

import copy
import ctypes
import faulthandler
import importlib
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import muster

FIVE = {"id": range(5), "score": [0.1, 0.8, 0.6, 0.4, 0.9], "label": [0, 1, 0, 1, 1]}


def result_of(metrics, **options):
    with muster.open("test", metrics, **options) as out:
        out.push(FIVE)
    return out.result()


def test_functions_lambdas_and_closures_run_in_another_process():
    threshold = 0.5

    def above(table):
        return table["score"] > threshold

    result = result_of(
        {
            "auc": "auroc(score, label)",
            "pid": lambda table: os.getpid(),
            "above": above,
            "nested": lambda table: {1: np.float32(0.5), "more": {"nan": np.nan, "text": "é"}},
        }
    )
    assert list(result) == ["auc", "pid", "above", "nested"]
    assert result["auc"] == 5 / 6
    assert result["pid"] not in (os.getpid(), 0)
    assert result["above"].tolist() == [False, True, True, False, True]
    assert result["nested"][1] == 0.5
    assert np.isnan(result["nested"]["more"]["nan"])


def test_a_metric_that_changes_its_table_affects_no_other():
    result = result_of({"a": lambda t: t["score"].sort(), "b": lambda t: t["score"][1]})
    assert result["b"] == 0.8


def test_an_exception_crash_or_hang_is_that_metrics_error_with_its_traceback():
    def raises(table):
        return table["score"][99]

    def crashes(table):
        return ctypes.string_at(0)

    def hangs(table):
        ctypes.PyDLL(None).pause()  # holding the GIL

    faulthandler.enable(sys.__stderr__)
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # as Lightning does at the end of a fit
    metrics = [raises, crashes, hangs, len, "auroc(score, label)"]
    result = result_of(metrics, metric_timeout=3)
    for name, words in [
        ("raises", "IndexError"),
        ("crashes", "signal 11"),
        ("hangs", "metric_timeout"),
    ]:
        with pytest.raises(muster.MetricError, match=words) as caught:
            result[name]
        assert f"in {name}" in str(caught.value)
    assert (result["len"], result["auroc"], len(result.table())) == (5, 5 / 6, 5)


def test_a_metric_that_exits_or_returns_nonsense_fails_alone():
    result = result_of({"exits": lambda t: sys.exit(3), "odd": lambda t: object(), "fine": len})
    assert "SystemExit" in result.metrics["exits"].error
    assert "cannot carry a object" in result.metrics["odd"].error
    assert result["fine"] == 5


def test_the_next_pass_runs_while_a_metric_does_and_each_result_has_its_step():
    gate = Path("gate").absolute()
    os.mkfifo(gate)
    with muster.open("overlapping", {"slow": lambda table: int(gate.read_text())}) as first:
        first.push(FIVE)
    with muster.open("overlapping") as second:
        second.push(FIVE)
    assert (second.result().step, first.done()) == (1, False)
    with pytest.raises(muster.Timeout, match='metric "slow" is being computed'):
        first.result(timeout=0.01)
    assert first.peek().complete
    gate.write_text("7")
    assert (first.result().step, first.result()["slow"], first.done()) == (0, 7, True)


def test_a_peek_is_partial_and_runs_functions_on_demand():
    with muster.open("test", {"rows": len, "auc": "auroc(score, label)"}) as out:
        out.push({name: list(column)[:3] for name, column in FIVE.items()})
        early = out.peek()
        assert (early.complete, early["rows"], early["auc"], out.done()) == (False, 3, 1, False)
        assert "PARTIAL" in repr(early)
        with pytest.raises(muster.Invalid, match="would wait for itself"):
            out.result()
        out.push({name: list(column)[3:] for name, column in FIVE.items()})
    assert (out.result()["rows"], len(early.table())) == (5, 3)


def test_further_metrics_need_no_new_pass():
    result = result_of(None)
    assert result.eval("auroc(score, label)") == 5 / 6
    assert dict(result.eval({"same": "accuracy(label, label)", "rows": len})) == {
        "same": 1,
        "rows": 5,
    }


def test_an_undefined_value_is_nan_with_its_reason():
    with muster.open("test", "auroc(score, label)") as out:
        out.push(score=[0.1, 0.2], label=1)
    with pytest.warns(muster.MusterWarning, match="label"):
        assert np.isnan(out.result()["auroc"])


def test_an_exception_in_the_block_aborts_and_keeps_the_rows():
    with pytest.raises(ZeroDivisionError), muster.open("test", expected_rows=6) as out:
        out.push(FIVE)
        out.push(x=1 / 0)
    with pytest.raises(muster.Incomplete, match="aborted: ZeroDivisionError") as caught:
        out.result()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.missing_ranks, copy.missing_ids) == ([0], [5])
    partial = out.result(partial=True)
    assert (partial.complete, partial.rows) == (False, 5)


def test_conflicts_are_a_warning_or_an_error():
    for on_conflict, check in [
        (None, pytest.raises(muster.Conflict, match="id=1")),
        ("warn", pytest.warns(muster.MusterWarning, match="id=1")),
        ("error", pytest.raises(muster.Conflict, match="id=1")),
    ]:
        with muster.open("test", on_conflict=on_conflict) as out:
            out.push(id=[1, 1], x=[1, 2])
        with check:
            assert out.result().conflicts == 1


def test_a_python_metric_is_not_given_a_batch_mean_that_includes_dropped_rows():
    metrics = {
        "loss": lambda table: table["loss"].mean(),
        "nested": lambda table: table["parts"]["loss"].mean(),
        "by row": lambda table: max(row["loss"] for row in table),
        "by dict": lambda table: max(parts["loss"] for parts in table["parts"]),
        "by frame": lambda table: table.to_pandas().loss.mean(),
        "label": lambda table: table["label"].mean(),
        "label by row": lambda table: max(row["label"] for row in table),
        "label by frame": lambda table: table.to_pandas()["label"].mean(),
    }
    with muster.open("test", metrics, mask="valid") as out:
        out.push(valid=[True, True, True], loss=1.0, parts={"loss": 1.0}, label=0)
        out.push(valid=[True, False], loss=4.0, parts={"loss": 4.0}, label=1)
    for result in (out.result(), out.result().eval(metrics)):
        assert result["label"] == result["label by frame"] == 0.25
        assert result["label by row"] == 1
        for name in ("loss", "nested", "by row", "by dict", "by frame"):
            with pytest.raises(muster.MetricError, match="rows that were dropped"):
                result[name]
    assert out.result().table()["loss"].tolist() == [1, 1, 1, 4]


@pytest.mark.parametrize("number", [int, float, np.float32])
def test_a_python_metric_cannot_add_up_a_batch_total_but_can_do_anything_else(number):
    sums = [
        lambda table: table["hits"].sum(),
        lambda table: np.sum(table["hits"]),
        lambda table: sum(table["hits"]),
        lambda table: sum(table["hits"].tolist()),
        lambda table: table["hits"][table["x"] > 0].astype(float).sum(),
        lambda table: sum(row["hits"] for row in table),
        lambda table: table.to_pandas().hits.sum(),
        lambda table: sum(row["parts"]["hits"] for row in table.to_pylist()),
        lambda table: (100 * table["hits"] / len(table)).sum(),
        lambda table: (table["hits"] * (table["x"] > 0)).sum(),
        lambda table: table["hits"][table["hits"] != 0].sum(),
        lambda table: table.to_pandas().groupby("x").sum(numeric_only=True).reset_index().hits[0],
        lambda table: (table["hits"] + table["parts"]["hits"]).sum(),
        lambda table: (100 * table.to_pandas()["hits"].astype(float)).sum(),
        lambda table: table.to_pandas()[table["x"] > 0]["hits"].sum(),
        lambda table: table.to_pandas()[["hits", "x"]].sum().tolist(),
        lambda table: table.to_pandas().groupby("x")["hits"].sum().tolist(),
        lambda table: table.to_pandas().groupby("x").agg({"hits": "sum"})["hits"].tolist(),
        lambda table: table.to_pandas().groupby("x").sum(numeric_only=True).hits.tolist(),
        lambda table: table.to_pandas()["hits"].groupby(table["x"]).agg("sum").tolist(),
    ]
    others = [
        lambda table: table["hits"].mean(),
        lambda table: table["hits"].std(),
        lambda table: table.to_pandas()["hits"].mean(),
        lambda table: (table.to_pandas()["hits"] == 3).sum(),
        lambda table: table.to_pandas().groupby("hits")["x"].sum().tolist(),
        lambda table: pd.Series(table["hits"]).mean(),
        lambda table: table["hits"].astype(bool).sum(),
        lambda table: np.nanmean(table["hits"]),
        lambda table: np.average(table["x"], weights=table["hits"] == 3),
        lambda table: (table["hits"] == table["x"]).sum(),
        lambda table: np.stack([table["hits"], table["x"]]).sum(),
        lambda table: np.unique(table["hits"], return_counts=True)[1].sum(),
        lambda table: table["hits"],
        lambda table: {str(hits): 1 + hits for hits in table["hits"]},
        lambda table: copy.deepcopy(table.to_pylist())[0]["hits"],
        lambda table: sum(row["x"] for row in table),
        lambda table: ((table["hits"] - table["hits"].mean()) ** 2).sum(),
        lambda table: (table["hits"] / table["parts"]["hits"]).sum(),
        lambda table: abs(table["x"] - table["hits"]).sum() / table["hits"].sum(),
        lambda table: (lambda rows: (rows.x - rows.hits).sum() / rows.hits.sum())(
            table.to_pandas()
        ),
        lambda table: table.to_pandas().groupby("x")["hits"].mean().tolist(),
        lambda table: table.to_pandas().groupby("hits")["hits"].first().sum(),
        lambda table: table.to_pandas().drop_duplicates("hits")["hits"].sum(),
        lambda table: table.to_pandas().sum(numeric_only=True)["x"],
        lambda table: table.to_pandas().groupby("x").sum(numeric_only=True).reset_index().x.max(),
        lambda table: table.to_pandas().groupby("hits", as_index=False)[["x"]].sum().to_numpy(),
    ]
    with muster.open("test") as out:
        for x, hits in (([1, 2, 3], number(3)), ([0, 1], number(1))):
            out.push(x=x, hits=hits, parts={"hits": hits})
    result = out.result()
    for function in sums:
        with pytest.raises(muster.MetricError, match="total would be counted once for each"):
            result.eval({"m": function})["m"]
    for function in others:
        np.testing.assert_equal(result.eval({"m": function})["m"], function(result.table()))


def test_a_label_or_target_for_each_batch_gives_the_values_of_one_for_each_row():
    def in_place(table):
        rows = table.to_pandas()
        rows["x"] -= rows["y"]
        return rows["x"].abs().mean()

    def of_frame(function):
        return lambda table: function(table.to_pandas())

    metrics = [
        in_place,
        of_frame(lambda rows: ((rows.x == rows.label) & (rows.x == 1)).sum() / rows.label.sum()),
        of_frame(lambda rows: ((rows.x == 1) & (rows.label == 1)).sum() / rows.label.sum()),
        lambda table: ((table["x"] == 1) & (table["label"] == 1)).sum() / table["label"].sum(),
        lambda table: (table["x"] & table["label"]).sum() / table["label"].sum(),
        lambda table: pl.DataFrame(table).select(pl.col("x") == pl.col("label")).mean().item(),
        lambda table: pa.table(table).to_pandas().groupby("label")["x"].mean().tolist(),
        lambda table: pl.DataFrame(table).unique().height,
    ]
    with muster.open("test") as out:
        out.push(x=[1, 0, 1], label=1, y=0.5)
        out.push(x=[0, 1], label=0, y=0.5)
    for function in metrics:
        expected = function(out.result().table())
        assert out.result().eval(function) == out.result().eval({"m": function})["m"] == expected


def test_a_sum_over_arrow_is_refused_in_a_helper_or_another_module(tmp_path, monkeypatch):
    (tmp_path / "totals.py").write_text("def total(frame): return frame['hits'].sum()")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("totals")
    query = "SELECT SUM(hits) FROM self"

    def helper(frame):
        return frame.sql(query).item()

    with muster.open("test") as out:
        out.push(x=[1, 2, 3], hits=3)
        out.push(x=[4], hits=1)
    for function in (
        lambda table: helper(pl.DataFrame(table)),
        lambda table: module.total(pl.DataFrame(table)),
    ):
        with pytest.raises(muster.MetricError, match="total would be counted once for each"):
            out.result().eval(function)


def test_arrow_gives_a_python_metric_no_counts_of_batches_and_no_means_over_dropped_rows():
    with muster.open("test", mask="valid") as out:
        for valid, hits in (([True] * 3, 3), ([True, False], 1)):
            out.push(valid=valid, x=range(len(valid)), hits=hits, loss=hits / 7, epoch=2)
    with muster.open("whole") as whole:
        whole.push(x=[1, 2, 3], loss=1.0, parts={"hits": 3, "loss": 1.0})
        whole.push(x=[4], loss=5.0, parts={"hits": 1, "loss": 5.0})

    def total(name):
        return lambda table: pa.table(table).flatten()[name].to_numpy().sum()

    result = out.result()
    assert (result.eval(total("x")), result.eval(total("epoch"))) == (3, 8)
    assert whole.result().eval(lambda table: pl.DataFrame(table)["loss"].mean()) == 2
    assert whole.result().eval(total("parts.loss")) == 8
    for function, words in (
        (total("hits"), "total would be counted once for each"),
        (lambda table: pl.DataFrame(table)["hits"].sum(), "total would be counted once for each"),
        (total("loss"), "rows that were dropped"),
    ):
        with pytest.raises(muster.MetricError, match=words):
            result.eval(function)


def test_the_same_evaluation_twice_gives_the_new_answer():
    for generation, label in enumerate([[0, 1], [1, 0]], 1):
        with muster.open("cell", "auroc(score, label)", step=0) as out:
            out.push(id=[0, 1], score=[0.1, 0.9], label=label)
        assert (out.result()["auroc"], out.generation) == (label[1], generation)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": "aurok(a, b)"}, 'did you mean "auroc"'),
        ({"metrics": {"m": 3}}, "or a function of the table"),
        ({"metrics": [len, len]}, "is taken"),
        ({"on_conflict": "ignore"}, "'warn', 'error' or None"),
        ({"ranks": 2}, "from 1 to 1"),
        ({"step": -1}, "step must be a whole number"),
        ({"expected_rows": 1.5}, "expected_rows must be a whole number"),
        ({"key": 3}, "key must be"),
        ({"join_timeout": "soon"}, "number of seconds"),
    ],
)
def test_a_mistake_is_refused_at_open(options, words):
    with pytest.raises(muster.Invalid, match=words):
        muster.open("test", **options)


def test_a_wrong_name_gets_a_suggestion():
    result = result_of({"auc": "auroc(score, label)"})
    with pytest.raises(muster.NotFound, match="did you mean 'auc'"):
        result["auroc"]
    with pytest.raises(KeyError, match="did you mean 'score'"):
        result.table()["scores"]
