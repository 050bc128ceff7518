import collections
import dataclasses
import enum
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import muster


class Producer:
    """Offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Subclass(torch.Tensor):
    pass


GRID = [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (torch.tensor(GRID), "i8"),
        (torch.tensor([[0, 3], [1, 4], [2, 5]], dtype=torch.int16).T, "i2"),
        (torch.tensor(GRID, dtype=torch.float32, requires_grad=True) * 1, "f4"),
        (torch.nn.Parameter(torch.tensor(GRID, dtype=torch.float16)), "f2"),
        (torch.tensor(GRID, dtype=torch.bfloat16), "f4"),
        (torch.tensor([[9, 9, 9], *GRID], dtype=torch.uint8)[1:], "u1"),
        (torch.tensor(GRID).to_sparse(), "i8"),
        (torch.tensor(GRID).as_subclass(Subclass), "i8"),
        (torch.complex(torch.zeros(2, 3), -torch.tensor(GRID).float()).conj().imag, "f4"),
        (np.array(GRID, ">i4"), "i4"),
        (np.array(GRID, "f8", order="F"), "f8"),
        (np.array(GRID[::-1], "u8")[::-1], "u8"),
        (np.array(GRID, object), "i8"),
        (Producer(np.array(GRID, "i1")), "i1"),
        (Producer(np.array(GRID, "f4", order="F")), "f4"),
        (OldProducer(np.array(GRID, "u2")), "u2"),
        (GRID, "i8"),
        (((0, 1, 2), range(3, 6)), "i8"),
        (list(torch.tensor(GRID, dtype=torch.int32)), "i4"),
        ([[np.float32(x) for x in row] for row in GRID], "f4"),
    ],
)
def test_numbers_come_back_whatever_held_them(table_of, value, dtype):
    column = table_of({"x": value})["x"]
    assert column.tolist() == GRID
    assert column.dtype == dtype


def test_a_lazily_negated_scalar_keeps_its_sign(table_of):
    assert table_of({"x": torch.tensor(1 + 2j).conj().imag})["x"].tolist() == [-2]


def test_bf16_stays_bf16_in_torch(table_of):
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    column = table_of({"x": bits.view(torch.bfloat16)}).torch("x")
    assert column.dtype == torch.bfloat16
    assert torch.equal(column.view(torch.int16), bits)


class Colour(str, enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (["é", "", "a\0b"], ["é", "", "a\0b"]),
        ([b"\xff", bytearray(b"\0")], [b"\xff", b"\0"]),
        (np.array(["a", "bc"]), ["a", "bc"]),
        (np.array([b"a", b"bc"]), [b"a", b"bc"]),
        (np.array(["a", None], object), ["a", None]),
        (np.array(["a", "bc"], np.dtypes.StringDType()), ["a", "bc"]),
        ([Path("a/b"), Colour.RED], ["a/b", "red"]),
        ([1, None, 3], [1, None, 3]),
        ([None, None], [None, None]),
        ([True, None], [True, None]),
        ([2**64 - 1, 0], [2**64 - 1, 0]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (pd.Series([0.5, 1.5], index=[7, 3]), [0.5, 1.5]),
        (pa.array([1, None]), [1, None]),
        (pd.Series(["a", np.nan], dtype=object), ["a", None]),
        (torch._neg_view(torch.tensor([1.0, 2.0])), [-1, -2]),
        (pa.array(["a", "b"]), ["a", "b"]),
        ([[5, 6], [7, 8, 9, 10], []], [[5, 6], [7, 8, 9, 10], []]),
        ([[], None, [1, 2.5]], [[], None, [1.0, 2.5]]),
        ([torch.ones(1, 2), torch.tensor([]), None], [[[1, 1]], [], None]),
        ([["a", "b"], [], ["c"]], [["a", "b"], [], ["c"]]),
        ([{"a": 1, "b": {"c": "x"}}, {"a": 2}], [{"a": 1, "b": {"c": "x"}}, {"a": 2, "b": None}]),
        ([{"a.b": 1, "c\\": 2}, None], [{"a.b": 1, "c\\": 2}, None]),
        ([{}, {}], [{}, {}]),
        ([[{"word": "x", "p": np.float32(0.5)}], []], [[{"word": "x", "p": 0.5}], []]),
        ([[(0, 3, "PER")], [[1], [2, 3]]], [[[0, 3, "PER"]], [[1], [2, 3]]]),
        ([muster.Json({"a": [1]}), muster.Json("b")], [{"a": [1]}, "b"]),
    ],
)
def test_rows_of_every_kind_come_back_equal(table_of, value, expected):
    assert [row["x"] for row in table_of({"x": value}).to_pylist()] == expected


def test_scalars_repeat_and_alone_make_one_row(table_of):
    scalars = {
        "a": 1,
        "b": 0.5,
        "c": "x",
        "d": torch.tensor(2),
        "e": np.int8(3),
        "f": None,
        "g": True,
    }
    row = {"a": 1, "b": 0.5, "c": "x", "d": 2, "e": 3, "f": None, "g": True}
    table = table_of({"n": [7, 8], **scalars}, {"n": 9, **scalars})
    assert table.to_pylist() == [{"n": n, **row} for n in (7, 8, 9)]


def test_a_dict_of_columns_nests(table_of):
    Pair = collections.namedtuple("Pair", "low high")
    Output = dataclasses.make_dataclass("Output", ["loss", "range"])
    table = table_of({"out": Output(torch.ones(2), Pair([0, 1], 5)), "per_class": {0: [1, 2]}})
    assert table["out"]["range"]["low"].tolist() == table["out.range.low"].tolist() == [0, 1]
    assert table["out"][1] == {"loss": 1, "range": {"low": 1, "high": 5}}
    assert table["per_class"] == [{"0": 1}, {"0": 2}]


def test_push_row_makes_one_record_of_anything(table_of):
    rows = [{"tokens": [1, 2, 3], "box": torch.ones(2, 2), "name": "a"}, {"tokens": []}]
    assert table_of(rows=rows).to_pylist() == [
        {"tokens": [1, 2, 3], "box": [[1, 1], [1, 1]], "name": "a"},
        {"tokens": [], "box": None, "name": None},
    ]


@pytest.mark.parametrize("batches", [([1, 2], [0.5]), ([0.5], [1, 2])])
def test_whole_numbers_widen_when_another_batch_is_fractional(table_of, batches):
    column = table_of(*({"x": batch} for batch in batches))["x"]
    assert (column.dtype, column.tolist()) == (np.float64, [*batches[0], *batches[1]])


def test_empty_batches_are_ignored_whatever_their_type(table_of):
    table = table_of({"x": torch.tensor([])}, {"x": torch.tensor([4])}, {"x": []})
    assert (table["x"].dtype, len(table)) == (np.int64, 1)


def test_a_tensor_may_be_reused_at_once():
    reused = torch.zeros(3)
    with muster.open("test") as out:
        for _ in range(3):
            out.push(x=reused.add_(1))
    assert out.result().table()["x"].tolist() == [1] * 3 + [2] * 3 + [3] * 3


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"a": torch.ones(2), "b": np.ones(3)}, 'column "a" has 2 rows, but "b" has 3'),
        ({"a": [1], "b": {"c": [1, 2]}}, 'but "b.c" has 2'),
        ({"x": torch.ones(1, dtype=torch.float64)}, 'column "x" is f64 on rank 0, but was f32'),
        ({"a": [object()]}, 'column "a": Muster cannot carry a object'),
        ({"a": (n for n in [1])}, "cannot carry a generator"),
        ({"a": torch.ones(1, dtype=torch.complex64)}, 'column "a"'),
        ({"a": np.array([1], "m8[M]")}, "no fixed length"),
        ({"a": torch.ones(1, device="meta")}, 'column "a"'),
        ({"a": [1, "one"]}, "it mixes"),
        ({"a": [2**53 + 1, 0.5]}, "too large to widen exactly"),
        ({"a": 2**64}, "does not fit 64 bits"),
        ({"a": [1, [2]]}, "some rows have 1 dimensions"),
        ({"a": [{"b": 1}, 2]}, "muster.Json"),
        ({"a": "\ud800"}, "push it as bytes"),
        ({"a\0": 1}, "no control characters"),
        ({"id": [0]}, "earlier pushes had none"),
        ({"keep": [True]}, 'mask="keep"'),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "share a name"),
        ({}, "at least one column"),
        ([1, 2], "keywords or a mapping"),
    ],
)
def test_a_bad_push_is_refused_by_name_and_leaves_nothing(columns, words):
    with muster.open("test") as out:
        out.push(x=torch.ones(1))
        with pytest.raises(muster.Invalid, match=words):
            out.push(columns)
    assert out.result().table().to_pylist() == [{"x": 1}]


@pytest.mark.parametrize(
    "ids", [[2, None], [None, None], None, [0.5, 1.5], [[2], [3]], [b"a", b"b"], ["a", "b" * 4097]]
)
def test_a_bad_key_is_refused_at_its_push_and_the_rank_goes_on(ids):
    with muster.open("test") as out:
        with pytest.raises(muster.Invalid, match="key"):
            out.push(id=ids, x=["a", "b"])
        out.push(id=[1], x=[5])
    assert out.result().table().to_pylist() == [{"id": 1, "x": 5}]


def test_the_mask_is_the_column_that_open_names(table_of):
    rows = {"keep": [True, False], "valid": [False, True]}
    assert table_of(rows, mask="keep").to_pylist() == [{"valid": False}]
    assert table_of(rows, mask="valid").to_pylist() == [{"keep": False}]
    assert table_of(rows, mask=None)["keep"].tolist() == [True, False]
    with pytest.raises(muster.Invalid, match="a bool column's name"):
        muster.open("test", mask=True)


def test_a_dict_that_holds_itself_is_refused(table_of):
    loop = {}
    loop["again"] = loop
    with pytest.raises(muster.Invalid, match="nested more than 16"):
        table_of(loop)


def test_plain_tensors_are_pushed_without_running_python_or_keeping_them():
    ids, score, calls = np.arange(4), torch.rand(4, requires_grad=True), []
    references = sys.getrefcount(ids), sys.getrefcount(score)
    with muster.open("test") as out:
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        out.push(id=ids, score=score, epoch=3)
        sys.setprofile(None)
    assert not calls
    assert (sys.getrefcount(ids), sys.getrefcount(score)) == references
    assert out.result().table()["score"].tolist() == score.tolist()


def test_a_missing_value_does_not_change_a_columns_type(table_of):
    batches = [pa.array([1], pa.float32()), pa.array([2, None], pa.float32())]
    table = table_of(*({"x": x} for x in [*batches, pd.Series([None, 3], dtype="Float32")]))
    assert (table["x"], pa.table(table)["x"].type) == ([1, 2, None, None, 3], pa.float32())
