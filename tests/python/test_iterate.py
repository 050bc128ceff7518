import pytest
import torch
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

import muster

DATA = torch.arange(23) * 10


def evaluate(loader, open_options=None, **options):
    with muster.open("test", **open_options or {}) as out:
        for batch in out.iterate(loader, **options):
            out.push(x=batch)
    return out.result().table()


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": None},
        {"batch_size": 4, "shuffle": True},
        {"batch_size": 2, "shuffle": True, "num_workers": 2, "prefetch_factor": 3},
        {"batch_size": 4, "sampler": DistributedSampler(DATA, 1, 0)},
    ],
)
def test_ids_are_the_samples_indices(options):
    table = evaluate(DataLoader(DATA, **options))
    assert table.keys() == ["id", "x"]
    assert table["id"].tolist() == list(range(23))
    assert table["x"].tolist() == DATA.tolist()


def test_persistent_workers_serve_pass_after_pass_even_after_a_break():
    loader = DataLoader(DATA, 2, shuffle=True, num_workers=1, persistent_workers=True)
    sampler = loader.batch_sampler
    with muster.open("test") as out:
        next(out.iterate(loader))
    for _ in range(2):
        assert evaluate(loader)["x"].tolist() == DATA.tolist()
        assert sorted(torch.cat(list(loader)).tolist()) == DATA.tolist()
    assert loader.batch_sampler is sampler


def test_the_order_of_a_shuffled_loader_is_not_disturbed():
    loader = DataLoader(DATA, 4, shuffle=True)
    torch.manual_seed(0)
    plain = torch.cat(list(loader))
    torch.manual_seed(0)
    with muster.open("test") as out:
        assert torch.equal(torch.cat(list(out.iterate(loader))), plain)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 2, "sampler": SubsetRandomSampler([3, 9, 20])},
        {"batch_size": 5, "sampler": WeightedRandomSampler(torch.ones(23), 40)},
        {"batch_sampler": [[5, 1], [7], [2, 2, 0]]},
    ],
)
def test_any_sampler_gives_ids_but_an_unknown_count_is_said(options):
    with pytest.warns(muster.MusterWarning, match="pass expected_rows="):
        table = evaluate(DataLoader(DATA, **options))
    assert table["x"].tolist() == (table["id"] * 10).tolist()


def test_rows_lost_to_drop_last_are_named():
    loader = DataLoader(DATA, 5, drop_last=True)
    with pytest.raises(muster.Incomplete, match="missing ids 20-22") as caught:
        evaluate(loader)
    assert (caught.value.missing_ids, caught.value.missing_ranks) == ([20, 21, 22], [])
    assert len(evaluate(loader, expect=False)) == 20


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


class Skipping(DataLoader):
    def __iter__(self):
        return iter(list(super().__iter__())[::-1])


@pytest.mark.parametrize(
    ("loader", "words"),
    [
        (DataLoader(Stream(), 4), "an iterable dataset has no indices"),
        (DATA.split(4), "a tuple is not a DataLoader"),
        (Skipping(DATA, 4), "in its own way"),
        (DataLoader(DATA, 4, num_workers=1, in_order=False), "in_order=False"),
    ],
)
def test_where_ids_cannot_be_known_it_says_so_once(loader, words):
    with pytest.warns(muster.MusterWarning, match=words) as warnings:
        table = evaluate(loader)
    assert (len(warnings), table.keys(), len(table)) == (1, ["x"], 23)
    assert warnings[0].filename == __file__


def test_a_push_that_does_not_match_its_batch_is_refused_and_may_bring_ids():
    with muster.open("test") as out:
        for batch in out.iterate(DataLoader(DATA, 4), expect=False):
            with pytest.raises(muster.Invalid, match="cannot say which is which"):
                out.push(x=batch[1:])
            out.push(id=out.ids[1:], x=batch[1:])
    assert out.result().rows == 17


def test_a_batch_is_not_given_its_ids_twice():
    with muster.open("test") as out:
        for batch in out.iterate(DataLoader(DATA, 4)):
            out.push(x=batch)
            with pytest.raises(muster.Invalid, match="pushed already"):
                out.push(y=batch)
    assert out.result().rows == 23


@pytest.mark.parametrize("key", ["id", "name"])
def test_rows_with_keys_of_their_own_are_still_counted(key):
    with muster.open("test", key=key) as out:
        for batch in out.iterate(DataLoader(DATA, 5, drop_last=True)):
            out.push({key: batch})
    with pytest.raises(muster.Incomplete, match="20 distinct rows, not the 23"):
        out.result()


def test_reading_ahead_is_said_to_lose_the_ids():
    with muster.open("test") as out:
        batches = out.iterate(DataLoader(DATA, 4))
        assert len(batches) == 6
        with pytest.warns(muster.MusterWarning, match="read ahead"):
            out.push(x=torch.cat(list(batches)))
