"""What Lightning puts around torch's samplers, or in their place."""

from typing import Any

from muster._samples.library_classes import Wrapper, library_class

WRAPPERS = {
    "DistributedSamplerWrapper": Wrapper("dataset._sampler", shards=True),
    "UnrepeatedDistributedSamplerWrapper": Wrapper("dataset._sampler", shards=True),
}
DISTRIBUTED_SAMPLERS = {"UnrepeatedDistributedSampler"}


def unwrap_batch_sampler(sampler: Any) -> Any:
    """The batch sampler inside the wrapper with which `predict` records indices."""
    is_wrapped = library_class(sampler) == "_IndexBatchSamplerWrapper"
    return sampler._batch_sampler if is_wrapped else sampler
