"""Which samples a DataLoader is giving out, read from its sampler as it goes."""

import collections
import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from muster._types import Array


class _Recorder:
    """Stands in for a sampler. Workers prefetch, so it runs ahead of the batches."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self.drawn: collections.deque[Any] = collections.deque()

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        self.drawn.clear()  # a loader may begin twice before it draws anything
        return map(self._note, self.sampler)

    def _note(self, indices: Any) -> Any:
        plain = indices.tolist() if hasattr(indices, "tolist") else indices
        self.drawn.append(np.array(plain, ndmin=1))  # a copy, since a sampler may refill one list
        return indices


@contextlib.contextmanager
def _replaced(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Goes round DataLoader's guard against setting its sampler."""
    original = vars(owner)[attribute]
    vars(owner)[attribute] = value
    try:
        yield
    finally:
        vars(owner)[attribute] = original


def why_ids_are_unknown(loader: Any) -> str | None:
    data = sys.modules.get("torch.utils.data")
    if data is None or not isinstance(loader, data.DataLoader):
        return f"a {type(loader).__name__} is not a DataLoader"
    if isinstance(loader.dataset, data.IterableDataset):
        return "an iterable dataset has no indices"
    if type(loader).__iter__ is not data.DataLoader.__iter__:
        return f"a {type(loader).__name__} makes its batches in its own way"
    if loader.num_workers and not getattr(loader, "in_order", True):
        return "with in_order=False, batches do not come in the sampler's order"
    return None


def _is_like(sampler: object, kind: type[Iterable[Any]]) -> bool:
    return isinstance(sampler, kind) and type(sampler).__iter__ is kind.__iter__


class Samples:
    """One pass over a loader for which why_ids_are_unknown gives None."""

    def __init__(self, loader: Any, ranks: int) -> None:
        data = sys.modules["torch.utils.data"]
        self._loader = loader
        self._attribute = "sampler" if loader.batch_sampler is None else "batch_sampler"
        sampler = getattr(loader, self._attribute)
        if _is_like(sampler, data.BatchSampler):
            sampler = sampler.sampler

        shared_out = _is_like(sampler, data.DistributedSampler)
        whole = _is_like(sampler, data.SequentialSampler) or (
            _is_like(sampler, data.RandomSampler)
            and not sampler.replacement
            and len(sampler) == len(sampler.data_source)
        )
        # Ranks that each take a Subset number their samples alike. Only the indices differ.
        self._subsets: list[Array] = []
        dataset = loader.dataset
        while ranks > 1 and not shared_out and isinstance(dataset, data.Subset):
            self._subsets.append(np.asarray(dataset.indices))
            dataset = dataset.dataset

        self.same_on_every_rank = ranks > 1 and whole and not self._subsets
        self.total: int | None = None  # over all ranks, where the sampler's kind says
        if shared_out:
            self.total = len(sampler.dataset)
        elif whole and not self._subsets:
            self.total = len(sampler)

    def __iter__(self) -> Iterator[tuple[Any, Array]]:
        """Each batch, with its samples' indices."""
        loader = self._loader
        recorder = _Recorder(getattr(loader, self._attribute))
        if loader._iterator is not None:  # kept from an earlier pass, with its persistent workers
            loader._iterator._index_sampler = recorder
        with _replaced(loader, self._attribute, recorder):
            batches = iter(loader)
        batches._index_sampler = recorder.sampler  # for later passes; this one has its iterator
        for batch in batches:
            indices = recorder.drawn.popleft()
            for subset in self._subsets:
                indices = subset[indices]
            yield batch, indices.astype(np.int64) if indices.dtype.kind in "iu" else indices
