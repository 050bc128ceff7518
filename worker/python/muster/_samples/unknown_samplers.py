"""Finds the padding of a sampler whose class is not known, from its length and what it yields."""

from typing import Any

import numpy as np

from muster._base.column_types import Array
from muster._samples.library_classes import length_or_none


def _setting(sampler: Any, *names: str) -> int | None:
    """The first of those attributes of a sampler that is an integer, or None."""
    values = (getattr(sampler, name, None) for name in names)
    return next((value for value in values if type(value) is int), None)


class UnknownSampler:
    """A sampler that may pad the indices by going round them again, and deal them out in blocks.

    The blocks of transformers' ShardSampler are batches, and a SequentialDistributedSampler gives
    each rank one. Each size of block is assumed until an index contradicts it.
    """

    def __init__(self, sampler: Any, samples: int, ranks: int, batch_size: int) -> None:
        """Prepares to infer the padding of a sampler of unknown class, from its attributes.

        It may share `samples` samples among `ranks` ranks, for a loader of that `batch_size`.
        Nothing is drawn from it.
        """
        self._samples, self._ranks = samples, ranks
        self._batch_size = max(_setting(sampler, "batch_size") or 1, batch_size)
        self._is_sharded = _setting(sampler, "num_replicas", "num_processes", "world_size") == ranks
        self._rank = _setting(sampler, "rank", "process_index")
        self._blocks: set[int] = set()
        if self._is_sharded and self._rank is not None and (length := length_or_none(sampler)):
            for unit in {1, batch_size, _setting(sampler, "batch_size") or 1}:
                if length == -(-samples // (unit * ranks)) * unit:  # rounded up to whole steps
                    self._blocks |= {unit, length}

    def possible_padding(self, indices: Array, drawn: int) -> list[Array]:
        """Returns a mask of the batch's padding for each way of sharding that still fits.

        Each way deals blocks of one size to the ranks in turn, and wraps round at the end. Call it
        for each batch in turn; `drawn` counts the indices before it.
        """
        self._batch_size = max(self._batch_size, len(indices))
        masks = []
        for block in list(self._blocks):
            step, offset = np.divmod(np.arange(drawn, drawn + len(indices)), block)
            positions = (step * self._ranks + (self._rank or 0)) * block + offset
            if np.array_equal(positions % self._samples, indices):
                masks.append(positions >= self._samples)
            else:
                self._blocks.remove(block)
        return masks

    def gave_even_share(self, drawn: int) -> bool:
        """Whether that many indices are one rank's share of the samples, perhaps with padding."""
        is_part = self._is_sharded or drawn < self._samples
        return is_part and 0 <= drawn * self._ranks - self._samples < self._batch_size * self._ranks
