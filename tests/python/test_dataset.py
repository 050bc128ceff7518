"""The Dataset object itself."""

import gc
import sys
import weakref

import numpy as np
import pytest
from torch.utils.data import DataLoader

import muster


@pytest.mark.parametrize(
    ("options", "key"),
    [({}, ("id",)), ({"key": None}, ()), ({"key": "a"}, ("a",)), ({"key": ["a", "b"]}, ("a", "b"))],
)
def test_key_names_the_columns(options, key):
    with muster.open("test", **options) as out:
        assert out.key == key


def test_expect_overrides_the_count_that_iterate_found():
    with muster.open("test") as out:
        for batch in out.iterate(DataLoader(range(5), 2, drop_last=True)):
            out.push(x=batch)
        with pytest.raises(muster.Invalid, match="rows must be a whole number"):
            out.expect(-1)
        out.expect(4)
    assert out.result().rows == 4


def test_a_push_that_takes_its_ids_from_iterate_runs_no_python():
    calls = []
    with muster.open("test") as out:
        for batch in out.iterate(DataLoader(range(4), 2)):
            sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
            out.push(x=batch)
            sys.setprofile(None)
    assert (calls, out.result().table()["id"].tolist()) == ([], [0, 1, 2, 3])


def test_push_works_through_the_class_and_takes_any_name_as_a_keyword():
    with muster.open("test") as out:
        muster.Dataset.push(out, {"self": np.ones(1)}, columns=["a"], handle=2, session=3)
    row = {"self": 1, "columns": "a", "handle": 2, "session": 3}
    assert out.result().table().to_pylist() == [row]


def test_a_finished_dataset_is_freed_at_once_and_a_cycle_through_its_loader_later():
    class Data(list):
        pass

    def evaluate(data, refers_back):
        with muster.open("test") as out:
            data.out = out if refers_back else None
            for batch in out.iterate(DataLoader(data)):
                out.push(x=batch)
        return weakref.ref(out), weakref.ref(data)

    gc.disable()
    try:
        assert evaluate(Data([1]), False)[0]() is None
        out, data = evaluate(Data([1]), True)
    finally:
        gc.enable()
    gc.collect()
    assert (out(), data()) == (None, None)
