"""The steps of a loader whose dataset has indices."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from accelerate.utils import gather_object
from torch.utils.data import BatchSampler, DistributedSampler

from muster.adapter import fingerprint
from muster.huggingface._readers import read_indices
from muster.huggingface._steps import Batch, Layout, Step, chunks, count_replicas, deal


def sampled_steps(
    loader: Any, index_batches: Iterable[Any], layout: Layout, same_sizes: bool
) -> Iterator[Step]:
    """Shares all the batches of indices among the ranks, and yields this rank's steps, loaded.

    Each step has a digest of the indices and the dataset. With `same_sizes`, only batches of
    equal size run in the same step.
    """
    indices = [_to_list(batch) for batch in index_batches]
    digest = hashlib.sha256(repr((indices, fingerprint(loader.dataset))).encode()).hexdigest()
    batches = (Batch(number, len(batch), batch) for number, batch in enumerate(indices))
    steps = list(deal(batches, layout, same_sizes))
    loaded = read_indices(loader, [step.batch.content for step in steps])
    for step, inputs in zip(steps, loaded, strict=True):
        yield step.with_content(inputs)._replace(digest=digest)


def split_each(index_batches: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Cuts each batch of indices into batches of `size`, as `split_batches` asks."""
    return (part for batch in index_batches for part in chunks(batch, size))


def merge_shards(
    batch_sampler: Any, length: int, layout: Layout
) -> tuple[list[list[Any]], Layout] | None:
    """Gathers the ranks' batches of indices, and rebuilds those that one process would have.

    It is a collective, and `length` is the dataset's. Returns the batches, without the sampler's
    padding, and `layout` updated with how many adjacent ranks have the same indices. Returns None
    if the ranks' indices are not shares of one dataset.
    """
    is_regular = type(batch_sampler) is BatchSampler
    size = batch_sampler.batch_size if is_regular else None
    own = chunks(batch_sampler.sampler, batch_sampler.batch_size) if is_regular else batch_sampler
    lengths, shares = zip(*gather_object([(length, [_to_list(b) for b in own])]), strict=True)
    layout = layout._replace(replicas=count_replicas(shares))
    shares = shares[:: layout.replicas]
    if len(set(lengths)) > 1 or not _are_shares(shares, length):
        return None
    if size is None:
        return _without_repeats(_interleave(shares)), layout

    by_rank = [list(itertools.chain(*share)) for share in shares]
    order = dict.fromkeys(_interleave(by_rank))
    if isinstance(batch_sampler.sampler, DistributedSampler) and batch_sampler.sampler.drop_last:
        order |= dict.fromkeys(range(length))  # it drops none in one process
    is_sequential = by_rank[0] == sorted(by_rank[0])
    merged = sorted(order) if is_sequential else list(order)
    return list(chunks(merged, size)), layout


def _are_shares(shares: tuple[list[list[Any]], ...], length: int) -> bool:
    """Whether the ranks' batches of indices divide one dataset of `length` samples among them.

    They do not if there is only one share, an index is no int, every rank has all the indices, or
    more of them repeat than padding would explain.
    """
    batches = _interleave(shares)
    indices = list(itertools.chain(*batches))
    if len(shares) == 1 or not all(isinstance(index, int) for index in indices):
        return False
    has_all = [len(set(itertools.chain(*share))) == length for share in shares]
    most_padding = len(shares) * max(map(len, batches), default=0)
    return not all(has_all) and len(indices) - len(set(indices)) < most_padding


def _interleave(lists: Iterable[list[Any]]) -> list[Any]:
    """The first item of each list, then the second of each, and so on."""
    return [item for items in itertools.zip_longest(*lists) for item in items if item is not None]


def _without_repeats(batches: list[list[int]]) -> list[list[int]]:
    """The batches without the indices that an earlier batch has, and without any left empty."""
    seen: set[int] = set()
    kept = []
    for batch in batches:
        if new := [index for index in dict.fromkeys(batch) if index not in seen]:
            kept.append(new)
            seen.update(new)
    return kept


def _to_list(batch: Any) -> list[Any]:
    """A copy of a batch of indices, with Python's numbers in place of NumPy's or torch's."""
    return [index.tolist() if hasattr(index, "tolist") else index for index in batch]
