"""How Accelerate shares out what a loader reads: as dispatched batches, or a stream's files."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import broadcast_object_list, find_batch_size
from torch.utils.data import IterableDataset

from muster._samples.batch_samples import BatchSamples, any_or_none, join
from muster._samples.library_classes import length_or_none
from muster._samples.sources import Layout, Shortfall, dropped_last
from muster._samples.torch_iterators import Watch
from muster._samples.watched_sources import WatchedSource


def stream_shard(earlier: tuple[int, int] | None) -> tuple[int, int] | None:
    """Returns (this rank's shard, count of shards) for a stream that Accelerate's `prepare` split.

    `earlier` is that pair for a split before `prepare`, if any. Returns None under a device mesh,
    where the loader does not say which ranks share a shard.
    """
    settings = AcceleratorState._shared_state
    if settings.get("device_mesh") or settings.get("ds_device_mesh"):
        return None
    state = PartialState()
    if state.num_processes == 1:
        return earlier
    shard, shards = earlier or (0, 1)
    return shard * state.num_processes + state.process_index, shards * state.num_processes


class DispatchedSource(WatchedSource):
    """A DataLoaderDispatcher, whose first rank reads a step's batches and broadcasts them.

    That rank alone knows the samples, so it broadcasts that too, and each rank keeps its own part.
    """

    def __init__(self, loader: Iterable[Any], watch: Watch, dispatcher: Any) -> None:
        """Prepares to identify the samples in the batches of Accelerate's DataLoaderDispatcher.

        `loader` is the dispatcher, or wraps it. `watch` collects the batches of the DataLoader
        inside it.
        """
        super().__init__(loader, watch, dispatcher.skip_batches)
        self._dispatcher = dispatcher
        self._rank, self._ranks = dispatcher.state.process_index, dispatcher.state.num_processes
        self._first_step: BatchSamples | None = None  # which fills up the last
        self._rows_read = self._batches_taken = self._lost = 0
        inner = watch.loader
        self._reads_batches = isinstance(inner.dataset, IterableDataset) and not inner.batch_size
        self._pads = not dispatcher._drop_last
        count = self.total() or 0
        if isinstance(inner.dataset, IterableDataset) and not self._reads_batches:
            count = length_or_none(inner.dataset) or 0
        self.layout = Layout(inner.dataset, self._ranks, self._pads and count % self._ranks > 0)

    def _identify(self, batch: Any) -> BatchSamples:
        """Returns the sample ids and padding mask of the batch that this rank was just dispatched.

        Rank 0 alone knows them, and broadcasts them, so all ranks must call this together.
        """
        message = [self._read_step() if self._rank == 0 else None]
        broadcast_object_list(message)
        step = message[0]
        assert step is not None and step.size is not None
        # A first step that is smaller than the count of ranks cannot quite fill up the last.
        size = step.size // self._ranks
        size += step.padding is not None and step.size % self._ranks > 0
        own = slice(self._rank * size, (self._rank + 1) * size)
        ids, padding = (None if part is None else part[own] for part in (step.ids, step.padding))
        return step._replace(ids=ids, padding=any_or_none(padding), size=len(range(step.size)[own]))

    def _read_step(self) -> BatchSamples:
        """On rank 0: returns the sample ids and padding mask of all ranks' rows in the next step.

        It passes over skipped steps, and adds the rows that Accelerate repeats to fill up the last
        step. If any other step does not divide among the ranks, it counts the remainder as lost.
        """
        while self._yet_to_skip:
            self._take_step()
            self._yet_to_skip -= 1
        step = self._take_step()
        first, rows = self._first_step or step, step.size or 0
        if not (self._pads and self._dispatcher.end_of_dataloader):
            self._lost += rows % self._ranks
            return step
        if filler := min(-rows % self._ranks, first.size or 0):
            ids = None if first.ids is None else first.ids[:filler]
            step = join([step, BatchSamples(ids, why_unknown=first.why_unknown)])
        padding = np.arange(rows + filler) >= rows
        return step._replace(padding=any_or_none(padding), size=rows + filler)

    def _take_step(self) -> BatchSamples:
        """On rank 0: consumes the batches that make up one step, and returns their joined ids.

        If the dataset yields whole batches, the ids are the rows' positions. They are unknown if a
        batch does not have one row for each sample. The result's `size` is always the count of
        rows.
        """
        fetched, taken, rows_before = self._watch.fetched, [], self._rows_read
        for _ in range(min(1 if self._dispatcher.split_batches else self._ranks, len(fetched))):
            batch, known = fetched.popleft()
            rows = find_batch_size(batch)
            if self._reads_batches and known.ids is not None:  # each is one item of the stream
                known = BatchSamples(np.arange(self._rows_read, self._rows_read + rows))
            elif known.ids is not None and not rows:  # the collate function left all out
                known = known.in_order(np.arange(0))
            elif known.ids is not None and len(known.ids) != rows:
                known = BatchSamples(why_unknown="the batches have not one row for each sample")
            self._rows_read += rows
            taken.append(known)
        self._batches_taken += len(taken)
        step = (join(taken) if taken else self._unknown)._replace(
            size=self._rows_read - rows_before
        )
        self._first_step = self._first_step or step
        return step

    def shortfall(self) -> Shortfall | None:
        """Why some samples reached no rank, or None if all did. Only rank 0 can tell."""
        if self._rank > 0:
            return None
        if shortfall := super().shortfall():
            return shortfall
        if self._batches_taken < self._watch.count and not self._pads:
            return Shortfall("drop_last left out the last batches; set it to False")
        if self._lost and self._pads:
            return Shortfall("Accelerate left out rows of steps that do not divide among the ranks")
        return dropped_last(self._lost)
