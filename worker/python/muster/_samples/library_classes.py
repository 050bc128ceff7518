"""Recognises the loaders and samplers of known libraries by name, so that none is imported."""

from typing import NamedTuple

_LIBRARIES = {"torch", "accelerate", "lightning", "lightning_fabric", "pytorch_lightning"}


class Wrapper(NamedTuple):
    """A kind of sampler that only batches or shards the indices of another."""

    inner: str  # the attribute, or dotted path, that holds the other sampler
    shards: bool  # whether it gives each rank different indices


def library_class(iterable: object) -> str | None:
    """The name of the class that defines this object's `__iter__`, if it is a known library's."""
    method = getattr(type(iterable), "__iter__", None)
    library = getattr(method, "__module__", "").partition(".")[0]
    return method.__qualname__.partition(".")[0] if method and library in _LIBRARIES else None
