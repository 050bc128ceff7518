"""Finds the DataLoader inside a loader, and chooses how to number its samples."""

from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from muster._samples import collate_order, huggingface_datasets
from muster._samples.library_classes import library_class
from muster._samples.sources import Source
from muster._samples.torch_iterators import Numbering, Watch
from muster._samples.torch_samplers import IndexNumbering
from muster._samples.torch_streams import NO_INDICES, ShardedStreamNumbering, StreamNumbering
from muster._samples.watched_sources import CheckedSource, WatchedSource

# By class, the attribute that holds the loader whose batches it yields in order, perhaps on another
# device. Accelerate's may skip the first few, and its dispatcher deals them out.
_WRAPPERS = {
    "DataLoaderDispatcher": "base_dataloader",
    "DataLoaderShard": "base_dataloader",
    "SkipDataLoader": "base_dataloader",
    "_FabricDataLoader": "_dataloader",
    "tqdm": "iterable",
    "tqdm_notebook": "iterable",
}
_KNOWN = {"DataLoader", "StatefulDataLoader", *_WRAPPERS}
_MAX_WRAPPERS = 4


def nested_loaders(loader: Any, depth: int = 0) -> list[Any]:
    """The loader, the one that it holds, and so on to a DataLoader. Empty if there is not one."""
    # Accelerate's wrappers fool isinstance, and in its 0.34.0 they are subclasses too.
    if issubclass(type(loader), DataLoader) and "base_dataloader" not in vars(loader):
        return [loader]
    if depth == _MAX_WRAPPERS or not hasattr(type(loader), "__iter__"):
        return []
    members = getattr(loader, "__dict__", {})
    if (name := library_class(loader)) in _WRAPPERS:
        members = {name: getattr(loader, _WRAPPERS[name])}
    found = [inner for m in members.values() if (inner := nested_loaders(m, depth + 1))]
    return [loader, *found[0]] if len({id(inner[-1]) for inner in found}) == 1 else []


def find_source(nested: list[Any], ranks: int, finds_order: bool) -> Source:
    """Returns the object that runs a loader, and identifies the samples of its batches.

    `nested` is that loader, the one that it wraps, and so on to a DataLoader. `ranks` ranks share
    it, and with `finds_order` the ids follow any reordering by the collate function.
    """
    outer, loader = nested[0], nested[-1]
    names = [library_class(each) for each in nested]
    unknown = [each for each, name in zip(nested, names, strict=True) if name not in _KNOWN]
    if "DataLoaderDispatcher" in names:
        from muster._samples.accelerate_loaders import DispatchedSource  # imports Accelerate

        dispatcher = nested[names.index("DataLoaderDispatcher")]
        if unknown or getattr(dispatcher, "submesh_tp", None):
            return Source(outer, "Accelerate's batches are dispatched in a way of their own")
        numbering = _find_numbering(loader, 1, (0, 1))
        return DispatchedSource(outer, Watch(loader, numbering, finds_order), dispatcher)

    shard = huggingface_datasets.stream_shard(loader.dataset)
    if "DataLoaderShard" in names and huggingface_datasets.is_stream(loader.dataset):
        from muster._samples.accelerate_loaders import stream_shard  # imports Accelerate

        shard = stream_shard(shard)
    if "DataLoaderShard" in names and ranks == 1 and loader.batch_size:
        shard = shard or (0, 1)  # so that a stream has the ids that it would on several ranks
    numbering = _find_numbering(loader, ranks, shard)
    may_drop = loader.drop_last or not collate_order.is_known_to_keep_order(loader.collate_fn)
    if unknown and not numbering.gives_ids and not may_drop:
        return Source(outer, NO_INDICES)
    watch = Watch(loader, numbering, finds_order)
    if unknown:
        return CheckedSource(outer, watch, type(unknown[0]).__name__)
    return WatchedSource(outer, watch, sum(vars(each).get("skip_batches", 0) for each in nested))


def _find_numbering(loader: Any, ranks: int, shard: tuple[int, int] | None) -> Numbering:
    """Returns the object that gives ids to a DataLoader's samples, by index or by position.

    `ranks` ranks share the loader. For an iterable dataset, `shard` is this rank's shard and the
    count of shards, or None if that is unknown.
    """
    if not isinstance(loader.dataset, IterableDataset):
        return IndexNumbering(loader, ranks)
    if library_class(loader.dataset) == "IterableDatasetShard" and loader.batch_size:
        return ShardedStreamNumbering(loader, ranks)
    return StreamNumbering(loader, ranks, shard)
