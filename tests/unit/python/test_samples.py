"""muster._samples: the ids, padding and total of a loader's batches."""

import types
import warnings

import pytest
import torch
from accelerate.data_loader import BatchSamplerShard
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    SequentialSampler,
    Subset,
)

import muster
from muster._native import PushIds
from muster._samples.id_supply import IdSupply
from muster._samples.samples import Samples, record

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


def replay(loader, ranks):
    return Samples.replay(loader, ranks), loader


def ids_of(samples, batches):
    """All the ids of a pass, each of which must be the index of its sample."""
    ids = []
    for step, batch in enumerate(batches):
        assert (samples.batch(step).ids * 10).tolist() == batch.tolist()
        ids += samples.batch(step).ids.tolist()
    return ids


@pytest.mark.parametrize("find", [record, replay])
@pytest.mark.parametrize("library", SHARDED_LOADERS)
def test_the_ranks_ids_cover_the_total_and_padding_repeats_them(find, library):
    ids = []
    for rank in range(2):
        samples, batches = find(SHARDED_LOADERS[library](rank), 2)
        assert (samples.total, samples.why_unknown, samples.same_on_every_rank) == (7, None, False)
        ids += ids_of(samples, batches)
    assert set(ids) == set(range(7))
    assert len(ids) > 7


@pytest.mark.parametrize("find", [record, replay])
def test_a_ranks_subset_gives_the_indices_beneath_it_and_no_total(find):
    samples, batches = find(DataLoader(Subset(Subset(DATA, [6, 4, 2]), [-1, 0]), 1), 2)
    assert (ids_of(samples, batches), samples.total) == ([2, 6], None)


def test_a_shuffled_order_can_be_recorded_but_not_replayed():
    loader = DataLoader(DATA, 3, shuffle=True)
    assert sorted(ids_of(*record(loader, 1))) == list(range(7))
    samples = Samples.replay(loader, 1)
    assert samples.why_unknown == "a RandomSampler may not give the same order twice"
    assert (samples.batch(0).ids, samples.total) == (None, None)


def test_a_loader_that_every_rank_reads_whole_is_noticed():
    loader = DataLoader(DATA, 3)
    assert [record(loader, ranks)[0].same_on_every_rank for ranks in (1, 2)] == [False, True]
    assert "not shared out" in Samples.replay(loader, 2).why_unknown


@pytest.mark.parametrize("find", [record, replay])
def test_unknown_ids_have_a_reason_and_the_batches_still_come(find):
    samples, batches = find(DataLoader(Stream(), 4), 1)
    assert samples.why_unknown == "an iterable dataset has no indices"
    assert [(len(batch), samples.batch(0)) for batch in batches] == [(4, (None, 0)), (3, (None, 0))]


def test_whole_batches_are_those_of_one_process_and_a_spare_one_is_all_padding():
    steps = []
    for rank in range(2):
        loader = accelerate_loader(rank, 2)
        samples = Samples.by_batch(loader, rank, 2)
        for step, batch in enumerate(loader):
            ids, padding = samples.batch(step, len(batch))
            steps.append((ids.item(), batch.tolist(), padding))
    assert sorted(steps) == [
        (0, [0, 10, 20], 0),
        (1, [30, 40, 50], 0),
        (2, [60], 0),
        (3, [0, 10, 20], 3),
    ]


def test_the_padding_of_a_streams_last_batches_is_found_from_its_remainder():
    loader = types.SimpleNamespace(end_of_dataloader=True, remainder=5)  # Accelerate's attributes
    batches = [Samples.by_batch(loader, rank, 3).batch(1, 4) for rank in range(3)]
    assert [(ids.item(), padding) for ids, padding in batches] == [(3, 0), (4, 3), (5, 4)]


@pytest.mark.parametrize(
    ("key", "ids", "single_use"),
    [(("id",), [0, 1, 2], True), (("id", "part"), [0, 1, 2], False), (("name",), None, False)],
)
def test_pushes_get_the_ids_only_if_the_key_has_them(key, ids, single_use):
    push_ids = PushIds()
    supply = IdSupply(push_ids, key, 1)
    batches = supply.iterate(DataLoader(DATA, 3), expect=True)
    next(batches)
    given = supply.ids_for_push(3)
    assert (given if given is None else given.tolist(), push_ids.single_use) == (ids, single_use)
    assert (supply.batch_ids.tolist(), supply.expected_total) == ([0, 1, 2], 7)


def test_used_ids_are_refused_until_the_next_batch():
    push_ids = PushIds()
    supply = IdSupply(push_ids, ("id",), 1)
    batches = supply.iterate(DataLoader(DATA, 3), expect=False)
    next(batches)
    push_ids.used = True  # as a push does
    with pytest.raises(muster.Invalid, match="pushed already"):
        supply.ids_for_push(3)
    next(batches)
    assert (supply.ids_for_push(None).tolist(), supply.expected_total) == ([3, 4, 5], None)


def test_a_second_dataset_gets_no_ids_and_one_warning():
    supply = IdSupply(PushIds(), ("id",), 1)
    list(supply.iterate(DataLoader(DATA, 3), expect=True))
    batches = supply.iterate(DataLoader(DATA.clone(), 3), expect=True)
    next(batches)
    with pytest.warns(muster.MusterWarning, match="another dataset") as warned:
        assert supply.ids_for_push(3) is supply.ids_for_push(3) is None
    assert (len(warned), supply.expected_total, supply.samples_yielded) == (1, None, 7)


def test_a_filler_batch_after_the_loop_needs_no_ids():
    supply = IdSupply(PushIds(), ("id",), 1)
    list(supply.iterate(DataLoader(DATA, 3), expect=True))
    supply.allow_filler_batch()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert supply.ids_for_push(3) is None
