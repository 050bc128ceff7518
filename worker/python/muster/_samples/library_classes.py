"""Recognises the loaders and samplers of known libraries by name, so that none is imported."""

import sys
from typing import Any

_LIBRARIES = {
    "accelerate",
    "datasets",
    "lightning",
    "lightning_fabric",
    "pytorch_lightning",
    "torch",
    "torchdata",
    "tqdm",
}
_CLASSES = {("transformers", "IterableDatasetShard")}  # of a library whose others are not known


def library_class(iterable: object) -> str | None:
    """The name of the class that defines this object's `__iter__`, if it is a known library's."""
    method = getattr(type(iterable), "__iter__", None)
    library = (getattr(method, "__module__", None) or "").partition(".")[0]
    name = getattr(method, "__qualname__", "").partition(".")[0]
    return name if library in _LIBRARIES or (library, name) in _CLASSES else None


def is_instance(value: object, module: str, class_name: str) -> bool:
    """Whether a value is of that class of that module, which is not imported to find out."""
    kind = getattr(sys.modules.get(module), class_name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def length_or_none(iterable: Any) -> int | None:
    """The length of a loader, sampler or dataset, or None if it has none."""
    try:
        return len(iterable)
    except (TypeError, NotImplementedError):
        return None
