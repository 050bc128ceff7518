"""CSV as pandas, Polars and DuckDB read it with their default calls."""

import csv
import math
import random
import re

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import muster
from harness import ROOT

LONG = 30_000  # more rows than any of the readers guesses a type from
INF, NAN = math.inf, math.nan
FLOATS = {
    "mixed": [0.5, NAN, INF, -INF, -0.0, 1e20, 5e-324],
    "only NaN": [NAN, NAN],
    "only infinite": [INF, -INF],
    "late NaN": [*[0.5] * LONG, NAN, INF, -INF],
    "whole at first": [*[1.0] * LONG, 0.5],
    "NaN at first": [*[NAN] * LONG, 0.5],
    "infinite at first": [*[-INF] * LONG, 0.5, NAN],
    "some missing": [None, INF, None],
}


@pytest.mark.parametrize("values", FLOATS.values(), ids=FLOATS)
def test_floats_read_back_as_floats(table_of, values):
    table_of({"n": 1, "x": values}).save("t.csv")
    expected = list(map(repr, values))
    assert list(map(repr, pl.read_csv("t.csv")["x"])) == expected
    assert [repr(x) for _, x in duckdb.sql("from 't.csv'").fetchall()] == expected
    column = pd.read_csv("t.csv")["x"]
    assert column.dtype == np.float64
    np.testing.assert_array_equal(column, np.array(values, float))


def test_a_column_that_is_missing_at_first_reads_back_with_the_documented_options(table_of):
    values = [*[None] * LONG, 0.5, INF]
    table_of({"n": 1, "x": values}).save("t.csv")
    assert pl.read_csv("t.csv", infer_schema_length=None)["x"].to_list() == values
    read = duckdb.sql("select x from read_csv('t.csv', sample_size=-1)").fetchall()
    assert [x for (x,) in read] == values
    np.testing.assert_array_equal(pd.read_csv("t.csv")["x"], np.array(values, float))


def random_texts(seed, count):
    chance = random.Random(seed)
    alphabet = [*"''''==+-@\uff1d \t\r\n\"\\,;|#1.a\u2028é"]
    return ["".join(chance.choices(alphabet, k=chance.randint(1, 5))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_the_documented_code_undoes_the_guard_exactly(table_of, seed):
    names = [prefix + "x" for prefix in ["", "'", "''", "=", "'=", " -"]]
    columns = {name: random_texts(f"{seed}{name}", 300) for name in names}
    table_of(columns).save("out.csv")
    docs = (ROOT / "docs/export.md").read_text()
    scope = {"pandas": pd}
    exec(re.search(r"```python\n(def unguard.*?)```", docs, re.DOTALL)[1], scope)
    assert scope["frame"].to_dict("list") == columns

    ducks = duckdb.sql("from 'out.csv'")
    polars = pl.read_csv("out.csv")
    for header, rows in (ducks.columns, ducks.fetchall()), (polars.columns, polars.rows()):
        read = [list(map(scope["unguard"], row)) for row in [header, *rows]]
        assert read == [names, *map(list, zip(*columns.values(), strict=True))]


def test_a_save_can_leave_text_as_it_is():
    texts = random_texts(0, 300)
    with muster.open("as it is", save="open.csv", formula_guard=False) as out:
        out.push({"=x": texts})
    out.result().table().save("table.csv", formula_guard=False)
    for name in "open.csv", "table.csv":
        with open(name, newline="") as file:
            assert list(csv.reader(file)) == [[text] for text in ["=x", *texts]]
