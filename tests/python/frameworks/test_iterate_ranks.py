"""Loops on several ranks, with torch's and Accelerate's loaders: padding, shards and keys."""

import itertools
import random

import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset
from transformers.trainer_pt_utils import ShardSampler

import muster

DATA = torch.tensor([10.0, 1, 2, 3, 4, 5, 3])  # its mean is 4, and padding repeats the 10


class Stream(IterableDataset):
    def __init__(self, values):
        self.values = values

    def __iter__(self):
        return iter(self.values)


class Noisy(torch.utils.data.Dataset):
    def __init__(self, values):
        self.values, self.loads = values, 0

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        self.loads += 1
        return self.values[index] + random.SystemRandom().random()


class Lazy(torch.utils.data.Dataset):
    def __init__(self, load, length):
        self.load, self.length = load, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.load(index)


def sharded(data=DATA, kind=DataLoader, drop_last=False):
    return kind(data, 2, sampler=DistributedSampler(data, shuffle=False, drop_last=drop_last))


def evaluate(loader, columns=lambda x: {"x": x}, **options):
    """The mean and the count of rows."""
    with muster.open("test", "mean(x)", **options) as out:
        for batch in out.iterate(loader):
            out.push(columns(batch))
    return out.result()["mean"], out.result().rows


def prepared(loader, **settings):
    config = DataLoaderConfiguration(**settings)
    return Accelerator(cpu=True, dataloader_config=config).prepare(loader)


@pytest.mark.parametrize("ranks", [2, 3])
def test_padding_counts_once_under_any_key_even_if_its_outputs_differ(on_ranks, ranks):
    class Copying(DataLoader):
        def __iter__(self):
            return (batch.clone() for batch in super().__iter__())

    def columns(x):
        return {"x": x, "draw": 0, "sampled": [f"by rank {dist.get_rank()}"] * len(x)}

    def run():
        keys, kinds = [(), "id", ("id", "draw"), None], [DataLoader, Copying]
        return {
            evaluate(sharded(kind=kind), columns, key=key, on_conflict="error")
            for key, kind in itertools.product(keys, kinds)
        }

    assert on_ranks(ranks, run) == [{(4, 7)}] * ranks


def test_a_batchs_mean_is_refused_only_if_padding_is_in_it(on_ranks):
    def means(x):
        return {"x": x.mean(), "value": x}

    def run():
        for key in [(), None]:
            with pytest.raises(muster.MetricError, match="padding"):
                evaluate(sharded(), means, key=key)
        with pytest.raises(muster.Invalid, match="repeats samples as padding"):
            evaluate(sharded(), lambda x: {"x": x.mean()}, key=None)
        return evaluate(sharded(DATA[1:]), means)

    assert on_ranks(2, run) == [(3, 6)] * 2


def test_rows_with_no_key_are_refused_at_the_first_push_and_each_cure_works(on_ranks):
    def run():
        own = DATA[dist.get_rank() :: 2]
        with muster.open("test", "mean(x)") as out:
            for value in [own, own.tolist(), 1.0]:  # in C, and through Python
                with pytest.raises(muster.Invalid, match=r'no key.*"id".*iterate.*key=None'):
                    out.push(x=value)
            out.push(id=range(dist.get_rank(), 7, 2), x=own)
        stream = DataLoader(Stream(own), 2)
        with pytest.raises(muster.Invalid, match="an iterable dataset has no indices"):
            evaluate(stream)
        cured = evaluate(stream, key=None), evaluate(stream, expected_rows=7)
        return (out.result()["mean"], out.result().rows), *cured

    assert on_ranks(2, run) == [((4, 7),) * 3] * 2


def test_ranks_with_datasets_of_their_own_are_not_taken_for_replicas(on_ranks):
    def run():
        rank = dist.get_rank()
        part = DATA[1:].chunk(2)[rank]
        own = DataLoader(part, 2)
        with pytest.raises(muster.Conflict, match="if each has a dataset of its own"):
            evaluate(DataLoader(Lazy(part.__getitem__, 3), 2))
        for columns in (lambda x: {"x": x}, lambda x: {"x": x > 0}):  # which all agree
            with pytest.raises(muster.Incomplete, match="if each has a dataset of its own"):
                evaluate(own, columns)
        for draw in (0, "first"):  # in C, and through Python
            with pytest.raises(muster.Conflict, match=r"dataset that they came from.*of its own"):
                evaluate(own, lambda x, draw=draw: {"x": x > 0, "draw": draw}, key=("id", "draw"))
        replicas = evaluate(DataLoader(DATA, 2), lambda x: {"x": x, "n": 0}, key=("id", "n"))
        assert replicas == (4, 7)
        tasks = evaluate(own, lambda x: {"x": x, "task": rank}, key=("task", "id"))
        return evaluate(own, key=None), tasks, evaluate(DataLoader(DATA, 2))

    assert on_ranks(2, run) == [((3, 6), (3, 6), (4, 7))] * 2


def test_ranks_can_say_that_they_store_the_same_samples_differently(on_ranks):
    def run():
        rank = dist.get_rank()
        with muster.open("sharded") as first:
            for batch in first.iterate(sharded(DATA + rank), expect=False):
                first.push(x=batch)
        with muster.open("strided") as second:
            for batch in second.iterate(DataLoader(DATA + rank, 2, sampler=range(rank, 7, 2))):
                second.push(id=second.ids, x=batch)
        return first.result().rows, second.result().rows

    assert on_ranks(2, run) == [(7, 7)] * 2


def test_a_dataset_that_stores_what_it_loads_is_the_same_on_all_ranks(on_ranks):
    class Remembering(Lazy):
        def __getitem__(self, index):
            self.loaded[index] = super().__getitem__(index)
            return self.loaded[index]

    def run():
        data = Remembering(DATA.__getitem__, 7)
        data.loaded = torch.zeros(7)
        return [evaluate(sharded(data)) for _ in range(2)]

    assert on_ranks(2, run) == [[(4, 7)] * 2] * 2


def test_a_sampler_may_pad_the_last_batch_of_a_single_rank(on_ranks):
    loader = DataLoader(DATA, 4, sampler=ShardSampler(DATA, 4))
    assert on_ranks(1, lambda: evaluate(loader, key=None)) == [(4, 7)]


@pytest.mark.parametrize("ranks", [2, 3])
def test_an_unknown_samplers_padding_is_dropped_or_refused_with_no_key(on_ranks, ranks):
    class Blocks:
        def __init__(self, length, rank):
            self.length, self.rank, self.num_replicas = length, rank, ranks

        def __len__(self):
            return self.length

        def __iter__(self):
            return ((self.rank * self.length + n) % 7 for n in range(self.length))

    def run():
        rank = dist.get_rank()
        samplers = [ShardSampler(DATA, size, False, ranks, rank) for size in (1, 2, 4, 16)]
        samplers += [Blocks(-(-7 // ranks), rank), Blocks(4, rank), range(rank, 7, ranks)]
        for sampler in samplers:
            assert evaluate(DataLoader(DATA, 2, sampler=sampler), key=None) == (4, 7)
        unknowable = DataLoader(DATA, 2, sampler=[6 - i for i in samplers[0]])
        for columns in (lambda x: {"x": x}, lambda x: {"x": x.repeat(3)}):
            with pytest.raises(muster.Incomplete, match=r"padding.*leave key=None out"):
                evaluate(unknowable, columns, key=None)
        on_purpose = DataLoader(DATA, 2, sampler=Blocks(14, rank))
        return evaluate(unknowable), evaluate(on_purpose, key=None)

    assert on_ranks(ranks, run) == [((4, 7), (4, 14 * ranks))] * ranks


def test_a_sampler_that_drops_its_last_samples_is_seen_under_any_key(on_ranks):
    def run():
        for key in [(), ("id", "draw"), None]:
            with pytest.raises(muster.Incomplete, match=r"missing ids? 6|left out 1 sample"):
                evaluate(sharded(drop_last=True), lambda x: {"x": x, "draw": 0}, key=key)
        return evaluate(sharded(DATA[1:], drop_last=True))

    assert on_ranks(2, run) == [(3, 6)] * 2


def test_ranks_that_share_out_different_samples_are_refused_and_keep_their_rows(on_ranks):
    def shuffled(data, seed, epoch=0):
        sampler = DistributedSampler(data, seed=seed)
        sampler.set_epoch(epoch)
        return DataLoader(data, 2, sampler=sampler)

    class OwnSampler(DistributedSampler):
        def __iter__(self):
            return iter(range(self.rank, len(self.dataset), self.num_replicas))

    def run():
        rank, data = dist.get_rank(), torch.arange(8.0)
        part = Subset(data, range(rank, 8, 2))
        for options, (loader, rows) in itertools.product(
            [{}, {"key": None}, {"expected_rows": 4}],
            [
                (sharded(part), 4),
                (sharded(data[rank::2]), 4),
                (sharded(data[rank::2].tolist()), 4),
                (sharded(Noisy(data[rank::2])), 4),
                (DataLoader(part, 2, sampler=OwnSampler(part)), 4),
                (prepared(DataLoader(part, 2)), 4),
                (shuffled(data, seed=rank), 8),
                (shuffled(data, seed=0, epoch=rank), 8),
            ],
        ):
            with muster.open("test", **options) as out:
                for batch in out.iterate(loader):
                    out.push(x=batch)
            with pytest.raises(muster.Incomplete, match=r"other samples on each rank.*one seed"):
                out.result()
            partial = out.result(partial=True)
            assert partial.rows + partial.duplicates == rows
        whole = Noisy(data)
        assert (evaluate(sharded(whole))[1], whole.loads) == (8, 4)
        return evaluate(shuffled(Subset(data, [7, 1, 4]), seed=3, epoch=2))

    assert on_ranks(2, run) == [(4, 3)] * 2


def test_ranks_may_differ_in_the_order_of_their_passes_and_in_which_make_rows(on_ranks):
    def run():
        rank, data = dist.get_rank(), DATA[1:]
        loaders = [DataLoader(data, 2, sampler=DistributedSampler(data, seed=s)) for s in (1, 2)]
        with muster.open("test", key=("id", "draw")) as out:
            for draw in range(4):
                for batch in out.iterate(loaders[(draw + rank) % 2]):
                    kept = len(batch) * rank
                    out.push(id=out.ids[:kept], draw=[draw] * kept, x=batch[:kept])
        return out.result().rows

    assert on_ranks(2, run) == [12] * 2


def test_a_rank_that_lacks_samples_costs_no_rank_its_rows(on_ranks):
    def run():
        rank = dist.get_rank()
        with muster.open("test", key=None) as out:
            if rank == 1:
                dist.barrier()
            for batch in out.iterate(DataLoader(DATA[: 3 + rank], 2, drop_last=True)):
                out.push(x=batch)
        if rank == 0:
            dist.barrier()
        with pytest.raises(muster.Incomplete, match=r"rank 0.*drop_last left out 1 sample"):
            out.result()
        return out.result(partial=True).table()["x"].tolist()

    assert on_ranks(2, run) == [[10, 1, 10, 1, 2, 3]] * 2


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_accelerates_loaders_give_each_sample_once_under_its_index(on_ranks, ranks):
    def run():
        tables = []
        for data, dispatches, splits, key in itertools.product(
            [DATA, Stream(DATA)], [False, True], [False, True], [(), None]
        ):
            loader = DataLoader(data, 2 * ranks if splits else 2)
            loader = prepared(loader, dispatch_batches=dispatches, split_batches=splits)
            with muster.open("test", key=key) as out:
                for batch in out.iterate(loader):
                    out.push(x=batch, index=out.ids)
            table = out.result().table()
            tables.append(sorted(zip(table["index"].tolist(), table["x"].tolist(), strict=True)))
        return tables

    assert on_ranks(ranks, run) == [[list(enumerate(DATA.tolist()))] * 16] * ranks


def test_a_dispatchers_padding_is_not_counted_where_a_sample_makes_several_rows(on_ranks):
    def run():
        loader = DataLoader(DATA, 2, collate_fn=lambda x: torch.stack(x).repeat_interleave(3))
        with pytest.raises(muster.Error, match="repeats samples as padding"):
            evaluate(prepared(loader, dispatch_batches=True), key=None)

    on_ranks(2, run)


def test_what_accelerate_drops_or_skips_is_missed(on_ranks):
    def run():
        for data, dispatches, key in itertools.product(
            [DATA, Stream(DATA)], [False, True], [(), None]
        ):
            dropping = prepared(DataLoader(data, 2, drop_last=True), dispatch_batches=dispatches)
            whole = prepared(DataLoader(data, 2), dispatch_batches=dispatches)
            for loader in [dropping, skip_first_batches(whole, 1)]:
                with pytest.raises(muster.Incomplete):
                    evaluate(loader, key=key)
            assert evaluate(whole, key=key) == (4, 7)

    on_ranks(2, run)
