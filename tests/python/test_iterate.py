"""`iterate` in one process: each row's id, and the samples that no push got."""

import gc
import itertools
import multiprocessing

import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from tqdm import tqdm

import muster
from harness import DEADLINE_SECONDS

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


def test_persistent_workers_end_with_their_loader_and_wait_for_no_garbage_collection():
    loader = DataLoader(DATA, 4, num_workers=1, persistent_workers=True)
    gc.disable()
    try:
        evaluate(loader)
        (worker,) = loader._iterator._workers
        del loader
        assert not worker.is_alive()
    finally:
        gc.enable()


def test_the_order_of_a_shuffled_loader_is_not_disturbed():
    loader = DataLoader(DATA, 4, shuffle=True)
    torch.manual_seed(0)
    plain = torch.cat(list(loader))
    torch.manual_seed(0)
    with muster.open("test") as out:
        assert torch.equal(torch.cat(list(out.iterate(loader))), plain)


def test_batches_that_overtake_one_another_keep_their_ids():
    overtaken = multiprocessing.Event()

    class FirstIsLate(list):
        def __getitem__(self, index):
            assert index > 0 or overtaken.wait(DEADLINE_SECONDS)
            return DATA[index]

    firsts = []
    with muster.open("test") as out:
        for batch in out.iterate(DataLoader(FirstIsLate(DATA), 4, num_workers=2, in_order=False)):
            firsts.append(batch[0].item())
            out.push(x=batch)
            overtaken.set()
    assert firsts[0] == 40
    assert out.result().table()["x"].tolist() == DATA.tolist()


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({"batch_size": 2, "sampler": SubsetRandomSampler([3, 9, 20])}, [3, 9, 20]),
        ({"batch_size": 5, "sampler": WeightedRandomSampler([0, 1, 0, 0, 1], 99)}, [1, 4]),
        ({"batch_sampler": [[5, 1], [7], [2, 2, 0]]}, [0, 1, 2, 5, 7]),
        ({"batch_size": 2, "sampler": [4, 3, 2, 1], "drop_last": True}, [1, 2, 3, 4]),
    ],
)
def test_any_sampler_gives_the_samples_that_it_chose_once_each(options, ids):
    table = evaluate(DataLoader(DATA, **options))
    assert (table["id"].tolist(), table["x"].tolist()) == (ids, DATA[ids].tolist())


def test_rows_lost_to_drop_last_are_named():
    loader = DataLoader(DATA, 5, drop_last=True)
    with pytest.raises(muster.Incomplete, match="missing ids 20-22") as caught:
        evaluate(loader)
    assert (caught.value.missing_ids, caught.value.missing_ranks) == ([20, 21, 22], [])
    assert len(evaluate(loader, expect=False)) == 20


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


class OwnBatches:
    """A batch sampler that drops its short last batch."""

    drop_last = True

    def __iter__(self):
        return iter(BatchSampler(range(23), 5, drop_last=True))


DROPPING_LOADERS = {
    "default sampler": DataLoader(DATA, 5, drop_last=True),
    "own sampler": DataLoader(DATA, 5, sampler=list(range(23)), drop_last=True),
    "torch's batch sampler": DataLoader(DATA, batch_sampler=BatchSampler(range(23), 5, True)),
    "own batch sampler": DataLoader(DATA, batch_sampler=OwnBatches()),
    "stream": DataLoader(Stream(), 5, drop_last=True),
    "stream in a worker": DataLoader(Stream(), 5, drop_last=True, num_workers=1),
    "wrapped": tqdm(DataLoader(DATA, 5, drop_last=True), disable=True),
}
# By name: the key, and the pushes for a batch.
LOOPS = {
    "no ids": ((), lambda x: [{"x": x}]),
    "own ids": ((), lambda x: [{"id": x + 1}]),
    "text key": ("name", lambda x: [{"name": [str(value) for value in x.tolist()]}]),
    "composite key": (("id", "draw"), lambda x: [{"id": x, "draw": n} for n in range(2)]),
    "key=None": (None, lambda x: [{"x": x}]),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("loader", DROPPING_LOADERS)
def test_drop_last_is_seen_with_any_sampler_and_key_and_costs_no_other_row(loader, loop):
    key, pushes = LOOPS[loop]
    rows = 20 * len(pushes(DATA))

    def run(**options):
        with muster.open("test", key=key) as out:
            for batch in out.iterate(DROPPING_LOADERS[loader], **options):
                for push in pushes(batch):
                    out.push(push)
        return out

    out = run()
    with pytest.raises(muster.Incomplete, match=r"left out 3 samples|20 distinct rows, not the 23"):
        out.result()
    assert out.result(partial=True).rows == run(expect=False).result().rows == rows


@pytest.mark.parametrize("key", [(), ("id", "draw"), None])
@pytest.mark.parametrize("sampler", [None, range(23)])
@pytest.mark.parametrize("leaves", [True, False])
def test_a_loop_that_ends_early_or_skips_a_batch_is_incomplete(key, sampler, leaves):
    with muster.open("test", key=key) as out:
        for step, batch in enumerate(out.iterate(DataLoader(DATA, 4, sampler=sampler))):
            if step == 2 and leaves:
                break
            if step != 2:
                out.push(x=batch, draw=0)
    with pytest.raises(muster.Incomplete):
        out.result()
    assert out.result(partial=True).rows == (8 if leaves else 19)


@pytest.mark.parametrize("key", [("id", "draw"), None])
@pytest.mark.parametrize("skipped", [0, 2, 5])
def test_a_skipped_batch_is_missed_where_each_sample_makes_several_rows(key, skipped):
    with muster.open("test", key=key) as out:
        for step, batch in enumerate(out.iterate(DataLoader(DATA, 4))):
            for draw in range(0 if step == skipped else 3):
                out.push(x=batch, draw=draw)
    with pytest.raises(muster.Incomplete, match="nothing was pushed for some of the batches"):
        out.result()


@pytest.mark.parametrize(
    ("key", "draws", "skipped"),
    [(None, 4, [1]), (None, 4, [3]), (None, 2, [2, 3]), (("id", "draw"), 2, [0, 2])],
)
def test_a_skipped_batch_is_missed_even_if_the_rows_divide_among_the_samples(key, draws, skipped):
    with muster.open("test", key=key) as out:
        for step, batch in enumerate(out.iterate(DataLoader(DATA[:16], 4))):
            for draw in range(0 if step in skipped else draws):
                out.push(x=batch, draw=draw)
    with pytest.raises(muster.Incomplete, match="nothing was pushed for some of the batches"):
        out.result()


@pytest.mark.parametrize("draws", [1, 3])
def test_a_loop_may_push_several_batches_together(draws):
    with muster.open("test", key=("id", "draw")) as out:
        waiting = []
        for step, _ in enumerate(out.iterate(DataLoader(DATA, 4))):
            waiting += out.ids.tolist()
            if step in (0, 2, 5):
                for draw in range(draws):
                    out.push(id=waiting, draw=draw)
                waiting = []
    assert out.result().rows == 23 * draws


@pytest.mark.parametrize("draws", [1, 3])
def test_a_loop_may_push_each_batch_during_the_next(draws):
    with muster.open("test", key=None) as out:
        earlier = None
        for batch in itertools.chain(out.iterate(DataLoader(DATA, 4)), [None]):
            if earlier is not None:
                out.push(x=earlier.repeat(draws))
            earlier = batch
    assert out.result().rows == 23 * draws


@pytest.mark.parametrize("key", [("id", "box"), None])
def test_a_batch_whose_samples_make_no_rows_is_not_missing(key):
    with muster.open("test", key=key) as out:
        for batch in out.iterate(DataLoader(DATA, 4)):
            found = (batch % 90 == 0).numpy()
            out.push(id=out.ids[found], box=0)
    assert out.result().table()["id"].tolist() == [0, 9, 18]


def test_a_distributed_sampler_for_more_ranks_than_there_are_is_incomplete():
    loader = DataLoader(DATA, 4, sampler=DistributedSampler(DATA, 2, 0))
    for key in [(), None]:
        with pytest.raises(muster.Incomplete, match=r"not the 23|into 2 shards for 1 rank"):
            evaluate(loader, {"key": key})


class Reversing(DataLoader):
    def __iter__(self):
        return iter(list(super().__iter__())[::-1])


class Prefetcher:
    """Holds a DataLoader, reads one batch ahead, and yields copies."""

    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        for batch, _ in itertools.pairwise(itertools.chain(self.loader, [None])):
            yield batch.clone()


@pytest.mark.parametrize(
    "loader",
    [
        Reversing(DATA, 4),
        Prefetcher(DataLoader(DATA, 4, shuffle=True)),
        tqdm(Prefetcher(Reversing(DATA, 4, shuffle=True, num_workers=1)), disable=True),
    ],
)
def test_subclasses_and_wrappers_give_the_samples_indices(loader):
    table = evaluate(loader)
    assert (table["id"].tolist(), table["x"].tolist()) == (list(range(23)), DATA.tolist())


def test_a_wrapper_that_leaves_out_batches_is_incomplete():
    class EveryOther(DataLoader):
        def __iter__(self):
            return itertools.islice(super().__iter__(), 0, None, 2)

    with pytest.raises(muster.Incomplete, match="skipped some of its batches"):
        evaluate(EveryOther(DATA, 4, sampler=range(23)))


class Flipping(DataLoader):
    def __iter__(self):
        return (batch.flip(0) for batch in super().__iter__())


@pytest.mark.parametrize(
    ("loader", "words"),
    [
        (DataLoader(Stream(), 4), "an iterable dataset has no indices"),
        (DATA.split(4), "a tuple is not a DataLoader"),
        (Flipping(DATA, 4), "a Flipping makes its batches in its own way"),
    ],
)
def test_where_ids_cannot_be_known_rows_have_none_and_a_key_that_needs_them_is_refused(
    loader, words
):
    table = evaluate(loader)
    assert (table.keys(), sorted(table["x"].tolist())) == (["x"], DATA.tolist())
    with pytest.raises(muster.Invalid, match=words):
        evaluate(loader, {"key": "id"})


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


def test_a_loop_may_collect_its_batches_and_push_them_at_once():
    with muster.open("test") as out:
        batches = out.iterate(DataLoader(DATA, 4))
        assert len(batches) == 6
        out.push(x=torch.cat(list(batches)))
    assert out.result().table().to_pylist() == [{"x": x} for x in DATA.tolist()]


def test_a_loop_that_reads_ahead_is_refused_and_gives_no_result():
    out = muster.open("test")
    with pytest.raises(muster.Invalid, match="read ahead"), out:
        for batch in Prefetcher(out.iterate(DataLoader(DATA[:20], 4))):
            out.push(x=batch)
    with pytest.raises(muster.Incomplete):
        out.result()


def test_loaders_of_one_dataset_share_its_ids_and_those_of_another_need_their_own():
    with muster.open("test") as out:
        for half in [range(10), range(10, 23)]:
            for batch in out.iterate(DataLoader(DATA, 4, sampler=half)):
                out.push(x=batch)
        for batch in out.iterate(DataLoader(DATA + 230, 4)):
            with pytest.raises(muster.Invalid, match="indices of another dataset"):
                out.push(x=batch)
            out.push(id=out.ids + 23, x=batch)
    assert out.result().table()["x"].tolist() == list(range(0, 460, 10))
