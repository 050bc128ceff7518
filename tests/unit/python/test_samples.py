"""muster._samples: the ids, padding and total of a loader's batches."""

import pytest
import torch
from accelerate.data_loader import BatchSamplerShard, IterableDatasetShard
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SequentialSampler,
    Subset,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

import muster
from muster._native import PushIds
from muster._samples.id_supply import IdSupply
from muster._samples.samples import Samples

DATA = torch.arange(7) * 10


class Stream(IterableDataset):
    def __iter__(self):
        return iter(DATA)


def accelerate_loader(rank, ranks):
    batches = BatchSampler(SequentialSampler(DATA), 3, drop_last=False)
    return DataLoader(DATA, batch_sampler=BatchSamplerShard(batches, ranks, rank))


SHARDED_LOADERS = {
    "torch": lambda rank: DataLoader(DATA, 3, sampler=DistributedSampler(DATA, 2, rank)),
    "lightning": lambda rank: DataLoader(
        DATA, 3, sampler=DistributedSamplerWrapper(SequentialSampler(DATA), 2, rank)
    ),
    "accelerate": lambda rank: accelerate_loader(rank, 2),
}


def ids_of(samples):
    """A pass's ids, each of which must be the index of its sample: the real ones, and padding."""
    real, repeats = [], []
    for batch, known in samples:
        assert (known.ids * 10).tolist() == batch.tolist()
        for row, sample in enumerate(known.ids.tolist()):
            (repeats if known.padding is not None and known.padding[row] else real).append(sample)
    return real, repeats


@pytest.mark.parametrize(("library", "padded"), [("torch", 1), ("lightning", 1), ("accelerate", 5)])
def test_the_ranks_ids_cover_the_total_once_and_the_rest_is_marked_as_padding(library, padded):
    real, repeats = [], []
    for rank in range(2):
        samples = Samples(SHARDED_LOADERS[library](rank), 2)
        assert samples.source.layout[1:3] == (2, True)
        ours = ids_of(samples)
        real, repeats = real + ours[0], repeats + ours[1]
        assert (samples.source.total(), samples.shortfall(2)) == (7, None)
    assert (sorted(real), len(repeats)) == (list(range(7)), padded)


@pytest.mark.parametrize("epoch", range(3))
def test_a_distributed_sampler_with_fewer_samples_than_ranks_is_mostly_padding(epoch):
    passes = []
    for rank in range(5):
        sampler = DistributedSampler(DATA[:2], 5, rank)
        sampler.set_epoch(epoch)
        passes.append(ids_of(Samples(DataLoader(DATA[:2], sampler=sampler), 5)))
    assert sorted(sample for real, _ in passes for sample in real) == [0, 1]
    assert [len(repeats) for _, repeats in passes] == [0, 0, 1, 1, 1]


def test_a_ranks_subset_gives_the_indices_beneath_it_and_no_total():
    samples = Samples(DataLoader(Subset(Subset(DATA, [6, 4, 2]), [-1, 0]), 1), 2)
    assert (ids_of(samples), samples.source.total()) == (([2, 6], []), None)


def test_a_shuffled_order_is_recorded():
    samples = Samples(DataLoader(DATA, 3, shuffle=True), 1)
    assert (sorted(ids_of(samples)[0]), samples.source.total()) == (list(range(7)), 7)


def test_a_loader_that_every_rank_reads_whole_is_noticed():
    supplies = {ranks: IdSupply(PushIds(), (), ranks) for ranks in (1, 2)}
    for ranks, supply in supplies.items():
        supply.track(Samples(DataLoader(DATA, 3), ranks))
    assert [supply.takes_ranks_for_replicas for supply in supplies.values()] == [False, True]


def test_unknown_ids_have_a_reason_and_the_batches_still_come():
    batches = list(Samples(DataLoader(Stream(), 4), 1))
    assert [(len(batch), known.ids, known.size) for batch, known in batches] == [
        (4, None, 4),
        (3, None, 3),
    ]
    assert {known.why_unknown for _, known in batches} == {"an iterable dataset has no indices"}


def test_the_padding_of_a_streams_last_batches_is_found():
    passes = [
        ids_of(Samples(DataLoader(IterableDatasetShard(Stream(), 2, False, 3, rank), 2), 3))
        for rank in range(3)
    ]
    assert passes == [([0, 1, 6], [0]), ([2, 3], [1, 2]), ([4, 5], [3, 4])]


def test_a_loop_that_took_too_few_batches_is_told_how_many():
    samples = Samples(DataLoader(DATA, 3), 1)
    next(iter(samples))
    assert samples.shortfall(1).reason == "the loop ended after 1 of 3 batches, before the loader"


def test_a_pass_leaves_the_loader_and_torch_as_they_were():
    loader = DataLoader(DATA, 3, collate_fn=torch.stack)
    before = dict(vars(loader)), _BaseDataLoaderIter.__init__
    list(Samples(loader, 1))
    assert (vars(loader), _BaseDataLoaderIter.__init__) == before


def begin_pass(supply, loader):
    """Makes each of the loader's batches current in turn."""
    samples = Samples(loader, 1)
    supply.track(samples)
    for _, known in samples:
        yield supply.begin_batch([known])
    supply.begin_batch([])


@pytest.mark.parametrize(
    ("key", "added", "single_use"),
    [
        (("id",), {"id": [0, 1, 2]}, True),
        (("id", "part"), {"id": [0, 1, 2]}, False),
        (("name",), {}, False),
    ],
)
def test_pushes_get_the_ids_only_if_the_key_has_them(key, added, single_use):
    push_ids = PushIds()
    supply = IdSupply(push_ids, key, 1)
    next(begin_pass(supply, DataLoader(DATA, 3)))
    columns = supply.columns_to_add(3, has_own_id=False)
    assert {name: column.tolist() for name, column in columns.items()} == added
    assert (supply.batch.ids.tolist(), push_ids.single_use) == ([0, 1, 2], single_use)


def test_used_ids_are_refused_until_the_next_batch():
    push_ids = PushIds()
    supply = IdSupply(push_ids, ("id",), 1)
    batches = begin_pass(supply, DataLoader(DATA, 3))
    next(batches)
    push_ids.used = True  # as a push does
    with pytest.raises(muster.Invalid, match="pushed already"):
        supply.columns_to_add(3, has_own_id=False)
    next(batches)
    assert supply.columns_to_add(None, has_own_id=False)["id"].tolist() == [3, 4, 5]


def test_a_second_dataset_gets_no_ids():
    supply = IdSupply(PushIds(), ("id",), 1)
    list(begin_pass(supply, DataLoader(DATA, 3)))
    next(begin_pass(supply, DataLoader(DATA.clone(), 3)))
    with pytest.raises(muster.Invalid, match="another dataset"):
        supply.columns_to_add(3, has_own_id=False)
    assert supply.columns_to_add(3, has_own_id=True) == {}
