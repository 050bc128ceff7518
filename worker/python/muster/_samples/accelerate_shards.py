"""Finds the padding in the batches that Accelerate's BatchSamplerShard gives a rank."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from muster._base.column_types import Array
from muster._samples.library_classes import length_or_none, library_class
from muster._samples.sources import Shortfall, dropped_last


def copy_indices(indices: Any) -> Array:
    """What a sampler yielded, whether one index or a batch of them, as a new array."""
    try:
        return np.array(indices.tolist() if hasattr(indices, "tolist") else indices, ndmin=1)
    except ValueError:  # indices of several parts, with no one shape
        return np.empty(len(indices), object)


class ShardedBatches:
    """Stands in for the batch sampler inside a BatchSamplerShard, and sees all ranks' batches."""

    def __init__(self, shard: Any) -> None:
        """Wraps the batch sampler inside `shard`, which is Accelerate's BatchSamplerShard."""
        self._shard, self._batches = shard, shard.batch_sampler
        self._seen: list[Array] = []
        self._is_exhausted = False
        self._due = 0  # the size of this rank's latest batch, until the shard yields it
        self._lost = 0  # samples of this rank's earlier batches that the shard never yielded

    def __getattr__(self, name: str) -> Any:
        """The batch sampler's attribute of that name."""
        return getattr(self._batches, name)

    def __len__(self) -> int:
        """The batch sampler's count of batches."""
        return len(self._batches)

    def __bool__(self) -> bool:
        """True, even for a batch sampler that is empty or has no length."""
        return True

    def __iter__(self) -> Iterator[Any]:
        """Yields the batch sampler's batches, and notes what part of each is this rank's."""
        self._seen, self._is_exhausted, self._due, self._lost = [], False, 0, 0
        rank, ranks = self._shard.process_index, self._shard.num_processes
        for number, batch in enumerate(self._batches):
            self._seen.append(copy_indices(batch))
            if self._shard.split_batches:
                size = self._shard.batch_size // ranks
                self._lost += self._due
                self._due = min(max(len(batch) - size * rank, 0), size)
            elif number % ranks == rank:
                self._lost += self._due
                self._due = len(batch)
            yield batch
        self._is_exhausted = True

    def will_pad(self) -> bool:
        """Whether Accelerate is sure to repeat samples on some rank, to even out the batches."""
        shard, batches = self._shard, self._batches
        if shard.drop_last or not shard.even_batches:
            return False
        step: int = 1 if shard.split_batches else shard.num_processes
        if library_class(batches) == "BatchSampler":
            step *= int(batches.batch_size)
            return (length_or_none(batches.sampler) or 0) % step > 0
        return (length_or_none(batches) or 0) % step > 0

    def count_real(self, indices: Array) -> int:
        """Returns how many of a batch's leading indices are real, and not Accelerate's padding.

        Call it exactly once for each batch that the BatchSamplerShard yields, since it clears the
        count of real indices that this rank has yet to get.
        """
        due, self._due = self._due, 0
        return due if self._is_exhausted else len(indices)

    def count_distinct(self) -> int | None:
        """The count of distinct indices in all ranks' batches.

        Returns None before the last batch, or if there are no integer or text indices.
        """
        if not (self._is_exhausted and self._seen) or self._seen[0].dtype.kind not in "iuU":
            return None
        return len(np.unique(np.concatenate(self._seen)))

    def shortfall(self) -> Shortfall | None:
        """Why Accelerate's BatchSamplerShard left out some of this rank's samples, or None."""
        lost = self._lost + self._due
        if lost and not self._shard.drop_last:
            reason = "Accelerate left out batches; they must be of the batch sampler's batch_size"
            return Shortfall(reason, may_be_resumed=True)
        return dropped_last(lost)
