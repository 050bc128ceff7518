"""muster._convert: a user's values as columns, and a metric's value as JSON."""

import collections
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import muster
from muster._base.column_types import RAGGED, REPEAT, WIDEN, Type
from muster._convert import metric_values
from muster._convert.columns import ColumnBatch, as_columns
from muster._convert.values import simplify


def convert(**values):
    batch = ColumnBatch()
    batch.add(values)
    return batch


def column_of(value):
    (column,) = convert(x=value).columns
    return column


def scalars_of(value):
    """The type of a column of numbers, and its rows with None for those that are missing."""
    column = column_of(value)
    valid = [True] * len(column.data) if column.valid is None else column.valid
    return column.type, [x if ok else None for x, ok in zip(column.data, valid, strict=True)]


class ArrowStream:
    """Offers nothing but Arrow's stream capsule."""

    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self.source.__arrow_c_stream__(requested_schema)


class ArrowArray:
    """Offers nothing but Arrow's array capsules."""

    def __init__(self, source):
        self.source = source

    def __arrow_c_array__(self, requested_schema=None):
        return self.source.__arrow_c_array__(requested_schema)


@pytest.fixture
def without_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)


@pytest.mark.parametrize(
    ("value", "column_type", "flags"),
    [
        ([1, 2], Type.I64, WIDEN),
        ([2**63], Type.U64, 0),
        ([1, 0.5], Type.F64, 0),
        ([1, np.float16(0.5)], Type.F16, 0),
        ([True], Type.BOOL, 0),
        (np.int64([1]), Type.I64, 0),
        (torch.ones(1, dtype=torch.bfloat16), Type.BF16, 0),
        (7, Type.I64, REPEAT | WIDEN),
        ("a", Type.TEXT, REPEAT),
        (None, Type.NULL, REPEAT),
        ([None], Type.NULL, 0),
        ([[1], [2, 3]], Type.I64, RAGGED | WIDEN),
        ([[1, "a"]], Type.JSON, 0),
    ],
)
def test_a_value_gets_its_type_and_flags(value, column_type, flags):
    column = column_of(value)
    assert (column.type, column.flags) == (column_type, flags)


def test_a_contiguous_array_or_tensor_is_not_copied():
    array = np.arange(6, dtype=np.int32).reshape(3, 2)
    for value in array, torch.from_numpy(array):
        column = column_of(value)
        assert np.shares_memory(column.data, array)
        assert column.shape.tolist() == [2]


def test_text_lies_end_to_end_and_a_missing_row_keeps_its_place():
    column = column_of(["é", None, "bc"])
    assert column.data.tobytes() == "ébc".encode()
    assert (column.offsets.tolist(), column.valid.tolist()) == ([0, 2, 2, 4], [True, False, True])


def test_an_empty_row_takes_its_inner_sizes_from_the_others():
    column = column_of([np.ones((2, 4), "f4"), [], None])
    assert (column.type, column.shape.tolist()) == (Type.F32, [[2, 4], [0, 4], [0, 0]])


def test_dicts_nest_and_their_keys_are_escaped():
    names = [column.name for column in convert(d=[{"a.b": 1, 3: {"c\\": 2}}]).columns]
    assert names == ["d", "d.a\\.b", "d.3", "d.3.c\\\\"]


def test_only_the_columns_that_do_not_repeat_count_rows():
    assert convert(a=[1, 2, 3], b=0, c={"d": np.ones(3)}).count_rows() == 3
    assert convert(b=0).count_rows() is None


def test_unequal_lengths_are_an_attribute_of_the_error_and_survive_a_pickle():
    with pytest.raises(muster.Invalid) as caught:
        convert(a=[1], b={"c": [1, 2]}, d=0).count_rows()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.column_lengths) == (muster.Invalid, {"a": 1, "b.c": 2})

    with pytest.raises(muster.Invalid, match='column "a"') as caught:
        convert(a=[object()])
    assert not caught.value.column_lengths


@pytest.mark.parametrize(
    "value",
    [
        pa.array([1, None], pa.int16()),
        pa.chunked_array([[1], [None]], pa.int16()),
        pa.array([1, None], pa.int16()).dictionary_encode(),
        ArrowArray(pa.array([0, 1, None], pa.int16())[1:]),
        ArrowStream(pa.chunked_array([[1], [None]], pa.int16())),
        pl.Series([1, None], dtype=pl.Int16),
        pd.Series([1, None], dtype="Int16"),
    ],
)
def test_a_null_is_a_missing_row_and_leaves_the_type_alone(value):
    assert scalars_of(value) == (Type.I16, [1, None])


@pytest.mark.parametrize("library", [pa.array, pl.Series, pd.Series])
def test_nan_among_floats_is_a_value(library):
    column = column_of(library(np.float32([1, np.nan])))
    assert (column.type, column.valid, np.isnan(column.data[1])) == (Type.F32, None, True)


def test_the_lists_of_polars_keep_their_type():
    column = column_of(pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)))
    assert (column.type, column.shape.tolist()) == (Type.I8, [2])


def test_pandas_and_polars_need_no_pyarrow(without_pyarrow):
    assert scalars_of(pd.Series([1, None], dtype="Int8")) == (Type.I8, [1, None])
    assert list(as_columns(pd.DataFrame([[1]], index=[5]))) == [0]
    assert scalars_of(pl.Series([1, 2], dtype=pl.Int8)) == (Type.I8, [1, 2])
    assert np.isnan(column_of(pl.Series([float("nan")])).data).all()


def test_any_producer_of_arrow_is_read_without_pyarrow(without_pyarrow):
    assert scalars_of(ArrowStream(pl.Series([2**53 + 1, None]))) == (Type.I64, [2**53 + 1, None])
    assert scalars_of(pl.Series([-1, None], dtype=pl.Int128)) == (Type.I64, [-1, None])


def test_a_stream_that_fails_gives_its_message():
    def batches():
        yield pa.record_batch({"a": [1]})
        raise OSError("the disk has gone")

    with pytest.raises(muster.Invalid, match="the disk has gone"):
        as_columns(pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), batches()))


def test_arrow_data_is_released():
    before = pa.total_allocated_bytes()
    simplify(pa.table({"a": pa.chunked_array([["x"], ["y"]])}))
    simplify(pa.array([1, None]))
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    "make",
    [
        lambda columns: collections.namedtuple("Pair", columns)(**columns),
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda columns: ArrowArray(pa.record_batch(columns)),
    ],
)
def test_a_frame_gives_its_columns(make):
    columns = as_columns(make({"n": np.int8([1, 2]), "text": ["a", "b"]}))
    assert list(columns) == ["n", "text"]
    assert scalars_of(columns["n"]) == (Type.I8, [1, 2])
    assert column_of(columns["text"]).data.tobytes() == b"ab"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (pa.array([1]), "not a Int64Array"),
        (pa.table([[1], [2]], ["a", "a"]), "share a name"),
        (torch.ones(2), "not a Tensor"),
    ],
)
def test_what_has_no_named_columns_is_refused(value, words):
    with pytest.raises(muster.Invalid, match=words):
        as_columns(value)


# As release 0.1.0 wrote it into a journal.
STORED_JSON = (
    '{"dict": [["map", 0.5], ["count", 3], [4, "four"], [[5, 6], {"dict": [["ids", '
    '{"dtype": "<i2", "shape": [2], "data": "BwAIAA=="}]]}]]}'
)


def test_a_metrics_json_is_written_and_read_as_journals_hold_it():
    value = {"map": torch.tensor(0.5), "count": 3, 4: "four", (5, 6): {"ids": np.int16([7, 8])}}
    assert metric_values.dumps(value) == STORED_JSON

    read = metric_values.loads(STORED_JSON)
    ids = read.pop((5, 6))["ids"]
    assert (ids.dtype, ids.tolist()) == (np.int16, [7, 8])
    assert read == {"map": 0.5, "count": 3, 4: "four"}


def test_the_numbers_in_a_value_are_found_at_any_depth():
    value = {"a": 1, "b": {2: 0.5, "array": np.ones(1), "text": "x"}}
    assert list(metric_values.find_numbers(value)) == [(("a",), 1), (("b", 2), 0.5)]
    assert list(metric_values.find_numbers(0.25)) == [((), 0.25)]


def test_a_polars_frame_converts_as_its_columns_do(without_pyarrow):
    objects = pl.Series([np.ones(2)], dtype=pl.Object)
    small = pl.Series([[1, 2]], dtype=pl.Array(pl.Float32, 2))
    columns = as_columns(pl.DataFrame({"objects": objects, "small": small}))
    assert column_of(columns["objects"]).data.tolist() == [1, 1]
    assert column_of(columns["small"]).type == Type.F32


def test_a_row_of_pandas_is_refused_as_a_push():
    with pytest.raises(muster.Invalid, match="not a Series"):
        as_columns(pd.DataFrame({"n": [1], "text": ["x"]}).iloc[0])
