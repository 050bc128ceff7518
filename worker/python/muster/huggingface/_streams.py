"""The steps of a loader whose batches are known only as they are read."""

import collections
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list, gather_object, send_to_device
from torch.utils.data import BatchSampler, get_worker_info
from transformers.trainer_pt_utils import find_batch_size

from muster import Invalid
from muster.adapter import Samples
from muster.huggingface._readers import make_reader, read_counted
from muster.huggingface._steps import Batch, Layout, Step, chunks, count_replicas, deal

Collate = Callable[[Any], Any]


def shared_steps(loader: Any, stream: Any, layout: Layout) -> Iterator[Step]:
    """Yields this rank's steps for a stream that every rank reads whole.

    It uses the torch loader's options. Each rank collates only its own batches.
    """
    size = loader.batch_size
    reader = make_reader(
        loader,
        dataset=stream,
        batch_sampler=BatchSampler(loader.sampler, size * layout.width, drop_last=False),
        collate_fn=functools.partial(_deal_and_collate, loader.collate_fn, size, layout),
    )
    # In one process the loader's workers would take turns, with a batch each.
    workers = max(loader.num_workers, 1)
    earlier: collections.Counter[int] = collections.Counter()
    for worker, steps in reader:
        for step in steps:
            number = (earlier[worker] + step.batch.number) * workers + worker
            yield step._replace(batch=step.batch._replace(number=number))
        earlier[worker] += layout.width


def _deal_and_collate(
    collate: Collate, size: int, layout: Layout, samples: list[Any]
) -> tuple[int, list[Step]]:
    """Cuts the samples into batches of `size`, numbered from 0, and collates this rank's.

    Returns the loader worker's id, or 0 outside a worker, and this rank's steps.
    """
    batches = [Batch(number, len(part), part) for number, part in enumerate(chunks(samples, size))]
    steps = [step.with_content(collate(step.batch.content)) for step in deal(batches, layout, True)]
    worker = get_worker_info()
    return worker.id if worker else 0, steps


def dispatched_steps(dispatcher: Any, layout: Layout) -> Iterator[Step]:
    """Yields this rank's steps for a DataLoaderDispatcher: rank 0 reads and broadcasts batches."""
    loader = dispatcher.base_dataloader
    splits = dispatcher.split_batches and layout.width > 1
    if splits:
        counted = _read_split(dispatcher, layout.width)
    elif layout.rank == 0:
        counted = read_counted(Samples(loader, 1, finds_order=False))
    else:
        counted = iter(loader)  # never read, but it draws a seed, which keeps the ranks' RNGs alike
    batches = (Batch(number, *batch) for number, batch in enumerate(counted))
    while True:
        at_once = list(itertools.islice(batches, layout.width)) if layout.rank == 0 else None
        (at_once,) = broadcast_object_list([at_once])
        if not at_once:
            return
        yield from deal(at_once, layout, same_sizes=loader.batch_size is not None)


def _read_split(dispatcher: Any, parts: int) -> Iterator[tuple[int, Any]]:
    """Starts a dispatcher's loader, and yields each batch in parts, with their sample counts."""
    loader = dispatcher.base_dataloader
    collate = functools.partial(
        _collate_and_split, loader.collate_fn, dispatcher.slice_fn, loader.batch_size or 1, parts
    )
    return itertools.chain.from_iterable(iter(make_reader(loader, collate_fn=collate)))


def _collate_and_split(
    collate: Collate, cut: Callable[..., Any], full_size: int, parts: int, samples: Any
) -> list[tuple[int, Any]]:
    """Collates the samples, and splits the batch into up to `parts`, as `split_batches` asks.

    `cut` is Accelerate's function to slice a batch, and `full_size` the loader's batch size.
    Returns each part's count of samples and inputs.
    """
    inputs = collate(samples)
    rows = find_batch_size(inputs)
    if full_size > 1 and rows != len(samples):  # a row is no sample, so the inputs cannot be cut
        return [(len(part), collate(part)) for part in chunks(samples, full_size // parts)]
    assert rows is not None
    size = -(-max(rows, full_size) // parts)
    cuts = [slice(first, min(first + size, rows)) for first in range(0, rows, size)]
    return [
        (part.stop - part.start, cut(inputs, part, process_index=index, num_processes=parts))
        for index, part in enumerate(cuts)
    ]


def separate_steps(
    counted: Iterator[tuple[int, Any]], layout: Layout, same_sizes: bool, may_be_replicas: bool
) -> Iterator[Step]:
    """Yields this rank's steps when each rank reads its own batches, as (sample count, inputs).

    The ranks compare sizes before each step. They exchange inputs only if one has no batch or, with
    `same_sizes`, if the sizes differ. With `may_be_replicas`, adjacent ranks whose first batches
    are equal are taken to read the same samples; raises Invalid if their later ones differ.
    """
    numbers = itertools.count()
    for turn in itertools.count():
        size, inputs = next(counted, (0, None))
        compares = may_be_replicas and (turn == 0 or layout.replicas > 1)
        own = size, _digest(inputs) if compares else None
        described = gather_object([own])
        if turn == 0 and may_be_replicas:
            layout = layout._replace(replicas=count_replicas(described))
        _check_replicas(described, layout.replicas)
        sizes = [size for size, _ in described[:: layout.replicas]]
        if not any(sizes):
            return
        if all(sizes) and (len(set(sizes)) == 1 or not same_sizes):
            contents = [inputs] * layout.width  # of which a rank is dealt only its own
        else:
            contents = gather_object([send_to_device(inputs, "cpu")])[:: layout.replicas]
        present = [batch for batch in zip(sizes, contents, strict=True) if batch[0]]
        yield from deal([Batch(next(numbers), *batch) for batch in present], layout, same_sizes)


def _check_replicas(described: list[Any], replicas: int) -> None:
    """Raises Invalid unless each group of `replicas` adjacent ranks has one (size, hash) pair."""
    if any(len(set(run)) > 1 for run in chunks(described, replicas)):
        raise Invalid(
            "the evaluation loader gave several ranks the same first batch but different later "
            "ones, so it is unknown whether they read the same samples; have every rank make the "
            "loader of the whole dataset, and return accelerator.prepare(loader)"
        )


def _digest(value: Any) -> bytes:
    """A hash of a batch's inputs, which is the same in any process that has equal ones."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        data = b"".join(map(_digest, value))
    elif isinstance(value, torch.Tensor):
        data = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    else:
        data = value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
    return hashlib.sha256(data).digest()
