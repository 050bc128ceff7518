"""Numbers the batches of an Accelerate loader as one process would, and finds their padding."""

from collections.abc import Callable, Iterator
from typing import Any

from accelerate.data_loader import BatchSamplerShard

# From a rank's step and the batch's size: the batch's number, and its count of padding samples.
NumberBatch = Callable[[int, int], tuple[int, int]]


class _UnpaddedShard(BatchSamplerShard):  # type: ignore[misc]
    """Gives the ranks, in turn, the very batches that one process would see.

    Accelerate would fill up the last with other samples, which changes its loss. A rank that is
    left short repeats the first batch instead, because a sharded model needs all ranks to step.
    """

    total_batches: int | None = None  # known once the sampler has run out

    def __len__(self) -> int:
        batches = len(self.batch_sampler)
        return batches if self.split_batches else -(-batches // int(self.num_processes))

    def __iter__(self) -> Iterator[list[Any]]:
        first: list[Any] = []
        self.total_batches, count = None, 0
        for count, batch in enumerate(self._batches_of_all_ranks(), 1):
            first = first or list(batch)
            if (count - 1) % self.num_processes == self.process_index:
                yield batch
        self.total_batches = count
        if 0 < count % self.num_processes <= self.process_index:
            yield first

    def _batches_of_all_ranks(self) -> Iterator[list[Any]]:
        """The batches of every rank in order, each of one device's size."""
        for batch in self.batch_sampler:
            size = self.batch_size // self.num_processes if self.split_batches else len(batch)
            yield from (batch[start : start + size] for start in range(0, len(batch), size))

    def number_batch(self, step: int, size: int) -> tuple[int, int]:
        """The batch's number and its count of padding samples. A repeated batch is all padding."""
        number = step * self.num_processes + self.process_index
        is_repeat = self.total_batches is not None and number >= self.total_batches
        return number, size if is_repeat else 0


def number_batches(loader: Any, rank: int, ranks: int) -> NumberBatch:
    """Stops a loader from padding if possible, and otherwise finds padding as Accelerate does."""
    shard: Any = getattr(loader, "batch_sampler", None)
    if type(shard) in (BatchSamplerShard, _UnpaddedShard) and getattr(loader, "in_order", True):
        shard.__class__ = _UnpaddedShard  # in place, since the loader and its workers refer to it
        unpadded: _UnpaddedShard = shard
        return unpadded.number_batch

    def number_batch(step: int, size: int) -> tuple[int, int]:
        """The batch's number among all ranks' batches, and its count of padding samples."""
        is_padded = getattr(loader, "end_of_dataloader", False) and loader.remainder > 0
        real = loader.remainder - rank * size if is_padded else size
        return step * ranks + rank, size - min(max(real, 0), size)

    return number_batch
