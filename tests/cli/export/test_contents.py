"""What is in the files, by readers and an encoder that owe nothing to ours."""

import base64
import csv
import json
import math
import random
import re
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors
import safetensors.numpy

import muster
from harness import random_tables
from muster._base.column_types import Type
from muster._convert.columns import Column

FORMATS = ["jsonl", "csv", "safetensors", "parquet", "arrow"]

ROWS = [
    {
        "id": -(2**63),
        "hash": np.uint64(2**64 - 1),
        "x": math.nan,
        "text": 'é,\n"\0\x1b\\',
        "blob": b"\xff\0",
        "tokens": [5, 6],
        "grid": np.float16([[0.1, -np.inf]]),
        "words": ["a", ""],
        "any": muster.Json([{"a": None}, "é"]),
        "d": {"n": 1, "in.ner": {"ok": True}},
        "nothing": None,
    },
    {
        "id": 2**53 + 1,
        "hash": np.uint64(0),
        "x": -math.inf,
        "text": "",
        "blob": b"",
        "tokens": [],
        "grid": np.float16([[65504, 6e-8], [1, 2]]),
        "words": [],
        "any": muster.Json(-5),
        "d": {"n": None, "in.ner": None},
    },
    {"id": 2**63 - 1, "x": -0.0},
]


def dumps(value):
    encode_bytes = lambda data: base64.b64encode(data).decode()  # noqa: E731
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=encode_bytes)


def strings(name, kind, items):
    offsets = np.cumsum([0, *map(len, items)])
    return Column(name, kind, data=np.frombuffer(b"".join(items), np.uint8), offsets=offsets)


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def every_kind(sealed):
    return sealed(rows=ROWS)


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_command_a_pipe_and_the_package_give_the_same_bytes(export, every_kind, suffix):
    every_kind.table().save(f"saved.{suffix}")
    export(every_kind, f"exported.{suffix}")
    saved = Path(f"saved.{suffix}").read_bytes()
    assert Path(f"exported.{suffix}").read_bytes() == saved
    assert export(every_kind, "-", "--format", suffix).stdout == saved
    if suffix in ["parquet", "arrow"]:
        read = pq.read_table(f"saved.{suffix}") if suffix == "parquet" else None
        rows = (read or pa.ipc.open_file("saved.arrow").read_all()).drop_columns("any").to_pylist()
        expected = every_kind.table().to_pylist()
        assert dumps(rows) == dumps([{k: v for k, v in r.items() if k != "any"} for r in expected])


def test_json_lines_are_what_python_would_write(export, every_kind):
    expected = "".join(dumps(row) + "\n" for row in every_kind.table().to_pylist())
    assert export(every_kind, "-").stdout.decode() == expected


def test_csv_has_every_kind(export, every_kind):
    assert export(every_kind, "-", "--format", "csv").stdout.decode() == (
        '"id","hash","x","text","blob","tokens","grid","words","any","d.n","d.in.ner.ok","nothing"\n'
        '-9223372036854775808,18446744073709551615,NaN,"é,\n""\0\x1b\\","/wA=","[5,6]",'
        '"[[0.0999755859375,-Infinity]]","[""a"",""""]","[{""a"":null},""é""]",1,True,\n'
        '9007199254740993,0,-inf,"","","[]","[[65504.0,5.960464477539063e-08],[1.0,2.0]]","[]",'
        '"-5",,,\n'
        "9223372036854775807,,-0.0,,,,,,,,,\n"
    )


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_duckdb_and_pandas_read_numbers_exactly(export, sealed, suffix):
    ids, x = [-(2**63) + 1, 2**53 + 1, 2**63 - 1], [math.nan, -math.inf, 0.1 + 0.2]
    export(sealed({"id": ids, "x": x, "ok": [True, False, True]}), f"t.{suffix}")
    expected = dumps(list(zip(ids, x, [True, False, True], strict=True)))
    assert dumps(duckdb.sql(f"from 't.{suffix}'").fetchall()) == expected
    frame = (
        pd.read_csv("t.csv", engine="pyarrow")
        if suffix == "csv"
        else pd.read_json("t.jsonl", lines=True, precise_float=True)
    )
    assert dumps(list(frame.itertuples(index=False))) == expected


def test_floats_have_the_digits_that_python_gives_them(export, sealed):
    chance = np.random.default_rng(0)
    twos, tens = np.ldexp(1.0, np.arange(-1074, 1024)), [float(f"1e{n}") for n in range(-323, 309)]
    edges = np.concatenate([twos, tens, np.arange(1, 2000) * 5e-324, [0, sys.float_info.max]])
    doubles = [
        *(edges, -edges, np.nextafter(edges, 0), np.nextafter(edges, sys.float_info.max)),
        chance.integers(0, 2**64, 100_000, np.uint64).view(np.float64),
        chance.integers(0, 10**6, 30_000) / 10.0 ** chance.integers(-16, 12, 30_000),
        chance.integers(2**52, 2**56, 30_000) / 4,
    ]
    singles = chance.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    every_short = np.arange(2**16, dtype=np.uint16)
    brains = (every_short.astype(np.uint32) << 16).view(np.float32)
    for push, values in [
        ({"x": np.concatenate(doubles)}, np.concatenate(doubles)),
        ({"x": singles}, singles),
        ({"x": every_short.view(np.float16)}, every_short.view(np.float16)),
        ((2**16, [Column("x", Type.BF16, data=every_short)]), brains),
    ]:
        lines = export(sealed(push), "-", "--format", "csv").stdout.decode().split()
        assert lines[1:] == [repr(x).replace("nan", "NaN") for x in values.tolist()]


def test_integers_of_every_width_keep_their_ends(export, sealed):
    kinds = [np.iinfo(f"{sign}{size}") for sign in "iu" for size in [1, 2, 4, 8]]
    ends = {str(k.dtype): np.array([k.min, k.max, 9, 10, 99, 100], k.dtype) for k in kinds}
    rows = list(map(json.loads, export(sealed(ends), "-").stdout.splitlines()))
    assert {name: [row[name] for row in rows] for name in ends} == {
        name: values.tolist() for name, values in ends.items()
    }


def test_any_text_survives_and_none_is_run_by_a_spreadsheet(export, sealed):
    blanks = [chr(code) for code in range(0x3100) if chr(code).isspace()]
    alphabet = [*blanks, *"=+-@\uff1d\uff0b\uff0d\uff20--.12a\"'\\,\0\x01\x7fé\u200b\U0001f600" * 2]
    chance = random.Random(0)
    texts = ["".join(chance.choices(alphabet, k=chance.choice([1, 2, 3, 30]))) for _ in range(9000)]
    texts += ["-1", "-1.5", "-1.", "-.5", "-1e5", "-1.5x"]
    result = sealed({"=name": texts})
    export(result, "t.csv")
    runs = re.compile(
        r"(?!-[0-9]+(\.[0-9]+)?\Z)(['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
    ).match
    assert read_csv("t.csv") == [["'" * bool(runs(text)) + text] for text in ["=name", *texts]]
    export(result, "t.csv", "--no-formula-guard")
    assert read_csv("t.csv") == [[text] for text in ["=name", *texts]]
    assert export(result, "-").stdout.decode() == "".join(dumps({"=name": t}) + "\n" for t in texts)


def test_safetensors_keeps_bits_and_describes_what_is_not_dense(export, sealed, every_kind):
    export(every_kind, "t.safetensors")
    saved = safetensors.numpy.load_file("t.safetensors")
    assert saved["id"].tolist() == [row["id"] for row in ROWS]
    assert saved["x"].tobytes() == np.array([row["x"] for row in ROWS]).tobytes()
    assert saved["grid"].tolist() == [*ROWS[0]["grid"].flat, *ROWS[1]["grid"].flat]
    assert saved["grid:shapes"].tolist()[:2] == [[1, 2], [2, 2]]
    assert (saved["words"].tobytes(), saved["words:offsets"].tolist()) == (b"a", [0, 1, 1])
    assert saved["d:valid"].tolist() == [True, True, False]

    bits = np.uint16([0x3FC0, 0x7FC1])
    odd_truth = Column("ok", Type.BOOL, data=np.uint8([2, 0]))
    export(sealed((2, [Column("half", Type.BF16, data=bits), odd_truth])), "t.safetensors")
    assert dict(safetensors.deserialize(Path("t.safetensors").read_bytes())) == {
        "half": {"dtype": "BF16", "shape": [2], "data": bits.tobytes()},
        "ok": {"dtype": "BOOL", "shape": [2], "data": b"\1\0"},
    }


def rebuild(tensors, column, count):
    """One column's rows from a safetensors file, as docs/export.md describes it."""
    name, data = column.path, tensors.get(column.path)
    if column.type is Type.DICT:
        inner = {key: rebuild(tensors, child, count) for key, child in column.children.items()}
        rows = [{key: values[row] for key, values in inner.items()} for row in range(count)]
    elif column.type is Type.NULL and not column.shape:
        rows = [None] * count
    else:
        if column.type.is_string:
            pieces = [piece.tobytes() for piece in np.split(data, tensors[f"{name}:offsets"])[1:-1]]
            data = np.array([p.decode() if column.type is Type.TEXT else p for p in pieces], object)
        shapes = tensors.get(f"{name}:shapes", [column.shape] * count)
        flat = np.zeros(0) if data is None else data.reshape(-1)
        cells = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes]))[:-1]
        rows = [cell.reshape(shape).tolist() for cell, shape in zip(cells, shapes, strict=True)]
    valid = tensors.get(f"{name}:valid", [True] * count)
    return [row if present else None for row, present in zip(rows, valid, strict=True)]


@pytest.mark.parametrize("seed", range(25))
def test_random_tables_come_back_from_their_parts(export, sealed, seed):
    rows = random_tables.random_table(seed)
    result, rows = sealed(rows=rows), random_tables.plain(rows)
    assert list(map(json.loads, export(result, "-").stdout.splitlines())) == [
        json.loads(dumps(row)) for row in rows
    ]
    export(result, "t.safetensors", "--part-rows", 77)
    read = []
    for part in sorted(Path("t.safetensors").iterdir()):
        count = min(77, len(rows) - len(read))
        read += rebuild(safetensors.numpy.load_file(part), result.table()._root, count)
    assert read == rows


def test_json_columns_are_checked_as_python_checks_them(export, sealed):
    good = [b' { "a" :\n[ 1 , -0.5E+3, "\\u00e9 \\"", {} , [ ] ] }\r\n', b"-Infinity", b"null"]
    lines = export(sealed((3, [strings("j", Type.JSON, good)])), "-").stdout.splitlines()
    assert [json.loads(line)["j"] for line in lines] == list(map(json.loads, good))

    deep = b"[" * 100_000 + b"]" * 100_000
    assert deep in export(sealed((1, [strings("j", Type.JSON, [deep])])), "-").stdout

    bad = rb'1}%{"j":2 [1,] [1 {"a"} {1:2} {"a":1] 01 1. - 1e "\x" "\u12" "a "%" nul 1%2 [1]] ,'
    for text in [*(word.replace(b"%", b"\n") for word in bad.split()), b" "]:
        with pytest.raises(json.JSONDecodeError):
            json.loads(text)
        result = sealed((2, [strings("j", Type.JSON, [b"1", text])]))
        assert 'row 1 of column "j"' in export(result, "t.jsonl", status=1).stderr
    assert "pushed as JSON but is not" in export(result, "t.csv", status=1).stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_dataset_with_no_rows_makes_one_readable_file(export, sealed, suffix):
    export(sealed(), "out", "--format", suffix, "--part-rows", 5)
    readers = {
        "parquet": pq.read_table,
        "arrow": pd.read_feather,
        "safetensors": safetensors.numpy.load_file,
    }
    (part,) = Path("out").iterdir()
    assert len(readers.get(suffix, Path.read_bytes)(part)) == 0


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_columns_come_in_the_order_that_they_are_named(export, sealed, suffix):
    result = sealed({"id": [7], "a,b": 1, "d": {"x": 2, "y": 3, "z": 4}, "e": {"x": 5}, "d.x": 6})
    export(result, f"t.{suffix}", "--columns", "d.z, e,a\\,b,d.x,d\\.x,e.x,id\r\n")
    row = pq.read_table("t.parquet").to_pylist()[0] if suffix == "parquet" else None
    assert (dumps(row) if row else Path("t.jsonl").read_text().strip()) == (
        '{"d":{"z":4,"x":2},"e":{"x":5},"a,b":1,"d.x":6,"id":7}'
    )


@pytest.mark.parametrize("suffix", ["csv", "safetensors"])
def test_names_that_would_clash_are_refused_unless_one_is_left_out(export, sealed, suffix):
    result = sealed({"d": {"x": 1}, "d.x": 2})
    assert '"d.x"; rename one or leave it out' in export(result, f"t.{suffix}", status=2).stderr
    export(result, f"t.{suffix}", "--columns", "d")
