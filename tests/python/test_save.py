import csv
import json
import os
import stat
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch

import muster

ROWS = [
    {"id": 0, "text": 'é,\n"', "tokens": [5, 6], "box": [1.0, 2.0], "d": {"n": 1, "ok": True}},
    {"id": 1, "text": "", "tokens": [], "box": None, "d": {"n": None, "ok": False}},
    {"id": 2, "text": None, "tokens": [7], "box": [3.0, 4.0], "d": None},
]


def test_arrow_readers_take_the_table_directly(table_of):
    table = table_of(rows=ROWS)
    arrow = pa.table(table)
    arrow.validate(full=True)
    assert arrow.to_pylist() == table.to_pylist() == ROWS
    assert duckdb.from_arrow(table).aggregate("sum(len(tokens))").fetchall() == [(3,)]


def test_a_large_table_comes_in_batches(table_of):
    data = np.arange(3_000_000)
    table = table_of({"x": data, "bf16": torch.ones(len(data), dtype=torch.bfloat16)})
    batches = list(pa.RecordBatchReader.from_stream(table))
    assert len(batches) > 4
    assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), data)
    assert np.array_equal(table["x"], data)
    assert batches[-1]["bf16"][0].as_py() == 1


def test_pandas_keeps_types_and_missing_values(table_of):
    frame = table_of(
        {"n": [1, None], "x": np.float32([1, 2]), "t": ["a", "b"], "v": [[1], []]}
    ).to_pandas()
    assert (str(frame["n"].dtype), frame["x"].dtype) == ("Int64", np.float32)
    assert frame["n"].isna().tolist() == [False, True]
    assert frame["t"].tolist() == ["a", "b"]
    assert [v.tolist() for v in frame["v"]] == [[1], []]


def test_parquet_arrow_and_json_lines_hold_the_same_rows(table_of):
    table = table_of(rows=ROWS)
    for name in ["t.parquet", "t.arrow", "t.JSONL"]:
        table.save(name)
    assert pq.read_table("t.parquet").to_pylist() == ROWS
    assert pa.ipc.open_file("t.arrow").read_all().to_pylist() == ROWS
    assert [json.loads(line) for line in Path("t.JSONL").read_text().splitlines()] == ROWS


def test_csv_flattens_dicts_and_tells_empty_from_missing(table_of):
    table_of(rows=ROWS).save("t.csv")
    assert Path("t.csv").read_text() == (
        '"id","text","tokens","box","d.n","d.ok"\n'
        '0,"é,\n""","[5,6]","[1.0,2.0]",1,True\n'
        '1,"","[]",,,False\n'
        '2,,"[7]","[3.0,4.0]",,\n'
    )


def test_text_that_a_spreadsheet_would_run_stays_text(table_of):
    risky = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", "  =1", "\r=1"]
    table_of({"=name": [*risky, "-5", "a=b"], "n": -1}).save("t.csv")
    with open("t.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n"]
    assert rows == [[text, "-1"] for text in [*("'" + text for text in risky), "-5", "a=b"]]


def test_safetensors_holds_ragged_rows_and_text_beside_their_sizes(table_of):
    half = torch.tensor([1.5, 2.5, 3.5], dtype=torch.bfloat16)
    table_of(rows=[{**row, "half": x} for row, x in zip(ROWS, half, strict=True)]).save(
        "t.safetensors"
    )
    saved = safetensors.torch.load_file("t.safetensors")
    assert torch.equal(saved["half"], half)
    assert saved["tokens"].tolist() == [5, 6, 7]
    assert saved["tokens:shapes"].tolist() == [[2], [0], [1]]
    assert saved["box"][saved["box:valid"]].tolist() == [[1, 2], [3, 4]]
    assert bytes(saved["text"].tolist()).decode() == ROWS[0]["text"]
    assert saved["text:offsets"].tolist() == [0, 5, 5, 5]


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "jsonl", "csv", "safetensors"])
def test_a_table_with_no_rows_can_be_saved(table_of, suffix):
    table_of().save(f"t.{suffix}")
    readers = {
        "parquet": pd.read_parquet,
        "arrow": pd.read_feather,
        "safetensors": safetensors.torch.load_file,
    }
    assert len(readers.get(suffix, lambda name: Path(name).read_text())(f"t.{suffix}")) == 0


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(launch):
    Path("out").mkdir()
    Path("out/t.csv").write_text("old")
    done = launch.python("""
        import resource
        with muster.open("test") as out:
            out.push(x=range(100_000))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            out.result().table().save("out/t.csv")
        except muster.Error as error:
            print(error)
    """)
    assert "File too large" in done.stdout
    assert (os.listdir("out"), Path("out/t.csv").read_text()) == (["t.csv"], "old")


def test_saving_over_a_file_keeps_its_mode_and_follows_a_link(table_of):
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    table_of({"x": 1}).save(Path("link.csv"))
    assert Path("real.csv").read_text() == '"x"\n1\n'
    assert stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("t.xlsx", "end it in .parquet"),
        ("/dev/null/t.csv", "Not a directory"),
        ("/proc/no/t.csv", "cannot make or open its directory"),
        ("x" * 252 + ".csv", "may have 255 bytes"),
        ("s3://b/t.csv", "a file"),
    ],
)
def test_a_bad_path_is_refused_at_open(path, words):
    with pytest.raises(muster.Invalid, match=words):
        muster.open("test", save=path)


def test_duckdb_reads_f16_and_files_keep_it(table_of):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = every[np.isfinite(every)]
    cells = [finite.reshape(-1, 2), None, finite[:2].reshape(1, 2)]
    table = table_of({"x": np.float16([0.5, 1.5, 6e-8]), "in": {"cells": cells}})
    rows = table.to_pylist()
    assert duckdb.from_arrow(table).sum("x").fetchall() == [(2 + 2**-24,)]
    assert pa.table(table).to_pylist() == rows
    for name, read in {
        "t.parquet": pq.read_table,
        "t.arrow": lambda n: pa.ipc.open_file(n).read_all(),
    }.items():
        table.save(name)
        saved = read(name)
        assert saved["x"].type == saved["in"].type[0].type.value_type.value_type == pa.float16()
        assert saved.to_pylist() == rows
