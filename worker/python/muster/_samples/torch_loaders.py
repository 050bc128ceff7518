"""Which samples a DataLoader gives out: read from its sampler as it goes, or worked out ahead."""

import collections
import contextlib
import itertools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from muster._base.column_types import Array

_LIBRARIES = {"torch", "accelerate", "lightning", "lightning_fabric", "pytorch_lightning"}
# Samplers that only batch or deal out another's indices: where that one is, and whether they deal.
_WRAPPERS = {
    "BatchSampler": ("sampler", False),
    "BatchSamplerShard": ("batch_sampler", True),
    "DistributedSamplerWrapper": ("dataset._sampler", True),
    "UnrepeatedDistributedSamplerWrapper": ("dataset._sampler", True),
}
_DISTRIBUTED = ("DistributedSampler", "UnrepeatedDistributedSampler")
_SHUFFLING = ("RandomSampler", "SeedableRandomSampler")


class _Recorder:
    """Stands in for a sampler. Workers prefetch, so it runs ahead of the batches."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.drawn: collections.deque[Any] = collections.deque()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        self.drawn.clear()  # a loader may begin twice before it draws anything
        return map(self._note, self._sampler)

    def _note(self, indices: Any) -> Any:
        self.drawn.append(_copy(indices))  # a sampler may refill one list
        return indices


def _copy(indices: Any) -> Array:
    return np.array(indices.tolist() if hasattr(indices, "tolist") else indices, ndmin=1)


@contextlib.contextmanager
def _replaced(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Goes round DataLoader's guard against setting its sampler."""
    original = vars(owner)[attribute]
    vars(owner)[attribute] = value
    try:
        yield
    finally:
        vars(owner)[attribute] = original


def kind_of(iterable: object) -> str | None:
    """The library class whose iteration it has, or None if that is the user's own."""
    method = getattr(type(iterable), "__iter__", None)
    library = getattr(method, "__module__", "").partition(".")[0]
    return method.__qualname__.partition(".")[0] if method and library in _LIBRARIES else None


def _torch_loader(loader: Any) -> Any:
    """Looks through Accelerate's loader, which only moves the batches of torch's to a device."""
    passes_all_on = kind_of(loader) == "DataLoaderShard" and not loader.skip_batches
    return loader.base_dataloader if passes_all_on else loader


def why_ids_are_unknown(loader: Any) -> str | None:
    data, loader = sys.modules.get("torch.utils.data"), _torch_loader(loader)
    if data is None or not isinstance(loader, data.DataLoader):
        return f"a {type(loader).__name__} is not a DataLoader"
    if isinstance(loader.dataset, data.IterableDataset):
        return "an iterable dataset has no indices"
    if type(loader).__iter__ is not data.DataLoader.__iter__:
        return f"a {type(loader).__name__} makes its batches in its own way"
    if loader.num_workers and not getattr(loader, "in_order", True):
        return "with in_order=False, batches do not come in the sampler's order"
    return None


def _find_source(sampler: Any) -> tuple[Any, bool]:
    """The sampler that the indices start from, and whether they are shared out among ranks."""
    shared_out = False
    while (kind := kind_of(sampler)) in _WRAPPERS:
        path, deals = _WRAPPERS[kind]
        sampler, shared_out = operator.attrgetter(path)(sampler), shared_out or deals
    return sampler, shared_out or kind in _DISTRIBUTED


def _count_samples(source: Any) -> int | None:
    """How many there are over all ranks, if this kind of sampler gives each of them."""
    kind = kind_of(source)
    if kind in _DISTRIBUTED:
        return len(source.dataset)
    shuffles_all = (
        kind in _SHUFFLING and not source.replacement and len(source) == len(source.data_source)
    )
    return len(source) if shuffles_all or kind == "SequentialSampler" else None


class Samples:
    """One pass over a loader for which why_ids_are_unknown gives None."""

    def __init__(self, loader: Any, ranks: int) -> None:
        self._batches, self._loader = loader, _torch_loader(loader)
        self._attribute = "sampler" if self._loader.batch_sampler is None else "batch_sampler"
        self._sampler = getattr(self._loader, self._attribute)
        if kind_of(self._sampler) == "_IndexBatchSamplerWrapper":  # Lightning's own recorder
            self._sampler = self._sampler._batch_sampler
        self._source, shared_out = _find_source(self._sampler)

        # Ranks that each take a Subset number their samples alike. Only the indices differ.
        self._subsets: list[Array] = []
        dataset, data = self._loader.dataset, sys.modules["torch.utils.data"]
        while ranks > 1 and not shared_out and isinstance(dataset, data.Subset):
            # Modulo the length, or -1 and the last index would be two rows.
            self._subsets.append(
                np.asarray(dataset.indices, np.int64) % max(len(dataset.dataset), 1)
            )
            dataset = dataset.dataset

        self.total = None if self._subsets else _count_samples(self._source)
        self.same_on_every_rank = ranks > 1 and not shared_out and self.total is not None

    def __iter__(self) -> Iterator[tuple[Any, Array]]:
        """Each batch, with its samples' indices."""
        loader = self._loader
        sampler = getattr(loader, self._attribute)
        recorder = _Recorder(sampler)
        if loader._iterator is not None:  # kept from an earlier pass, with its persistent workers
            loader._iterator._index_sampler = recorder
        with _replaced(loader, self._attribute, recorder):
            batches = iter(self._batches)
            first = list(itertools.islice(batches, 1))  # Accelerate's begins only when it is asked
        if loader._iterator is not None:  # for later passes; this one has its iterator
            loader._iterator._index_sampler = sampler
        while first:
            yield first.pop(), self._to_ids(recorder.drawn.popleft())
        for batch in batches:
            yield batch, self._to_ids(recorder.drawn.popleft())

    def why_not_replayable(self) -> str | None:
        fixed = isinstance(self._source, list | tuple | range)
        if fixed or kind_of(self._source) in (*_DISTRIBUTED, "SequentialSampler"):
            return None
        return f"a {type(self._source).__name__} may not give the same order twice"

    def replay(self) -> list[Array]:
        """The indices of each batch, for a pass that a framework is driving."""
        return [self._to_ids(_copy(indices)) for indices in self._sampler]

    def _to_ids(self, indices: Array) -> Array:
        for subset in self._subsets:
            indices = subset[indices]
        return indices.astype(np.int64) if indices.dtype.kind in "iu" else indices
