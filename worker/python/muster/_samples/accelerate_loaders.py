"""Which batch of a one-process evaluation each rank's step stands for."""

from collections.abc import Callable, Iterator
from typing import Any

from muster._base.errors import require

_loaders = require("accelerate.data_loader", "muster.huggingface")

# From a step and its count of samples: the batch's number, and how many of them are not padding.
Place = Callable[[int, int], tuple[int, int]]


class _Dealer(_loaders.BatchSamplerShard):  # type: ignore[misc,name-defined]
    """Deals out the batches that one process would see, as they are.

    Accelerate would fill up the last with other samples, which changes its loss. A rank that is
    left short repeats the first batch instead, because a sharded model needs all ranks to step.
    """

    batches_in_all: int | None = None  # known once the sampler has run out

    def __len__(self) -> int:
        batches = len(self.batch_sampler)
        return batches if self.split_batches else -(-batches // int(self.num_processes))

    def __iter__(self) -> Iterator[list[Any]]:
        first: list[Any] = []
        self.batches_in_all, count = None, 0
        for count, batch in enumerate(self._all_batches(), 1):
            first = first or list(batch)
            if (count - 1) % self.num_processes == self.process_index:
                yield batch
        self.batches_in_all = count
        if 0 < count % self.num_processes <= self.process_index:
            yield first

    def _all_batches(self) -> Iterator[list[Any]]:
        for batch in self.batch_sampler:
            size = self.batch_size // self.num_processes if self.split_batches else len(batch)
            yield from (batch[start : start + size] for start in range(0, len(batch), size))

    def place(self, step: int, samples: int) -> tuple[int, int]:
        number = step * self.num_processes + self.process_index
        is_repeat = self.batches_in_all is not None and number >= self.batches_in_all
        return number, 0 if is_repeat else samples


def deal(loader: Any, accelerator: Any) -> Place:
    """Takes the padding out of a loader if it can, and otherwise finds it as Accelerate does."""
    shard = getattr(loader, "batch_sampler", None)
    if type(shard) in (_loaders.BatchSamplerShard, _Dealer) and getattr(loader, "in_order", True):
        dealer: Any = shard
        dealer.__class__ = _Dealer  # in place, since the loader and its workers hold on to it
        return dealer.place  # type: ignore[no-any-return]

    rank, ranks = accelerator.process_index, accelerator.num_processes

    def place(step: int, samples: int) -> tuple[int, int]:
        is_padded = getattr(loader, "end_of_dataloader", False) and loader.remainder > 0
        real = loader.remainder - rank * samples if is_padded else samples
        return step * ranks + rank, min(max(real, 0), samples)

    return place
