"""The indices of the samples in each batch of a torch DataLoader."""

import collections
import contextlib
import itertools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from muster._base.column_types import Array
from muster._samples import accelerate_loaders, lightning_loaders
from muster._samples.library_classes import Wrapper, library_class

_WRAPPERS = {
    "BatchSampler": Wrapper("sampler", shards=False),
    **accelerate_loaders.WRAPPERS,
    **lightning_loaders.WRAPPERS,
}
_DISTRIBUTED_SAMPLERS = {"DistributedSampler", *lightning_loaders.DISTRIBUTED_SAMPLERS}
_SHUFFLING_SAMPLERS = {"RandomSampler", *accelerate_loaders.SHUFFLING_SAMPLERS}


class _RecordingSampler:
    """Wraps a sampler and queues what it yields, which prefetching draws ahead of the batches."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.drawn: collections.deque[Array] = collections.deque()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        self.drawn.clear()  # a loader may begin twice before it draws anything
        return map(self._record, self._sampler)

    def _record(self, indices: Any) -> Any:
        """Queues a copy of the indices, and passes them on."""
        self.drawn.append(_copy_indices(indices))  # a sampler may refill one list
        return indices


def _copy_indices(indices: Any) -> Array:
    """What a sampler yielded, whether one index or a batch of them, as a new 1-d array."""
    return np.array(indices.tolist() if hasattr(indices, "tolist") else indices, ndmin=1)


@contextlib.contextmanager
def _attribute_replaced(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Sets an attribute for the length of the block, even one that DataLoader refuses to set."""
    original = vars(owner)[attribute]
    vars(owner)[attribute] = value
    try:
        yield
    finally:
        vars(owner)[attribute] = original


def why_indices_are_unknown(loader: Any) -> str | None:
    """Why a loader's sampler does not say what is in each batch, or None if it does."""
    data, loader = sys.modules.get("torch.utils.data"), accelerate_loaders.unwrap_loader(loader)
    if data is None or not isinstance(loader, data.DataLoader):
        return f"a {type(loader).__name__} is not a DataLoader"
    if isinstance(loader.dataset, data.IterableDataset):
        return "an iterable dataset has no indices"
    if type(loader).__iter__ is not data.DataLoader.__iter__:
        return f"a {type(loader).__name__} makes its batches in its own way"
    if loader.num_workers and not getattr(loader, "in_order", True):
        return "with in_order=False, batches do not come in the sampler's order"
    return None


def _innermost_sampler(sampler: Any) -> tuple[Any, bool]:
    """The sampler inside all known wrappers, and whether the indices are sharded among ranks."""
    is_sharded = False
    while (name := library_class(sampler)) in _WRAPPERS:
        is_sharded |= _WRAPPERS[name].shards
        sampler = operator.attrgetter(_WRAPPERS[name].inner)(sampler)
    return sampler, is_sharded or name in _DISTRIBUTED_SAMPLERS


def _count_samples(sampler: Any) -> int | None:
    """The count of samples over all ranks, if this kind of sampler yields every one."""
    name = library_class(sampler)
    if name in _DISTRIBUTED_SAMPLERS:
        return len(sampler.dataset)
    shuffles_all = (
        name in _SHUFFLING_SAMPLERS
        and not sampler.replacement
        and len(sampler) == len(sampler.data_source)
    )
    return len(sampler) if shuffles_all or name == "SequentialSampler" else None


class LoaderIndices:
    """Finds the indices for one pass of a loader for which why_indices_are_unknown gives None."""

    def __init__(self, loader: Any, ranks: int) -> None:
        from torch.utils.data import Subset

        self._outer_loader, self._loader = loader, accelerate_loaders.unwrap_loader(loader)
        self._attribute = "sampler" if self._loader.batch_sampler is None else "batch_sampler"
        self._sampler = lightning_loaders.unwrap_batch_sampler(
            getattr(self._loader, self._attribute)
        )
        self._innermost, is_sharded = _innermost_sampler(self._sampler)

        # Ranks that each take a Subset all count from 0, so the ids are the indices beneath it.
        self._subsets: list[Array] = []
        dataset: Any = self._loader.dataset
        while ranks > 1 and not is_sharded and isinstance(dataset, Subset):
            indices, dataset = np.asarray(dataset.indices, np.int64), dataset.dataset
            # Modulo the length, or -1 and the last index would be two rows.
            self._subsets.append(indices % max(len(dataset), 1))

        self.total = None if self._subsets else _count_samples(self._innermost)
        self.same_on_every_rank = ranks > 1 and not is_sharded and self.total is not None

    def iterate(self) -> Iterator[tuple[Any, Array]]:
        """Runs the loader, and yields each batch with the ids that its sampler gave for it."""
        loader = self._loader
        sampler = getattr(loader, self._attribute)
        recorder = _RecordingSampler(sampler)
        if loader._iterator is not None:  # kept from an earlier pass, with its persistent workers
            loader._iterator._index_sampler = recorder
        with _attribute_replaced(loader, self._attribute, recorder):
            batches = iter(self._outer_loader)
            first = list(itertools.islice(batches, 1))  # Accelerate's begins only when it is asked
        if loader._iterator is not None:  # for later passes; this one has its iterator
            loader._iterator._index_sampler = sampler
        while first:
            yield first.pop(), self._to_ids(recorder.drawn.popleft())
        for batch in batches:
            yield batch, self._to_ids(recorder.drawn.popleft())

    def why_not_replayable(self) -> str | None:
        """Why `replay` might differ from the pass that the loader makes, or None if it cannot."""
        name = library_class(self._innermost)
        is_fixed = isinstance(self._innermost, list | tuple | range)
        if is_fixed or name in _DISTRIBUTED_SAMPLERS or name == "SequentialSampler":
            return None
        return f"a {type(self._innermost).__name__} may not give the same order twice"

    def replay(self) -> list[Array]:
        """Runs the sampler alone, and returns the ids of each batch."""
        return [self._to_ids(_copy_indices(indices)) for indices in self._sampler]

    def _to_ids(self, indices: Array) -> Array:
        """Maps a sampler's indices through any Subsets, to those that all ranks share."""
        for subset in self._subsets:
            indices = subset[indices]
        return indices.astype(np.int64) if indices.dtype.kind in "iu" else indices
