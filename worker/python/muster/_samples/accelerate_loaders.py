"""What Accelerate's `prepare` puts around torch's loaders and samplers."""

from typing import Any

from muster._samples.library_classes import Wrapper, library_class

WRAPPERS = {"BatchSamplerShard": Wrapper("batch_sampler", shards=True)}
SHUFFLING_SAMPLERS = {"SeedableRandomSampler"}


def unwrap_loader(loader: Any) -> Any:
    """The torch loader inside one of Accelerate's that only moves batches to a device.

    Any other loader is returned as it is.
    """
    yields_every_batch = library_class(loader) == "DataLoaderShard" and not loader.skip_batches
    return loader.base_dataloader if yields_every_batch else loader
