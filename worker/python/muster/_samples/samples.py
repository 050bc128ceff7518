"""Samples: the one object that says which sample each row is.

`iterate` and every adapter ask it, and only it uses the files for each library. Support for another
loader, or another way to draw from one, belongs here.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from muster._samples.batch_samples import BatchSamples
from muster._samples.library_classes import length_or_none
from muster._samples.sources import Shortfall, Source

T = TypeVar("T")


class Samples(Generic[T]):
    """One rank's single pass over a loader: yields each batch with its BatchSamples."""

    def __init__(self, loader: Iterable[T], ranks: int, *, finds_order: bool = True) -> None:
        """Prepares one pass over a loader that `ranks` ranks share, and reads nothing from it yet.

        With `finds_order`, the ids follow any reordering or dropping by the collate function.
        Without it, they are in the sampler's order.
        """
        self.source = _find_source(loader, ranks, finds_order)
        self.pass_key = object()
        self._yielded, self._is_exhausted = 0, False

    def __len__(self) -> int:
        """The loader's count of batches. Raises TypeError if it has none."""
        loader: Any = self.source.loader
        return len(loader)

    def __bool__(self) -> bool:
        """True, even for a loader that is empty or has no length."""
        return True

    def __iter__(self) -> Iterator[tuple[T, BatchSamples]]:
        """Runs the loader, and yields each batch, unchanged, with its sample ids and padding."""
        for batch, known in self.source.batches():
            self._yielded += 1
            yield batch, known._replace(pass_key=self.pass_key)
        self._is_exhausted = True

    def shortfall(self, batches: int) -> Shortfall | None:
        """Why a loop that took that many batches did not get all this rank's samples, or None."""
        had = self._yielded if self._is_exhausted else length_or_none(self.source.loader)
        if had is None or batches < max(had, self._yielded):
            of_all = "" if had is None or had <= batches else f" of {had}"
            return Shortfall(f"the loop ended after {batches}{of_all} batches, before the loader")
        return self.source.shortfall()


def _find_source(loader: Iterable[Any], ranks: int, finds_order: bool) -> Source:
    """Returns the object that will run the loader, and identify each batch's samples.

    It gives no ids unless the loader is, or wraps, a torch DataLoader. `ranks` ranks share the
    loader, and with `finds_order` the ids follow any reordering by the collate function.
    """
    if "torch.utils.data" in sys.modules:
        from muster._samples import torch_loaders  # imports torch

        if nested := torch_loaders.nested_loaders(loader):
            return torch_loaders.find_source(nested, ranks, finds_order)
    return Source(loader, f"a {type(loader).__name__} is not a DataLoader")
