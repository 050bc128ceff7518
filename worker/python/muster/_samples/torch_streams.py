"""Numbers the samples of an iterable dataset by their positions, where its sharding is known."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from muster._samples import huggingface_datasets
from muster._samples.batch_samples import BatchSamples, any_or_none
from muster._samples.library_classes import length_or_none
from muster._samples.sources import SKIPPED, Layout, Shortfall, dropped_last, too_many_shards
from muster._samples.torch_iterators import CollateReport, Numbering, WatchedCollate

NO_INDICES = "an iterable dataset has no indices"


class StreamNumbering(Numbering):
    """Counts the samples of a stream that is one of several disjoint shards, or the only one.

    The nth sample of shard s has the id n * shards + s. With no `shard`, the samples get no ids,
    and only those that drop_last leaves out are counted.
    """

    needs_reports = True

    def __init__(self, loader: Any, ranks: int, shard: tuple[int, int] | None) -> None:
        """Prepares to number the samples of a loader's iterable dataset, by their positions.

        `shard` is this rank's shard and the count of shards. If it is None, the samples get no ids.
        """
        self._loader, self._ranks, self._shard = loader, ranks, shard
        self.layout = Layout(loader.dataset, shards=shard[1] if shard else 1)
        self.gives_ids = shard is not None
        self.begin(False)

    def prepare_iterator(self, iterator: Any, collate: WatchedCollate) -> None:
        """Has the collate function drop a short last batch, so that its samples can be counted."""
        if self._loader.drop_last:
            iterator._drop_last, collate.full_size = False, self._loader.batch_size

    def begin(self, is_resumed: bool) -> None:
        """Begins to count from 0, and notes whether the stream begins in its middle."""
        self._read = self._dropped = 0
        self._is_resumed = is_resumed or huggingface_datasets.is_resumed_stream(self.layout.dataset)

    def fetch(self, report: CollateReport) -> BatchSamples:
        """Counts the samples of the batch just collated, and returns their ids, by position.

        The ids are unknown if the stream's sharding is, or if it was resumed in its middle.
        """
        size = 1 if report.size is None else report.size
        positions = np.arange(self._read, self._read + size)
        self._read += size
        self._dropped += size * report.is_dropped
        if self._shard is None:
            return BatchSamples(why_unknown=NO_INDICES, size=size)
        if self._is_resumed:
            return BatchSamples(why_unknown="the stream was resumed in its middle", size=size)
        return BatchSamples(positions * self._shard[1] + self._shard[0])

    def shortfall(self, is_exhausted: bool) -> Shortfall | None:
        """Why some of the stream was left out: drop_last, a resume, or too many shards."""
        dropped = self._dropped
        if self._loader.drop_last and not is_exhausted:  # the loop went by the loader's length
            dropped = (length_or_none(self._loader.dataset) or 0) % self._loader.batch_size
        shortfall = dropped_last(dropped) or too_many_shards(self.layout.shards, self._ranks)
        return shortfall or (SKIPPED if self._is_resumed else None)


class _CountedStream:
    """Stands in for a stream, and counts the samples that this process has read from it."""

    def __init__(self, stream: Any) -> None:
        """Wraps the stream."""
        self.stream, self.read = stream, 0

    def __getattr__(self, name: str) -> Any:
        """The stream's attribute of that name. A copy that is being unpickled has none yet."""
        if name == "stream" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.stream, name)

    def __len__(self) -> int:
        """The stream's length."""
        return len(self.stream)

    def __iter__(self) -> Iterator[Any]:
        """Yields the stream's samples, and keeps their count in `read`."""
        self.read = 0
        for sample in self.stream:
            self.read += 1
            yield sample


class ShardedStreamNumbering(Numbering):
    """Numbers the samples of Accelerate's IterableDatasetShard by their positions in the stream.

    Every rank reads the whole stream, a step at a time, and keeps its part of each step. A short
    last step is filled up from the first.
    """

    needs_reports = True

    def __init__(self, loader: Any, ranks: int) -> None:
        """Prepares to number the samples of a loader over an IterableDatasetShard, by position."""
        self._shard = shard = loader.dataset
        self._ranks, self._workers = ranks, max(loader.num_workers, 1)
        splits = getattr(shard, "split_batches", False)  # which transformers' own shard lacks
        self._step_size = shard.batch_size * (1 if splits else shard.num_processes)
        self._dropped = 0
        _, earlier_shards = huggingface_datasets.stream_shard(shard.dataset) or (0, 1)
        has_short_step = (length_or_none(shard.dataset) or 0) % self._step_size > 0
        shards = shard.num_processes * earlier_shards
        self.layout = Layout(shard.dataset, shards, has_short_step and not shard.drop_last)

    def prepare_iterator(self, iterator: Any, collate: WatchedCollate) -> None:
        """Gives the iterator a copy of the IterableDatasetShard that counts the samples it reads.

        The collate function's wrapper reports that count. With drop_last, the wrapper also takes
        over dropping the short last batch, so that its samples can be counted.
        """
        iterator._dataset = shard = copy.copy(self._shard)
        shard.dataset = collate.stream = _CountedStream(shard.dataset)
        if shard.drop_last:
            shard.drop_last, collate.full_size = False, self._step_size

    def fetch(self, report: CollateReport) -> BatchSamples:
        """Returns the sample ids and padding mask of this rank's batch, which was just collated.

        They follow from `report`, which says how far the loader's worker has read in the stream.
        """
        read, size = report.stream_read, self._step_size // self._shard.num_processes
        start = (read - 1) // self._step_size * self._step_size + self._shard.process_index * size
        positions = np.arange(start, start + size)
        padding = positions >= read
        positions[padding] = (positions[padding] - read) % min(read, self._step_size)
        self._dropped += read % self._step_size * report.is_dropped
        return BatchSamples(positions * self._workers + report.worker, any_or_none(padding))

    def shortfall(self, is_exhausted: bool) -> Shortfall | None:
        """Why some of the stream was left out: drop_last, a resume, or too many shards."""
        shortfall = dropped_last(self._dropped) or too_many_shards(self.layout.shards, self._ranks)
        is_resumed = huggingface_datasets.is_resumed_stream(self._shard.dataset)
        return shortfall or (SKIPPED if is_resumed else None)
