"""Names of any Unicode, and dicts whose keys are data and not names."""

import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import muster

NAMES = [
    "score\u00a0(%)",
    "\u3000\u5c71\u7530\u3000",
    "\u0645\u06cc\u200c\u0631\u0648\u0645",
    "\U0001f469\u200d\u2695\ufe0f",
    "\ufeffa\u00ad\u2028\u202e",
    "\ue000\ufffd\U0010ffff",
    'it\'s "a", `b`',
]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_name_may_be_any_unicode(name):
    quoted = "'{}'".format(name.replace("'", "''"))
    metrics = {name: f"mean({quoted})", f"{name}2": lambda table: {name: table["in"][name].sum()}}
    options = {"key": f"{name}k", "mask": f"{name}m", "metrics": metrics}
    with muster.open(name, **options) as out:
        out.push({f"{name}k": [0, 1], f"{name}m": True, name: [1, 2], "in": {name: [3, 4]}})
    result = out.result()
    assert (result[name], result[f"{name}2"]) == (1.5, {name: 7})
    for suffix in ["jsonl", "csv", "parquet", "safetensors"]:
        result.table().save(f"t.{suffix}")
    first = {f"{name}k": 0, name: 1, "in": {name: 3}}
    assert result.table().to_pylist()[0] == pq.read_table("t.parquet").to_pylist()[0] == first
    with open("t.jsonl", encoding="utf-8") as lines, open("t.csv", encoding="utf-8") as cells:
        assert json.loads(next(lines)) == first
        assert next(csv.DictReader(cells))[f"in.{name}"] == "3"
    assert safetensors.numpy.load_file("t.safetensors")[name].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["a\0", "a\n", "a\x7f", "a\x85", "a\ud800"], ids=ascii)
def test_no_name_has_a_control_character(name, table_of):
    for options in [{"key": name}, {"mask": name}, {"metrics": {name: "mean(x)"}}]:
        with pytest.raises(muster.Invalid, match="name"):
            muster.open("test", **options)
    with pytest.raises(muster.Invalid, match="control characters"):
        muster.open(name)
    with pytest.raises(muster.Invalid, match="control characters"):
        table_of({name: 1})


TEXT_KEYS = {
    "many in a row": [{f"doc{n}": n for n in range(5000)}],
    "many in all": [{f"doc{n}": n} for n in range(50_000)],
    "each in few rows": [{f"doc{n % 4000}": n} for n in range(50_000)],
    "many below": [{f"a{i}": {f"b{j}": j for j in range(100)} for i in range(100)}],
    "control": [{"\n": 1, " the": 2}],
    "empty": [{"": 1}],
    "long": [{"https://" + "\u00e9" * 130: 1}],
}


@pytest.mark.parametrize("kind", TEXT_KEYS)
def test_keys_that_are_data_are_refused_and_json_carries_them(kind):
    rows = TEXT_KEYS[kind]
    with muster.open("test") as out:
        for given in [rows, rows[0]] if len(rows) == 1 else [rows]:
            with pytest.raises(muster.Invalid, match=r"wrap each row's dict in muster\.Json"):
                out.push(x=given)
        out.push(x=[muster.Json(row) for row in rows])
    assert out.result().table().to_pylist() == [{"x": row} for row in rows]


@pytest.mark.parametrize(
    "row", [{0.5: 1}, {None: 1}, {True: 1}, {(0, 1): 1}, {1: "a", "1": "b"}], ids=repr
)
def test_keys_that_are_not_text_are_refused_and_pairs_carry_them(row):
    with muster.open("test") as out:
        with pytest.raises(muster.Invalid, match=r"muster\.Json\(list\(d\.items\(\)\)\)"):
            out.push_row(x=row)
        out.push_row(x=muster.Json(list(row.items())))
    [pairs] = out.result().table()["x"]
    assert [(tuple(k) if isinstance(k, list) else k, v) for k, v in pairs] == list(row.items())


def test_json_makes_numbers_into_keys_and_never_drops_a_value(table_of):
    numbers = muster.Json([{np.int64(7): 1, np.float32(0.5): 2}])
    assert table_of({"x": numbers})["x"] == [[{"7": 1, "0.5": 2}]]
    for row in [{1: "a", "1": "b"}, {(0, 1): 1}]:
        with pytest.raises(muster.Invalid, match=r"list\(d\.items\(\)\)"):
            table_of({"x": [[row]]})


def test_keys_that_pile_up_over_pushes_are_refused_and_earlier_rows_stay():
    rows = [{f"doc{1000 * query + n}": n for n in range(1000)} for query in range(5)]
    with muster.open("test") as out:
        for row in rows[:4]:
            out.push_row(x=row)
        with pytest.raises(muster.Invalid, match=r"muster\.Json"):
            out.push_row(x=rows[4])
        out.push_row(rest=muster.Json(rows[4]))
    table = out.result().table()
    assert table["x.doc3999"] == [None, None, None, 999, None]
    assert table["rest"][4] == rows[4]
