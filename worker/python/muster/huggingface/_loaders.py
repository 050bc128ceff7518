"""Finds out how a Trainer's loader shares its samples among the ranks, and reads it as steps."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any

from accelerate import data_loader
from accelerate.data_loader import BatchSamplerShard, DataLoaderDispatcher, DataLoaderShard
from accelerate.utils import gather_object, send_to_device, synchronize_rng_states
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from transformers import trainer_pt_utils

from muster import Incomplete, Unsupported
from muster.adapter import Samples
from muster.huggingface import _samplers, _streams
from muster.huggingface._patching import overriding
from muster.huggingface._readers import hidden_padding, make_reader, read_counted
from muster.huggingface._split_streams import may_be_own_part
from muster.huggingface._steps import Layout, Step

_STREAM_SHARDS = (data_loader.IterableDatasetShard, trainer_pt_utils.IterableDatasetShard)
_MAX_NESTING = 6  # of loaders and samplers


def read_steps(loader: Any, accelerator: Any) -> Iterator[Step]:
    """Yields this rank's steps for one pass over any loader, with no sample twice among the ranks.

    The batches are those of one process, unless each rank makes its own from a stream. All ranks
    must call it. For a loader that Accelerate has prepared, it also does what iterating that would:
    syncs the RNGs, moves the inputs to the device, and advances the epoch.
    """
    layout = Layout(accelerator.process_index, accelerator.num_processes)
    dispatches = _iterates_as(loader, DataLoaderDispatcher)
    if not dispatches and not _iterates_as(loader, DataLoaderShard):
        yield from _torch_steps(loader, accelerator, layout)
        return

    # The rest does what the prepared loader's __iter__ would, around the torch loader inside it.
    if not dispatches and loader.rng_types is not None:
        synchronize_rng_states(loader.rng_types, loader.synchronized_generator)
    loader.set_epoch(loader.iteration)
    if dispatches and not _is_split(loader.dataset, layout):
        replicas = layout.ranks if getattr(loader, "submesh_tp", None) else 1
        steps = _streams.dispatched_steps(loader, layout._replace(replicas=replicas))
    else:
        steps = _torch_steps(loader.base_dataloader, accelerator, layout)
    device = accelerator.device if dispatches else loader.device
    for step in steps:
        inputs = step.batch.content
        if device is not None:
            inputs = send_to_device(inputs, device, non_blocking=accelerator.non_blocking)
        yield step.with_content(inputs)
    loader.iteration += 1


def _iterates_as(loader: Any, kind: Any) -> bool:
    """Whether a loader has that class's `__iter__`. Accelerate's loaders fool isinstance."""
    return getattr(type(loader), "__iter__", None) is kind.__iter__


def _torch_steps(loader: Any, accelerator: Any, layout: Layout) -> Iterator[Step]:
    """Returns this rank's batch for each step, from a DataLoader or any iterable of batches.

    It chooses how to read them by the kind of dataset and sampler. All ranks must call it.
    """
    if issubclass(type(loader), DataLoader):
        dataset = loader.dataset
        if not isinstance(dataset, IterableDataset):
            if (steps := _sampler_steps(loader, layout)) is not None:
                return steps
        elif isinstance(dataset, _STREAM_SHARDS) and loader.batch_size is not None:
            if not _is_split(dataset.dataset, layout):
                layout = layout._replace(replicas=layout.ranks // dataset.num_processes)
                return _streams.shared_steps(loader, dataset.dataset, layout)
            stream = dataset.dataset
            loader = make_reader(loader, dataset=getattr(stream, "wrapped_stream", stream))
    return _opaque_steps(loader, accelerator, layout)


def _sampler_steps(loader: Any, layout: Layout) -> Iterator[Step] | None:
    """Returns this rank's batch for each step, from the sampler of a map-style DataLoader.

    It may be a collective. Returns None if the sampler does not show how the samples are shared
    among the ranks.
    """
    batches = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    shard = batches if isinstance(batches, BatchSamplerShard) else None
    if shard is None and (
        loader.batch_sampler is None or type(loader.sampler) is BatchSamplerShard
    ):
        return None
    batches = batches if shard is None else shard.batch_sampler
    size = getattr(batches, "batch_size", None)

    is_shared_twice = isinstance(getattr(batches, "sampler", None), DistributedSampler)
    if shard is not None and shard.num_processes > 1 and not is_shared_twice:
        layout = layout._replace(replicas=layout.ranks // shard.num_processes)
    elif layout.ranks > 1:
        if merged := _samplers.merge_shards(batches, len(loader.dataset), layout):
            batches, layout = merged
        elif shard is None or shard.num_processes == 1:
            return None
    if shard is not None and shard.split_batches:
        batches = _samplers.split_each(batches, shard.batch_size // shard.num_processes)
    return _samplers.sampled_steps(loader, batches, layout, same_sizes=size is not None)


def _opaque_steps(loader: Any, accelerator: Any, layout: Layout) -> Iterator[Step]:
    """Yields this rank's batch for each step, from a loader that can only be iterated.

    An example is a wrapper of one that Accelerate has prepared. All ranks must call it. Raises
    Unsupported if the loader has padding that cannot be found, or more shards than there are ranks;
    and Incomplete if it leaves samples out.
    """
    with contextlib.ExitStack() as stack:
        for prepared in accelerator._dataloaders:
            for sampler in (getattr(prepared, name, None) for name in ("sampler", "batch_sampler")):
                if isinstance(sampler, BatchSamplerShard) and not _has_empty_ranks(sampler):
                    stack.enter_context(overriding(sampler, even_batches=False))

        samples = Samples(loader, layout.ranks, finds_order=layout.ranks > 1)
        shards = samples.source.layout.shards
        if shards > layout.ranks > 1:
            raise Unsupported(
                f"the evaluation loader deals its samples into {shards} shards for {layout.ranks} "
                "ranks, so some would never be run; shard them once, among these ranks"
            )
        outer = accelerator.gradient_state.active_dataloader
        counted = read_counted(samples)
        first = list(itertools.islice(counted, 1))
        inner = accelerator.gradient_state.active_dataloader
        if layout.ranks > shards == 1 and inner is not outer and _fills_up(inner):
            raise hidden_padding(loader)
        same_sizes = getattr(loader, "batch_size", None) is not None or inner is not outer
        yield from _streams.separate_steps(
            itertools.chain(first, counted), layout, same_sizes or shards > 1, shards < layout.ranks
        )
        for shortfall in gather_object([samples.source.shortfall()]):
            if shortfall and not shortfall.may_be_resumed:
                raise Incomplete(f"the evaluation lacks samples, since {shortfall.reason}")


def _has_empty_ranks(shard: Any) -> bool:
    """Whether a BatchSamplerShard has fewer batches than ranks; older Accelerates must then pad."""
    with contextlib.suppress(TypeError):  # it has no length
        return bool(len(shard.batch_sampler) < shard.num_processes)
    return False


def _fills_up(prepared: Any) -> bool:
    """Whether a loader that Accelerate has prepared may repeat samples to fill its last batches."""
    if _iterates_as(prepared, DataLoaderDispatcher) or isinstance(prepared.dataset, _STREAM_SHARDS):
        return True
    return bool(getattr(prepared.batch_sampler, "even_batches", False))


def _is_split(dataset: Any, layout: Layout) -> bool:
    """Whether the dataset seems to be a stream of only this rank's part. It may be a collective."""
    if getattr(getattr(dataset, "_distributed", None), "world_size", 1) > 1:
        return True  # by `datasets.distributed.split_dataset_by_node`
    is_stream = isinstance(dataset, IterableDataset)
    return is_stream and layout.ranks > 1 and may_be_own_part(dataset, layout)


class _PlainStream(IterableDataset[Any]):
    """A stream of Hugging Face's `datasets`, under a type that Accelerate does not know."""

    def __init__(self, stream: Any) -> None:
        """Wraps the stream."""
        self.wrapped_stream = stream

    def __iter__(self) -> Iterator[Any]:
        """Yields the stream's samples."""
        yield from self.wrapped_stream

    def __getattr__(self, name: str) -> Any:
        """The stream's attribute of that name, such as `set_epoch`."""
        return getattr(object.__getattribute__(self, "wrapped_stream"), name)


@contextlib.contextmanager
def keeping_last_batch(loader: Any) -> Iterator[None]:
    """In the block, drop_last is off in a loader, and in the loaders and samplers inside it.

    Trainer has one setting for training and evaluation, but a metric must cover every sample.
    """
    with contextlib.ExitStack() as stack:
        parts = [loader]
        for _ in range(_MAX_NESTING):
            parts = [p for p in parts if hasattr(type(p), "__iter__") and hasattr(p, "__dict__")]
            for part, name in itertools.product(parts, ("drop_last", "_drop_last")):
                # A DistributedSampler has fixed its length by the setting.
                if vars(part).get(name) is True and not isinstance(part, DistributedSampler):
                    stack.enter_context(overriding(part, **{name: False}))
            parts = list({id(m): m for part in parts for m in vars(part).values()}.values())
        yield


def keeping_streams_whole(accelerator: Any) -> contextlib.AbstractContextManager[None]:
    """In the block, Accelerate shares a stream of `datasets` by batch, and never by file.

    Ranks that each read some files would make other batches than one process, in another order.
    """
    prepare = accelerator.prepare_data_loader

    def prepare_whole(loader: Any, *more: Any, **named: Any) -> Any:
        """Calls Accelerate's prepare_data_loader, hiding a stream that it would shard by file."""
        may_shard = accelerator.num_processes > 1 and accelerator.dispatch_batches is False
        if may_shard and hasattr(type(loader.dataset), "n_shards"):
            loader = copy.copy(loader)
            vars(loader)["dataset"] = _PlainStream(loader.dataset)
        return prepare(loader, *more, **named)

    return overriding(accelerator, prepare_data_loader=prepare_whole)
