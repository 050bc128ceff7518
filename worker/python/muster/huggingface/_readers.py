"""Reads a loader's batches: its own with their counts of samples, or others through a copy."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from transformers.trainer_pt_utils import find_batch_size

from muster import Unsupported
from muster.adapter import Samples

_KEPT_READER = "muster_reader"


def make_reader(loader: Any, **changes: Any) -> Any:
    """A copy of the loader with those attributes changed, which gives its batches in order.

    If it has persistent workers, the loader keeps the copy, and later calls return that as it is.
    """
    if _KEPT_READER in vars(loader):
        return vars(loader)[_KEPT_READER]
    reader = copy.copy(loader)
    vars(reader).update(changes, in_order=True, _iterator=None)
    if loader.persistent_workers:
        vars(loader)[_KEPT_READER] = reader
    return reader


def read_indices(loader: Any, batches: list[Any]) -> Iterable[Any]:
    """A copy of the loader that loads these batches of indices, and not those of its sampler."""
    attribute = "sampler" if loader.batch_sampler is None else "batch_sampler"
    reader: Iterable[Any] = make_reader(loader, **{attribute: []})
    getattr(reader, attribute)[:] = batches  # in place, since persistent workers refer to it
    return reader


def read_counted(samples: Samples[Any]) -> Iterator[tuple[int, Any]]:
    """Runs a loader, and yields each batch's count of samples and its inputs, without any padding.

    Raises Unsupported if the loader is known to repeat samples, and their rows cannot be found.
    """
    loader = samples.source.loader
    is_collated = getattr(loader, "batch_sampler", None) is not None
    for inputs, known in samples:
        count = (known.size or 0) if known.ids is None else len(known.ids)
        if known.ids is None and samples.source.layout.has_padding:
            raise hidden_padding(loader)
        if known.padding is None:
            # The shape is the last resort: a collator may pack samples, or make two rows of one.
            is_counted = count > 1 or (count == 1 and is_collated)
            yield count if is_counted else find_batch_size(inputs) or 1, inputs
        elif real := np.flatnonzero(~known.padding).tolist():
            if known.why_unknown or find_batch_size(inputs) != count:
                raise hidden_padding(loader)
            yield len(real), _take_rows(inputs, real, count)


def hidden_padding(loader: Any) -> Unsupported:
    """The error for a loader whose repeated samples cannot be taken out of its batches."""
    return Unsupported(
        f"a {type(loader).__name__} hides which samples are repeated to fill up the last batches; "
        "return the DataLoader itself, and change its batches in the data collator or in "
        "_prepare_inputs"
    )


def _take_rows(value: Any, rows: list[int], count: int) -> Any:
    """A batch of `count` rows, or a member of it, with only those rows."""
    if isinstance(value, Mapping):
        return {name: _take_rows(item, rows, count) for name, item in value.items()}
    if isinstance(value, torch.Tensor | np.ndarray):
        return value[rows] if value.shape[:1] == (count,) else value
    if not isinstance(value, list | tuple):
        return value
    if len(value) == count and not all(getattr(v, "shape", ())[:1] == (count,) for v in value):
        return type(value)(value[row] for row in rows)
    return type(value)(_take_rows(item, rows, count) for item in value)
