"""`iterate` over torchdata's resumable loaders, and over shards of Hugging Face's datasets."""

import os

import datasets
import pytest
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import muster

VALUES = list(range(0, 110, 10))
RECORDS = [{"x": value} for value in VALUES]


def values_of(loader, **options):
    """The result's values, in the order of its rows."""
    with muster.open("test", **options) as out:
        for batch in out.iterate(loader):
            out.push(batch)
    return out.result().table()["x"].tolist()


def test_torchdatas_padding_counts_once(on_ranks):
    def run():
        for kind, workers in [(DistributedSampler, 0), (StatefulDistributedSampler, 1)]:
            loader = StatefulDataLoader(RECORDS, 3, sampler=kind(RECORDS), num_workers=workers)
            assert values_of(loader) == sorted(values_of(loader, key=None)) == VALUES

    on_ranks(3, run)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_that_goes_on_from_its_state_lacks_rows_unless_the_dataset_resumes_too(
    on_ranks, serve, workers
):
    aggregator = serve("--data-dir", "data").variables

    def make_loader(state):
        loader = StatefulDataLoader(RECORDS, 3, num_workers=workers)
        loader.load_state_dict(state)
        return loader

    def run():
        os.environ.update(aggregator)
        loader = make_loader({})
        with muster.open("test", step=100) as out:
            for batch in out.iterate(loader):
                out.push(batch)
                state = loader.state_dict()
                break
        with pytest.raises(muster.Incomplete, match="missing ids 3-10"):
            out.result()
        assert values_of(make_loader(state), step=100, resume=True) == VALUES
        with pytest.raises(muster.Incomplete, match="missing ids 0-2"):
            values_of(make_loader(state))
        with pytest.raises(muster.Incomplete, match="expect=False"):
            values_of(make_loader(state), key=None)

    on_ranks(1, run)


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("files", [0, 1, 4])
def test_shards_of_a_table_give_the_indices_of_the_whole(on_ranks, files, is_mapped):
    table = datasets.Dataset.from_list(RECORDS)
    if files:
        table.save_to_disk("table", num_shards=files)
        table = datasets.load_from_disk("table")
    if is_mapped:
        table = table.map(lambda record: record, writer_batch_size=3)

    def run():
        rank = dist.get_rank()
        shards = {
            "contiguous": table.shard(3, rank, contiguous=True),
            "strided": table.shard(3, rank, contiguous=False),
            "by node": split_dataset_by_node(table, rank, 3),
            "shuffled": table.shuffle(0).shard(3, rank),
            "selected": table.select(range(rank, 11, 3)).with_format("torch"),
        }
        for name, shard in shards.items():
            assert values_of(DataLoader(shard, 2)) == VALUES, name

    on_ranks(3, run)


@pytest.mark.parametrize("files", [1, 3, 4])
def test_a_stream_that_is_split_among_the_ranks_gives_each_sample_once(on_ranks, files):
    stream = datasets.Dataset.from_list(RECORDS).to_iterable_dataset(files)

    def run():
        own = split_dataset_by_node(stream, dist.get_rank(), 3)
        assert sorted(values_of(DataLoader(own, 2))) == VALUES
        with pytest.raises(muster.Incomplete, match="drop_last left out"):
            values_of(DataLoader(own, 2, drop_last=True))
        for dispatches in [False, True]:
            config = DataLoaderConfiguration(dispatch_batches=dispatches)
            loader = Accelerator(cpu=True, dataloader_config=config).prepare(DataLoader(stream, 2))
            assert sorted(values_of(loader)) == VALUES

    on_ranks(3, run)


def test_a_sampler_needs_the_same_rows_on_all_ranks_however_they_are_stored(on_ranks):
    table = datasets.Dataset.from_list([{"split": 0, **record} for record in RECORDS])
    table = table.select(range(10, 0, -1))
    table.save_to_disk("table")

    def shared(rows):
        return DataLoader(rows, 3, sampler=DistributedSampler(rows))

    def run():
        with pytest.raises(muster.Incomplete, match="other samples on each rank"):
            values_of(shared(table.shard(2, dist.get_rank())))
        return values_of(shared(datasets.load_from_disk("table") if dist.get_rank() else table))

    assert on_ranks(2, run) == [VALUES[:0:-1]] * 2


def test_tables_of_the_ranks_own_are_not_taken_for_replicas_however_they_are_cut(on_ranks):
    cuts = [
        lambda table: table.shuffle(0),
        lambda table: table.filter(lambda record: record["row"] % 3),
        lambda table: table.select(range(2, 9)),
        lambda table: table.select(range(2, 9)).shuffle(dist.get_rank()),
    ]

    def count(table):
        with muster.open("test") as out:
            for batch in out.iterate(DataLoader(table, 2)):
                out.push(x=batch["row"])
        assert list(next(iter(out.result().table()))) == ["id", "x"]
        return out.result().rows

    def table_of(rank):
        texts = [f"text {row} of {rank}" for row in range(11)]
        return datasets.Dataset.from_dict({"row": range(11), "text": texts})

    def run():
        rank = dist.get_rank()
        for cut in cuts:
            with pytest.raises(muster.Conflict, match=r"dataset that they came from.*of its own"):
                count(cut(table_of(rank)))
        overlapping = table_of(0).select(range(3 * rank, 8 + 3 * rank))
        return [count(cut(table_of(0))) for cut in cuts], count(overlapping)

    assert on_ranks(2, run) == [([11, 7, 7, 7], 11)] * 2
