"""Seeded tables of every type and pattern of nulls come back whole, by any way in or out."""

import csv
import datetime as dt
import io
import itertools
import json
import random
import sys
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors

import muster
from harness import wait_until
from muster._base.column_types import Type
from muster._base.typed_json import decode_strings

PARIS = ZoneInfo("Europe/Paris")
EPOCH = dt.datetime(1970, 1, 1)


def moment(chance, step=1):
    return EPOCH + dt.timedelta(
        microseconds=step * chance.randint(-(10**15) // step, 10**15 // step)
    )


def zoned(zone):
    return lambda chance: moment(chance).replace(tzinfo=dt.timezone.utc).astimezone(zone)


def decimals(digits, scale):
    return lambda chance: Decimal(f"{chance.randint(1 - 10**digits, 10**digits - 1)}e-{scale}")


# Each Arrow type, and how to make one of its values.
SCALARS = [
    (pa.bool_(), lambda chance: chance.random() < 0.5),
    (pa.int16(), lambda chance: chance.randint(-999, 999)),
    (pa.int64(), lambda chance: 2**53 + chance.randint(1, 999)),
    (pa.float32(), lambda chance: chance.randint(-99, 99) / 8),
    (pa.large_string(), lambda chance: "é" * chance.choice([0, 2, 20])),
    (pa.date32(), lambda chance: dt.date.fromordinal(chance.randint(1, 3_000_000))),
    (pa.timestamp("ms"), lambda chance: moment(chance, 1000)),
    (pa.timestamp("ns"), moment),
    (pa.timestamp("us", "Europe/Paris"), zoned(PARIS)),
    (pa.time64("ns"), lambda chance: moment(chance).time()),
    (pa.duration("us"), lambda chance: moment(chance) - EPOCH),
    (pa.decimal128(9, 2), decimals(9, 2)),
    (pa.decimal128(38, 10), decimals(38, 10)),
]


def or_null(make, share):
    return lambda chance: None if chance.random() < share else make(chance)


def random_columns(seed, rows):
    """Each scalar type, and a list, a fixed-size list and a struct of it, with nulls anywhere."""
    chance, columns = random.Random(seed), {"id": pa.array(range(rows))}
    for number, (kind, make) in enumerate(SCALARS):
        item = or_null(make, chance.choice([0, 0.2, 0.6]))
        for name, outer, make_row in [
            ("scalar", kind, make),
            ("list", pa.large_list(kind), lambda c, f=item: [f(c) for _ in range(c.randint(0, 3))]),
            ("pair", pa.list_(kind, 2), lambda c, f=item: [f(c), f(c)]),
            ("struct", pa.struct({"x": kind}), lambda c, f=item: {"x": f(c)}),
        ]:
            row = or_null(make_row, chance.choice([0, 0.3, 0.6]))
            columns[f"{name}{number}"] = pa.array([row(chance) for _ in range(rows)], outer)
    return pa.table(columns)


def duckdb_relation(part):
    connection = duckdb.connect()
    connection.sql("set TimeZone = 'Europe/Paris'")
    return connection.from_arrow(part)


PRODUCERS = {
    "sliced": lambda part: part,
    "chunked": lambda part: pa.concat_tables([part[:1], part[:0], part[1:]]),
    "polars": pl.from_arrow,
    "pandas": lambda part: part.to_pandas(types_mapper=pd.ArrowDtype),
    "duckdb": duckdb_relation,
    "python": lambda part: pl.from_arrow(part).to_dict(as_series=False),
}


def shuffled_parts(source, seed):
    chance = random.Random(seed)
    cuts = sorted([0, 1, 1, len(source), *chance.sample(range(len(source)), 3)])
    parts = [source[start:end] for start, end in itertools.pairwise(cuts)]
    return chance.sample(parts, len(parts))


def element_type(kind):
    if pa.types.is_struct(kind):
        return kind.field("x").type
    return getattr(kind, "value_type", kind)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("producer", PRODUCERS)
def test_values_and_types_come_back_from_any_producer(table_of, producer, seed):
    source = random_columns(seed, 24)
    table = table_of(*map(PRODUCERS[producer], shuffled_parts(source, seed)))
    assert table.to_pylist() == source.to_pylist()
    stream = pa.table(table)
    stream.validate(full=True)
    assert stream.to_pylist() == source.to_pylist()
    if producer not in ("python", "duckdb"):  # which change units themselves
        for field in source.schema:
            assert element_type(stream[field.name].type) == element_type(field.type)


def as_text(value, kind):
    """A value as JSON Lines has it, when its numbers are read as decimals."""
    if isinstance(value, list):
        return [as_text(item, kind) for item in value]
    if isinstance(value, dict):
        return {"x": as_text(value["x"], kind)}
    if isinstance(value, dt.datetime):
        instant = np.datetime64(pa.scalar(value, kind).value, kind.unit)
        return np.datetime_as_string(instant, timezone="UTC" if kind.tz else "naive")
    if isinstance(value, dt.time):
        return value.isoformat("microseconds") + "000"
    if isinstance(value, dt.timedelta):
        length = Decimal(abs(value) // dt.timedelta(microseconds=1)).scaleb(-6)
        return f"{'-' * (value.days < 0)}PT{length:f}S"
    return value.isoformat() if isinstance(value, dt.date) else value


@pytest.mark.parametrize("seed", range(2))
def test_every_file_holds_the_values(table_of, seed):
    source = random_columns(seed, 24)
    table = table_of(*shuffled_parts(source, seed))
    for suffix in "arrow", "parquet", "jsonl", "csv", "safetensors":
        table.save(f"out.{suffix}")
    for read in pa.ipc.open_file("out.arrow").read_all(), pa.parquet.read_table("out.parquet"):
        assert read.to_pylist() == source.to_pylist()
        assert list(map(element_type, read.schema.types)) == list(
            map(element_type, source.schema.types)
        )

    kinds = {field.name: element_type(field.type) for field in source.schema}
    texts = [{k: as_text(v, kinds[k]) for k, v in row.items()} for row in source.to_pylist()]
    with open("out.jsonl") as file:
        assert [json.loads(line, parse_float=Decimal) for line in file] == texts
    with open("out.csv") as file:
        for row, text in zip(csv.DictReader(file), texts, strict=True):
            assert row["scalar8"] == (text["scalar8"] or "")
            assert row["scalar11"] == ("" if text["scalar11"] is None else f"{text['scalar11']:f}")
            assert json.loads(row["list6"] or "null") == text["list6"]
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert (file.metadata()["scalar8"], file.metadata()["list11"]) == (
            "tsu:Europe/Paris",
            "d:9,2",
        )
        ticks = source["scalar8"].cast("int64").fill_null(0)
        assert file.get_tensor("scalar8").tolist() == ticks.to_pylist()
        for name in kinds:
            if (
                name.startswith("list")
                and (items := source[name].combine_chunks().flatten()).null_count
            ):
                present = file.get_tensor(f"{name}:element_valid")
                assert present.tolist() == items.is_valid().to_pylist()


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["b", None, "a" * 20, "b"]).dictionary_encode(),
        pa.array([None, None], pa.string()).dictionary_encode(),
        pa.array(["short", None, "longer than twelve bytes"], pa.string_view()),
        pa.array([b"ab", None, b"cd"], pa.binary(2)),
        pa.array([[1], None, [2, None]], pa.list_view(pa.int8())),
        pa.array([[[1, None]], [[2, 3], [4, 5]], []]),
        pa.array([[{"a": 1}], [None], [{"a": None}], []]),
        pa.array([{"a": {"b": 1}}, {"a": None}, None]),
        pa.RunEndEncodedArray.from_arrays([2, 3, 5], ["a", None, "b"]),
        pa.UnionArray.from_sparse(
            pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array([3, 4])]
        ),
        pa.array([Decimal("-" + "9" * 70), None, Decimal("0.000001")], pa.decimal256(76, 6)),
        pa.array([Decimal("1200"), Decimal("-300")], pa.decimal128(3, -2)),
        pa.array([Decimal("0"), Decimal("-0.5")], pa.decimal32(1, 1)),
        pa.array([dt.date(1969, 12, 31), dt.date(2000, 2, 29)], pa.date64()),
        pa.array([0, 86399], pa.time32("s")),
        pa.array([-1, 1, None], pa.timestamp("ns", "-03:30")),
    ],
    ids=lambda array: str(array.type),
)
def test_each_layout_of_arrow_is_read(table_of, array):
    table = table_of({"x": array[:1]}, {"x": array[1:]})
    assert [row["x"] for row in table.to_pylist()] == array.to_pylist()


@pytest.mark.parametrize(
    "blank",
    [[None], [], np.array([]), pa.nulls(1, pa.int32()), pl.Series([None], dtype=pl.String)],
    ids=repr,
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_push_with_no_values_does_not_decide_the_type(table_of, blank, order):
    values = {
        "text": ["a"],
        "real": [0.5],
        "day": [dt.date.min],
        "list": [[1, None]],
        "d": [{"k": 1}],
    }
    table = table_of(*[dict.fromkeys(values, blank), values][::order])
    rows = [dict.fromkeys(values)] * len(blank) + [{key: row for key, (row,) in values.items()}]
    assert table.to_pylist() == rows[::order]


@pytest.mark.parametrize("order", [1, -1])
def test_integers_join_the_floats_that_a_null_made_in_pandas(table_of, order):
    frames = [pd.DataFrame({"id": [0], "x": [1]}), pd.DataFrame({"id": [1, 2], "x": [2, None]})]
    np.testing.assert_array_equal(table_of(*frames[::order])["x"], [1, 2, np.nan])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [1, 2, 4])
@pytest.mark.parametrize("as_lists", [False, True])
def test_the_nans_of_an_empty_chunk_of_a_csv_are_missing(table_of, order, rows, as_lists):
    text = "id,note,ok,count,none\n0,,,,\n1,,,,\n2,a,True,7,\n3,,False,8,\n"
    chunks = list(pd.read_csv(io.StringIO(text), chunksize=rows))[::order]
    table = table_of(*(chunk.to_dict("list") if as_lists else chunk for chunk in chunks))
    assert table["note"] == [None, None, "a", None]
    assert table["ok"] == [None, None, True, False]
    np.testing.assert_array_equal(table["count"], [np.nan, np.nan, 7, 8])
    np.testing.assert_array_equal(table["none"], [np.nan] * 4)


@pytest.mark.parametrize("order", [1, -1])
def test_a_push_of_nans_is_missing_beside_any_other_type(table_of, order):
    values = {"day": dt.date.min, "list": [0.5], "d": {"k": 1}, "big": 2**60, "json": [{"k": 1}]}
    pushes = [dict.fromkeys(values, np.nan), {key: [row] for key, row in values.items()}]
    assert table_of(*pushes[::order]).to_pylist() == [dict.fromkeys(values), values][::order]


@pytest.mark.parametrize("order", [1, -1])
def test_times_take_the_finest_unit_of_any_push(table_of, order):
    pushes = []
    for unit, ticks in ("s", [-1, 2]), ("ns", [2 * 10**9, 5]), ("ms", [7, -1000]):
        times = np.array(ticks, f"M8[{unit}]")
        pushes.append({"id": times, "lengths": [[time - np.datetime64(0, "s")] for time in times]})
    table = table_of(*pushes[::order])
    assert (table["id"].dtype, table["lengths"].dtype) == ("M8[ns]", "m8[ns]")
    assert table["id"].tolist() == [-(10**9), 5, 7 * 10**6, 2 * 10**9]
    assert table["lengths"].ravel().tolist() == table["id"].tolist()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [1, 5])
def test_integers_join_decimals(table_of, order, rows):
    prices = [0, Decimal("1.25"), -(2**63), 3, Decimal("3.0")][::order]
    parts = [prices[start : start + rows] for start in range(0, 5, rows)]
    table = table_of(*({"id": part, "pair": [[p, None] for p in part]} for part in parts))
    assert list(map(str, table["id"])) == [f"{-(2**63)}.00", "0.00", "1.25", "3.00"]
    assert pa.table(table)["pair"].to_pylist() == [[price, None] for price in table["id"]]


@pytest.mark.parametrize("has_pyarrow", [True, False])
def test_a_frame_of_pandas_comes_back_with_its_dtypes(table_of, monkeypatch, has_pyarrow):
    times = pd.Series(
        pd.to_datetime(["2024-10-27 00:30:00.000000001", None, "1969-01-01 00:00:00.5"])
    )
    frame = pd.DataFrame(
        {
            "naive": times,
            "seconds": times.dt.as_unit("s"),
            "zoned": times.dt.tz_localize("UTC").dt.tz_convert(PARIS),
            "length": times - times[0],
            "day": [dt.date(2024, 2, 29), None, dt.date.max],
            "price": [Decimal("1.50"), None, Decimal("-20.25")],
            "count": pd.array([2**53 + 1, None, 0], "Int64"),
        }
    )
    kinds = pd.Categorical([2**53 + 1, None, 3])
    if not has_pyarrow:
        monkeypatch.setitem(sys.modules, "pyarrow", None)
    table = table_of({**frame[:1], "kind": kinds[:1]}, {**frame[1:], "kind": kinds[1:]})
    monkeypatch.undo()
    pd.testing.assert_frame_equal(table.to_pandas().drop(columns="kind"), frame)
    assert table["kind"] == [2**53 + 1, None, 3]
    assert table["zoned"] == [frame["zoned"][0], None, frame["zoned"][2]]


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[s]", "M8[ns]", "m8[ms]"])
def test_numpys_times_come_back_as_arrays(table_of, dtype):
    times = np.arange(-3, 3).astype(dtype).reshape(3, 2)
    table = table_of({"x": times, "same": times[0, 0]})
    assert table["x"].dtype == table["same"].dtype == next(iter(table))["x"].dtype == dtype
    assert (table["x"] == times).all()
    assert (table["same"] == times[0, 0]).all()


@pytest.mark.parametrize("order", [1, -1])
def test_decimals_widen_and_several_zones_become_utc(table_of, order):
    prices = [Decimal("100"), Decimal("0.125"), Decimal("-2.5")]
    times = [dt.datetime.fromisoformat(f"2024-01-01T12:00+0{hour}:00") for hour in (1, 2, 3)]
    pushes = [
        {"id": [0], "p": prices[:1], "t": times[:1]},
        {"id": [1, 2], "p": prices[1:], "t": times[1:]},
    ]
    table = pa.table(table_of(*pushes[::order]))
    assert table.schema.types[1:] == [pa.decimal128(6, 3), pa.timestamp("us", "UTC")]
    assert (table["p"].to_pylist(), table["t"].to_pylist()) == (prices, times)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ([EPOCH], [EPOCH.replace(tzinfo=PARIS)], r"timestamp\[us, Europe/Paris\].*timestamp\[us\]"),
        ([EPOCH], [7], r"is i64.*was timestamp\[us\]"),
        (["1"], [Decimal(1)], r"is decimal\(1, 0\).*was text"),
        ([dt.datetime.max], np.array([1], "M8[ns]"), r"is timestamp\[ns\].*timestamp\[us\]"),
        (np.array([1], "M8[ns]"), [dt.datetime.min], r"is timestamp\[us\].*timestamp\[ns\]"),
        (np.ones(1, np.float32), [np.nan], "is f64.*was f32"),
        ([Decimal(1)], [0.5], "is f64.*was decimal"),
        ([None], [EPOCH, EPOCH.date()], "mixes kinds"),
        ([None], [Decimal("NaN")], "push None"),
        ([None], np.array([1], "M8[ps]"), "does not fit"),
        ([None], [[{"dose": Decimal("NaN")}]], "push None"),
    ],
)
def test_values_that_no_one_type_holds_are_refused(first, second, words):
    with muster.open("test") as out:
        out.push(x=first)
        with pytest.raises(muster.Error, match=words):
            out.push(x=second)


def test_extension_types_of_arrow_give_their_values(table_of):
    tensors = np.arange(48).reshape(2, 2, 3, 4)
    turned = tensors.transpose(0, 3, 1, 2)
    plain = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    columns = {
        "plain": plain,
        "turned": pa.ExtensionArray.from_storage(kind, plain.storage),
        "gap": plain.take([None, 1]),
        "flag": pa.array([2, None], pa.bool8()),
    }
    table = table_of(pa.table(columns))
    np.testing.assert_array_equal(table["plain"], tensors, strict=True)
    np.testing.assert_array_equal(table["turned"], turned, strict=True)
    assert [row["gap"] for row in table.to_pylist()] == [None, tensors[1].tolist()]
    assert list(map(repr, table["flag"])) == ["True", "None"]
    with muster.open("test") as out, pytest.raises(muster.Invalid, match="periods"):
        out.push(pa.table(pd.DataFrame({"month": pd.period_range("2020-01", "2020-02", freq="M")})))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", [pa.float64(), pa.string(), pa.timestamp("s")], ids=str)
def test_lists_of_only_nulls_do_not_decide_the_type(table_of, order, kind):
    values = {"text": ["a"], "count": [1], "price": [Decimal("1.5")]}
    blank = dict.fromkeys(values, pa.array([[None]], pa.list_(kind)))
    table = table_of(*[blank, {key: [row] for key, row in values.items()}][::order])
    assert table.to_pylist() == [{key: [None] for key in values}, values][::order]


def test_keys_are_compared_and_ordered_by_value(table_of):
    keys = list(
        map(Decimal, ["10", "-1.5", "9.99", "-1", "0", "-20", "123456789012.5", "0.5", "10.00"])
    )
    table = table_of(*({"id": [key], "x": [[1.5, None]]} for key in keys))
    assert table["id"] == sorted(set(keys))
    days = np.array(["2024-03-01", "1969-01-01", "2024-03-01"], "M8[D]")
    assert table_of({"id": days})["id"].tolist() == sorted(set(days.tolist()))
    with pytest.raises(muster.Error, match="id=2024-03-01"):
        table_of({"id": days, "x": [[0, 0], [1, 1], [0, None]]})


def test_metrics_read_decimals_by_value_and_slice_by_any_type():
    with muster.open("test") as out:
        for price, day in ("0.25", 1), ("1.5", 1), ("1.50", 2), ("-4", 2):
            out.push(
                price=[Decimal(price)],
                day=[dt.date(2024, 1, day)],
                label=day == 1,
                gaps=[[1, None]],
            )
    result = out.result()
    assert result.eval("mean(price)") == -0.75 / 4
    assert result.eval("auroc(price, label)") == 0.625
    for by, sums in [
        ("day", {"2024-01-01": 1.75, "2024-01-02": -2.5}),
        ("price", {"-4.00": -4, "0.25": 0.25, "1.50": 3}),
    ]:
        slices = result.eval({"sum": f"sum(price, by={by})"}).metrics["sum"].slices
        assert {label: part.value for label, part in slices.items()} == sums
    for column, words in ("day", r"holds date\[day\]"), ("gaps", "missing element"):
        with pytest.raises(muster.MetricError, match=words):
            result.eval(f"mean({column})")


def test_ideal_grades_may_be_decimals_but_not_missing():
    with muster.open("test") as out:
        out.push_row(s=[0.1, 0.9], r=[2, 1], exact=[Decimal(2), Decimal(1)], gap=[2, 1, None])
    expected = (1 + 2 / np.log2(3)) / (2 + 1 / np.log2(3))
    assert out.result().eval("ndcg(s, r, ideal=exact)") == pytest.approx(expected)
    with pytest.raises(muster.MetricError, match="missing element"):
        out.result().eval("ndcg(s, r, ideal=gap)")


def test_ranks_agree_on_types_which_outlast_a_restart(serve):
    server = serve("--data-dir", "data")
    for rank, (at, price, marks) in enumerate(
        [
            ("None", "'1.5'", "[None]"),
            ("datetime(2024, 1, 2, tzinfo=timezone.utc)", "'-0.25'", "[1, None]"),
        ]
    ):
        server.run_python(
            f"""
            from datetime import datetime, timezone
            from decimal import Decimal
            with muster.open("val", rank={rank}, world_size=2) as out:
                out.push_row(id={rank}, at={at}, price=Decimal({price}), marks={marks})
            """,
            MUSTER_LAUNCH="one",
        )
    server.wait_for_state("sealed")
    server.stop()

    server = serve("--data-dir", "data")
    columns = server.api("result", name="val")["columns"]
    assert [column["type"] for column in columns] == [
        "i64",
        "timestamp[us, UTC]",
        "decimal(3, 2)",
        "i64",
    ]
    assert wait_until(lambda: server.api("rows", name="val")["rows"]) == [
        [0, None, "1.5", [None]],
        [1, "2024-01-02T00:00:00.000000Z", "-0.25", [1, None]],
    ]


def test_what_numpy_masks_is_missing(table_of):
    grid = np.ma.masked_less(np.int8([[0, 1], [2, 3], [4, 5]]), 3)
    assert table_of({"x": grid})["x"] == [None, [None, 3], [4, 5]]


@pytest.mark.parametrize("producer", [list, pa.array, lambda rows: pl.Series(pa.array(rows))])
@pytest.mark.parametrize("seed", range(3))
def test_an_irregular_list_fits_beside_regular_ones_in_any_batching(table_of, producer, seed):
    rows = [[[0.1, 2.0], [3.0, 4.0]], [[1.5], None], [], [[1.0, None]], None, [[1.0], []], [[], []]]
    chance = random.Random(seed)
    batches = [[row] for row in range(len(rows))]
    batches += [chance.sample(range(len(rows)), 3) for _ in range(3)]  # repeats, which must agree
    chance.shuffle(batches)
    table = table_of(*({"id": ids, "x": producer([rows[i] for i in ids])} for ids in batches))
    assert table["x"] == rows
    assert pa.table(table)["x"][0].as_py() == ["[0.1,2.0]", "[3.0,4.0]"]


def test_a_list_that_differs_from_its_copy_in_json_is_a_conflict(table_of):
    with pytest.raises(muster.Conflict):
        table_of({"id": [0], "x": [[[1], [2]]]}, {"id": [0, 1], "x": [[[1], [3]], [[1], None]]})


def random_records(seed, rows):
    """For each scalar type, a column of lists of structs that have it alone and in a list."""
    chance, columns = random.Random(seed), {"id": pa.array(range(rows))}
    for number, (kind, make) in enumerate(SCALARS):
        item = or_null(make, 0.2)
        lists = [
            [{"x": item(chance), "xs": [item(chance)] * n} for n in range(chance.randint(0, 3))]
            for _ in range(rows)
        ]
        record = pa.struct({"x": kind, "xs": pa.list_(kind)})
        columns[f"records{number}"] = pa.array(lists, pa.list_(record))
    return pa.table(columns)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_lists_of_structs_come_back_from_any_producer(table_of, producer):
    source = random_records(0, 12)
    table = table_of(*map(PRODUCERS[producer], shuffled_parts(source, 0)))
    texts = [json.dumps(each.to_pylist(), default=str) for each in (table, source)]
    assert texts[0] == texts[1]  # which, unlike the values' equality, compares zones and scales
    assert table.to_pandas().to_dict("records") == source.to_pylist()


VISIT = {
    "on": dt.date(2024, 2, 29),
    "at": dt.datetime(2024, 7, 1, 12, tzinfo=PARIS),
    "dose": Decimal("1.50"),
    "took": [dt.timedelta(seconds=1.5), dt.time(8), pd.Timestamp(1), 0.0, 1e300],
    "\x1etdD 1\x1e": "\x1etdD 1\x1e 0E0",  # a user's text, which reads like an encoded date
}
PLAIN_VISIT = (
    '{"on": "2024-02-29", "at": "2024-07-01T10:00:00.000000Z", "dose": 1.50, "took": '
    '["PT1.500000S", "08:00:00.000000", "1970-01-01T00:00:00.000000001", 0.0, 1e+300], '
    '"\\u001etdD 1\\u001e": "\\u001etdD 1\\u001e 0E0"}'
)


def test_a_python_metric_reads_times_and_decimals_in_json_and_by_refuses_them():
    with muster.open("test", metrics={"seen": lambda table: repr(table["visits"])}) as out:
        out.push(x=[1, 2], visits=[[VISIT], []], one=muster.Json(VISIT))
    assert out.result()["seen"] == repr([[VISIT], []])
    assert out.result().table()["one"] == [VISIT, VISIT]
    with pytest.raises(muster.MetricError, match="a column of their own"):
        out.result().eval("mean(x, by=one)")


def test_files_have_plain_json_for_times_and_decimals(table_of):
    table = table_of({"visits": [[VISIT, {}], None], "one": [None, muster.Json(VISIT)]})
    for suffix in "arrow", "parquet", "jsonl", "csv", "safetensors":
        table.save(f"out.{suffix}")
    for read in pa.ipc.open_file("out.arrow").read_all(), pa.parquet.read_table("out.parquet"):
        assert read["visits"].to_pylist() == [[PLAIN_VISIT, "{}"], None]
        assert read["one"].to_pylist() == [None, PLAIN_VISIT]
    plain = json.loads(PLAIN_VISIT)
    with open("out.jsonl") as file:
        assert [json.loads(line)["visits"] for line in file] == [[plain, {}], None]
    with open("out.csv") as file:
        assert json.loads(next(csv.DictReader(file))["visits"]) == [plain, {}]
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert file.get_tensor("one").tobytes().decode() == PLAIN_VISIT
        assert file.get_tensor("one:offsets").tolist() == [0, 0, len(PLAIN_VISIT)]


def test_the_dashboard_has_plain_json_for_times_and_decimals_after_a_restart(serve):
    server = serve("--data-dir", "data")
    server.run_python(
        """
        from datetime import date
        from decimal import Decimal
        with muster.open("val") as out:
            days = muster.Json([date(2024, 2, 29)] * 9999)
            out.push_row(id=0, visits=[{"dose": Decimal("1.50")}], days=days)
        """
    )
    server.wait_for_state("sealed")
    server.stop()

    server = serve("--data-dir", "data")
    [[_, visits, days]] = wait_until(lambda: server.api("rows", name="val")["rows"])
    assert visits == ['{"dose": 1.50}']
    assert days["abridged"] == json.dumps(["2024-02-29"] * 10)[:-1]


@pytest.mark.parametrize("producer", [list, pa.array])
@pytest.mark.parametrize("value", [dt.date(1969, 1, 2), VISIT["at"], Decimal("-1.50")])
def test_irregular_lists_of_times_and_decimals_fit_beside_regular_ones(table_of, producer, value):
    rows = [[[value, None]], [[value], []], [[value], [value]]]
    batches = [[0], [1], [2], [2, 1]]  # the last repeats rows, which must agree
    table = table_of(*({"id": ids, "x": producer([rows[i] for i in ids])} for ids in batches))
    assert repr(table["x"]) == repr(rows)


NOON, NANOSECOND = dt.datetime(2024, 7, 1, 12), pd.Timestamp(1)


@pytest.mark.parametrize("producer", [list, pa.array, pl.Series])
@pytest.mark.parametrize(
    "value, wider",
    [(Decimal("1.5"), Decimal("100.125")), (Decimal(10), Decimal("0.25")), (1, 0.5)],
)
def test_a_repeated_list_of_dicts_agrees_whatever_its_batch_widens_it_to(
    table_of, producer, value, wider
):
    rows = [[{"dose": wider}], [{"dose": value}]]
    table = table_of({"id": [0, 1], "x": producer(rows)}, {"id": [1], "x": producer(rows[1:])})
    assert table["x"] == rows


@pytest.mark.parametrize(
    "value, wider",
    [
        (Decimal("1.5"), Decimal("100.125")),
        (1, Decimal("0.25")),
        (1, 0.5),
        (NOON, NANOSECOND),
        (NOON - EPOCH, NANOSECOND - EPOCH),
        (VISIT["at"], NOON.replace(tzinfo=dt.timezone.utc)),
    ],
)
def test_a_widened_list_agrees_with_its_copy_in_json(table_of, value, wider):
    rows = [[value], [wider], [{}]]
    table = table_of(*({"id": ids, "x": [rows[i] for i in ids]} for ids in ([0, 1], [0, 2])))
    assert table["x"] == rows


@pytest.mark.parametrize(
    "first, second",
    [
        (Decimal("1.5"), Decimal("1.05")),
        (Decimal(10), Decimal(1)),
        (Decimal("1.5"), "1.5"),
        (0.0, -0.0),
        ("1.50", "1.5"),
        ('"1.50', '"1.5'),
        ("a, b", "a,b"),
        (NOON, NOON.replace(tzinfo=dt.timezone.utc)),
        (NOON.date(), "2024-07-01"),
        (EPOCH, NANOSECOND),
    ],
)
@pytest.mark.parametrize("beside", [[], [[{}]]])
def test_values_that_differ_inside_json_are_a_conflict(table_of, first, second, beside):
    with pytest.raises(muster.Conflict):
        table_of(
            {"id": [0, 1][: 1 + len(beside)], "x": [[first], *beside]},
            {"id": [0, 2], "x": [[second], [{}]]},
        )


@pytest.mark.parametrize(
    "typed", ["xxu 1", "x 1", "d:3 1", "d:3,2 1.2.3", "d:3,2 -", "d:3,999999 1", "ttD 1", "tdD 1.5"]
)
def test_a_malformed_typed_value_from_c_is_not_read_as_a_value(typed):
    with pytest.raises(ValueError):
        decode_strings([f"[\x1e{typed}\x1e]".encode()], Type.JSON)
