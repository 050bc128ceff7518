"""Numbers the samples of a map-style dataset by their indices, and finds the sampler's padding."""

import contextlib
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler, Sampler, Subset

from muster._base.column_types import Array
from muster._samples import huggingface_datasets
from muster._samples.accelerate_shards import ShardedBatches, copy_indices
from muster._samples.batch_samples import BatchSamples, any_or_none
from muster._samples.fingerprints import fingerprint, keep_if_changed
from muster._samples.library_classes import is_instance, length_or_none, library_class
from muster._samples.sources import SKIPPED, Layout, Shortfall, dropped_last, too_many_shards
from muster._samples.torch_iterators import Numbering, replacing
from muster._samples.unknown_samplers import UnknownSampler

# Lightning's, which deal out the positions in a list of another sampler's indices.
_POSITION_SAMPLERS = {"DistributedSamplerWrapper", "UnrepeatedDistributedSamplerWrapper"}
# By class, the attribute that holds the sampler whose indices it passes on.
_WRAPPERS = {
    "BatchSampler": "sampler",
    "BatchSamplerShard": "batch_sampler",
    "SkipBatchSampler": "batch_sampler",
    "_IndexBatchSamplerWrapper": "_batch_sampler",
    **dict.fromkeys(_POSITION_SAMPLERS, "dataset._sampler"),
}
_DISTRIBUTED_SAMPLERS = {
    "DistributedSampler",
    "StatefulDistributedSampler",
    "UnrepeatedDistributedSampler",
}
_SHARDING_SAMPLERS = {"BatchSamplerShard", *_DISTRIBUTED_SAMPLERS, *_POSITION_SAMPLERS}
_SHUFFLING_SAMPLERS = {"RandomSampler", "SeedableRandomSampler"}


def _nested_samplers(sampler: Any) -> list[Any]:
    """The sampler, the one that it wraps, and so on. Of an unknown class, that is a guess."""
    nested = [sampler]
    while True:
        if (name := library_class(sampler)) in _WRAPPERS:
            inner = [operator.attrgetter(_WRAPPERS[name])(sampler)]
        else:
            members = getattr(sampler, "__dict__", {}).values()
            inner = [m for m in members if isinstance(m, Sampler) and not name]
        if len(inner) != 1 or any(inner[0] is outer for outer in nested):
            return nested
        nested.append(sampler := inner[0])


def _count_shards(nested: list[Any]) -> int:
    """Into how many shards these nested samplers deal the samples, as far as they say."""
    counts: list[int] = []
    for sampler in nested:
        if library_class(sampler) == "BatchSamplerShard":
            counts.append(sampler.num_processes)
        elif isinstance(sampler, DistributedSampler) or (counts and sampler is nested[-1]):
            counts.append(getattr(sampler, "num_replicas", 1))
    return math.prod(counts)


def _count_all_samples(sampler: Any) -> int | None:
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


def _is_padded(sampler: Any) -> bool:
    """Whether this is a DistributedSampler whose settings have it repeat samples on some rank."""
    if not isinstance(sampler, DistributedSampler) or not hasattr(sampler, "total_size"):
        return False
    samples = length_or_none(getattr(sampler, "dataset", None))
    return samples is not None and sampler.total_size > samples


def _dataset_beneath(dataset: Any) -> tuple[Any, list[Array]]:
    """Unwraps Subsets, and returns the innermost dataset and a list of index arrays.

    Applied in turn, the arrays map an index of `dataset` to one of the innermost dataset or, if
    that is Hugging Face's, of the Arrow table that it was cut from.
    """
    maps: list[Array] = []
    while isinstance(dataset, Subset):
        indices, dataset = copy_indices(dataset.indices).astype(np.int64), dataset.dataset
        # Modulo the length, or -1 and the last index would be two rows.
        maps.append(indices % max(len(dataset), 1))
    rows = huggingface_datasets.rows_beneath(dataset)
    return dataset, maps if rows is None else [*maps, rows]


class _Repeat:
    """Finds the sample, if any, that a DistributedSampler repeats as padding on this rank.

    It goes by the sample's index, so the sampler may be resumed, or wrapped in one that regroups.
    """

    def __init__(self, sampler: Any) -> None:
        """Works out which indices, if any, the sampler repeats on this rank in this epoch."""
        self._repeated: list[Any] = []
        self._own: set[int] | None = None  # of a subclass, the indices that its base class yields
        count, shards = len(sampler.dataset), sampler.num_replicas
        is_padded = sampler.rank + (len(sampler) - 1) * shards >= count
        name = library_class(sampler)
        if name is not None and not is_padded:
            return
        shuffle, seed = getattr(sampler, "shuffle", False), getattr(sampler, "seed", 0)
        base: Any = DistributedSampler(range(count), shards, sampler.rank, shuffle, seed)  # type: ignore[arg-type]
        base.set_epoch(getattr(sampler, "epoch", 0))
        *_, last = indices = list(base)
        if is_padded:
            last = sampler.dataset[last] if name in _POSITION_SAMPLERS else last
            self._repeated = copy_indices(last).tolist()
        if name is None:
            self._own = set(indices)

    def possible_padding(self, indices: Array) -> list[Array]:
        """Returns [a mask of the batch's indices that a DistributedSampler repeats as padding].

        Call it for each batch in turn; each repeated index is marked only once in a pass. It
        returns [] once a subclass has shown that it shards the samples in a way of its own.
        """
        if self._own is not None and not self._own.issuperset(indices.tolist()):
            self._own = set()
            return []
        marks = np.zeros(len(indices), bool)
        for index in list(self._repeated):
            if len(found := np.flatnonzero((indices == index) & ~marks)):
                marks[found[-1]] = True
                self._repeated.remove(index)
        return [marks]


class IndexNumbering(Numbering):
    """The ids of a map-style dataset's samples, which are the indices that the sampler yields."""

    def __init__(self, loader: Any, ranks: int) -> None:
        """Prepares to use a DataLoader's indices as sample ids, on one of `ranks` ranks.

        It reads how the samplers shard and pad from their settings, and draws nothing from them.
        """
        self._loader, self._ranks = loader, ranks
        self._nested = nested = _nested_samplers(loader._index_sampler)
        self._names = [library_class(sampler) for sampler in nested]
        self._shard = next((s for s in nested if library_class(s) == "BatchSamplerShard"), None)
        self._sharded = None if self._shard is None else ShardedBatches(self._shard)
        self._padded = next(filter(_is_padded, nested), None)
        self._repeat: _Repeat | None = None
        self._unknown = self._unknown_sampler()
        self._drawn = 0  # samples

        shards = _count_shards(nested)
        dataset = loader.dataset
        self._beneath: list[Array] = []
        if ranks > 1 and shards == 1:  # ranks that each take a part would all count from 0
            dataset, self._beneath = _dataset_beneath(dataset)
        has_padding = self._padded is not None and library_class(self._padded) is not None
        has_padding |= self._sharded is not None and self._sharded.will_pad()
        self.layout = Layout(dataset, shards, has_padding)
        # Shards of one Hugging Face table differ, though their ids fit together.
        is_table = self._beneath and is_instance(dataset, "datasets", "Dataset")
        is_shard = is_table and not np.array_equal(self._beneath[-1], np.arange(len(dataset)))
        if ranks > 1 and not is_shard:
            # Before the pass, since loading may change what a dataset stores.
            self.layout = self.layout._replace(fingerprint=fingerprint(dataset))
        if shards < ranks:
            start, table = huggingface_datasets.slice_beneath(dataset) if is_table else (0, dataset)
            digest = self.layout.fingerprint or fingerprint(table)
            self.layout = self.layout._replace(origin=(start % 2**31) << 32 | int(digest[:8], 16))

    def _unknown_sampler(self) -> UnknownSampler | None:
        """Makes the object that infers the innermost sampler's padding from the indices it yields.

        Returns None if a sampler of a known class does the sharding, or the dataset has no length.
        """
        samples = length_or_none(self._loader.dataset)
        if not samples or _SHARDING_SAMPLERS.intersection(self._names):
            return None
        return UnknownSampler(self._nested[-1], samples, self._ranks, self._loader.batch_size or 1)

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """In the block, the batch sampler inside any BatchSamplerShard of Accelerate's is wrapped.

        The wrapper sees all ranks' batches, and so can tell this rank's padding.
        """
        with contextlib.ExitStack() as stack:
            if self._sharded:
                stack.enter_context(replacing(self._shard, "batch_sampler", self._sharded))
            yield

    def begin(self, is_resumed: bool) -> None:
        """Resets the count of drawn samples and the search for padding, unless `is_resumed`."""
        if not is_resumed:
            self._repeat, self._unknown, self._drawn = None, self._unknown_sampler(), 0

    def end(self) -> None:
        """After the pass: if loading changed the dataset, pins the digest that ranks compare."""
        if self.layout.fingerprint:
            keep_if_changed(self.layout.dataset, self.layout.fingerprint)

    def draw(self, indices: Any) -> BatchSamples:
        """Counts the indices that the sampler has just yielded; returns their ids and padding."""
        ids = copy_indices(indices)  # a sampler may refill one list
        self._drawn += len(ids)
        if ids.ndim > 1 or (len(ids) and ids.dtype.kind not in "iuU"):
            return BatchSamples(why_unknown="the sampler's indices are neither integers nor text")
        masks = self._unknown.possible_padding(ids, self._drawn - len(ids)) if self._unknown else []
        if self._padded is not None:
            self._repeat = self._repeat or _Repeat(self._padded)
            masks += self._repeat.possible_padding(ids)
        padding = np.logical_and.reduce(masks) if masks else np.zeros(len(ids), bool)
        if self._sharded:
            padding[self._sharded.count_real(ids) :] = True
        if ids.dtype.kind != "U":
            ids = ids.astype(np.int64)
            for beneath in self._beneath:
                ids = beneath[ids]
        return BatchSamples(ids, any_or_none(padding))

    def shared_settings(self) -> list[bytes]:
        """The seeds, indices and rows that all ranks must have alike, for their shards to fit."""
        if not self.layout.shards == self._ranks > 1:
            return []
        settings = [
            b"seed %d" % (sampler.seed + sampler.epoch)
            for sampler, name in zip(self._nested, self._names, strict=True)
            if name in _DISTRIBUTED_SAMPLERS and sampler.shuffle
        ]
        return [*settings, self.layout.fingerprint.encode()]

    def total(self) -> int | None:
        """After the pass: the count of distinct ids over all ranks, or None if it is unknown."""
        if self._beneath:
            return None
        count = _count_all_samples(self._nested[-1]) if all(self._names[:-1]) else None
        return self._count_dealt_samples() if count is None else count

    def total_to_check(self) -> int | None:
        """After the pass: the dataset's length, if a sampler of unknown class seems to shard it.

        That count can expose the sampler's padding. Otherwise it returns None.
        """
        is_share = self._unknown is not None and self._unknown.gave_even_share(self._drawn)
        return len(self._loader.dataset) if is_share else None

    def _count_dealt_samples(self) -> int | None:
        """After the pass: the count of distinct indices that a known sampler dealt to all ranks."""
        if self.layout.shards > self._ranks or any(map(_drops_last, self._nested)):
            return None
        for sampler, name in zip(self._nested, self._names, strict=True):
            if name == "BatchSamplerShard" and self._sharded:
                return self._sharded.count_distinct()
            if name in _POSITION_SAMPLERS and (dealt := sampler.dataset._sampler_list):
                return len(np.unique(np.concatenate([copy_indices(index) for index in dealt])))
            if name is None:
                break
        return None

    def shortfall(self, is_exhausted: bool) -> Shortfall | None:
        """Why the samplers left samples out: drop_last, skipped batches, or too many shards."""
        for sampler, inner in zip(self._nested, [*self._nested[1:], None], strict=True):
            if _drops_last(sampler) and (shortfall := self._dropped_by(sampler, inner)):
                return shortfall
        if shortfall := too_many_shards(self.layout.shards, self._ranks):
            return shortfall
        if any(getattr(sampler, "skip_batches", 0) for sampler in self._nested):
            return SKIPPED
        return self._sharded.shortfall() if self._sharded else None

    def _dropped_by(self, sampler: Any, inner: Any) -> Shortfall | None:
        """The reason to report if a sampler with drop_last has left samples out, or else None.

        `inner` is the sampler that it wraps, if any.
        """
        name = library_class(sampler)
        if name == "BatchSamplerShard":  # ShardedBatches has seen that
            return None
        if isinstance(sampler, DistributedSampler) and hasattr(sampler, "total_size"):
            return dropped_last((length_or_none(sampler.dataset) or 0) - sampler.total_size)
        had = length_or_none(self._loader.dataset if inner is None else inner)
        if had is None:
            return Shortfall("drop_last may have left samples out; set it to False")
        if name == "BatchSampler":
            return dropped_last(had % sampler.batch_size)
        shards = self._ranks if inner is None or self._sharded else 1
        return dropped_last(had - self._drawn * shards)


def _drops_last(sampler: Any) -> bool:
    """Whether a sampler has drop_last set, and not as a copy of the one that it wraps."""
    is_copy = library_class(sampler) == "_IndexBatchSamplerWrapper"
    return getattr(sampler, "drop_last", False) is True and not is_copy
