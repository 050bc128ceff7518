"""Samples: the one object that says which sample each row is.

`iterate` and every adapter ask it, and only it uses the files for each library. Support for another
loader, or another way to draw from one, belongs here.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from muster._base.column_types import Array
from muster._samples.torch_loaders import LoaderIndices, why_indices_are_unknown


class BatchSamples(NamedTuple):
    """What is known of one batch."""

    ids: Array | None  # one for each row to push; None if Samples.why_unknown says why not
    padding: int = 0  # how many of its last samples to leave out: repeats that no id reveals


@dataclass(frozen=True)
class Samples:
    """What is known of the samples in one rank's pass over a loader."""

    _find_batch: Callable[[int, int], BatchSamples]
    total: int | None = None  # the count of distinct ids over all ranks, if it is known
    why_unknown: str | None = None  # the reason, if the batches have no ids
    same_on_every_rank: bool = False  # the loader is not sharded, so all ranks give the same ids

    def batch(self, step: int, size: int = 0) -> BatchSamples:
        """The ids and padding of this rank's batch number `step`, from 0.

        After `by_batch`, give the batch's count of samples as `size`, and ask during that step.
        """
        return self._find_batch(step, size)

    @staticmethod
    def replay(loader: object, ranks: int) -> "Samples":
        """For a framework that runs the loader itself. The ids are the samples' indices.

        They come from running the sampler once more, so its order must be repeatable.
        """
        if why := why_indices_are_unknown(loader):
            return _unknown(why)
        indices = LoaderIndices(loader, ranks)
        if why := indices.why_not_replayable():
            return _unknown(why)
        if indices.same_on_every_rank:
            return _unknown("the loader is not shared out, so an index may mean any rank's sample")
        ids = indices.replay()
        return Samples(lambda step, _: BatchSamples(ids[step]), indices.total)

    @staticmethod
    def by_batch(loader: object, rank: int, ranks: int) -> "Samples":
        """For a loader from Accelerate, where each batch is pushed as one row.

        A batch's one id is its position in a pass by a single process. Call this before the pass,
        since it changes the loader's sampler not to fill up the last batch.
        """
        from muster._samples.accelerate_batches import number_batches  # imports Accelerate

        number_batch = number_batches(loader, rank, ranks)

        def find_batch(step: int, size: int) -> BatchSamples:
            number, padding = number_batch(step, size)
            return BatchSamples(np.array([number], np.int64), padding)

        return Samples(find_batch)


def _unknown(why: str) -> Samples:
    """Samples with no ids and no total, for that reason."""
    return Samples(lambda _step, _size: BatchSamples(None), why_unknown=why)


def record(loader: Iterable[Any], ranks: int) -> tuple[Samples, Iterable[Any]]:
    """For `iterate`, which runs the loader itself, so that any sampler's indices can be recorded.

    Returns the Samples, and the batches to draw. The Samples know only the batch drawn last.
    """
    if why := why_indices_are_unknown(loader):
        return _unknown(why), loader
    indices = LoaderIndices(loader, ranks)
    latest: dict[int, BatchSamples] = {}

    def batches() -> Iterator[Any]:
        """Yields the loader's batches, keeping the ids of each until the next."""
        for step, (batch, ids) in enumerate(indices.iterate()):
            latest.clear()
            latest[step] = BatchSamples(ids)
            yield batch

    samples = Samples(lambda step, _: latest[step], indices.total, None, indices.same_on_every_rank)
    return samples, batches()
