"""The base of everything that runs a loader and says which samples its batches hold."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from muster._samples.batch_samples import BatchSamples


class Layout(NamedTuple):
    """How a pass's samples lie over the ranks."""

    dataset: object = None  # what the ids are indices into, or positions in
    shards: int = 1  # how many ranks are known to get different samples
    has_padding: bool = False  # some rank is known to get a repeated sample
    fingerprint: str = ""  # of the dataset, if any other rank's with those ids must be the same
    origin: int | None = None  # for ORIGIN_COLUMN, if several ranks may get the same ids


class Shortfall(NamedTuple):
    """Why a rank's pass lacks some of its samples."""

    reason: str  # with its cure, if there is one beside expect=False
    may_be_resumed: bool = False  # they were skipped, as when an earlier run has pushed them


def dropped_last(count: int) -> Shortfall | None:
    """The reason to report when drop_last has left out `count` samples, or None for 0."""
    samples = f"{count} sample{'s' * (count != 1)}"
    return Shortfall(f"drop_last left out {samples}; set it to False") if count > 0 else None


def too_many_shards(shards: int, ranks: int) -> Shortfall | None:
    """The reason to report if samples were split into more shards than ranks, or else None."""
    reason = f"the samples were dealt into {shards} shards for {ranks} rank{'s' * (ranks != 1)}"
    return Shortfall(f"{reason}; shard them once, among these ranks") if shards > ranks else None


SKIPPED = Shortfall("the loader skipped some of its batches", may_be_resumed=True)


class Source:
    """One rank's pass over a loader. This base class knows nothing of the samples."""

    def __init__(self, loader: Iterable[Any], why_unknown: str = "") -> None:
        """Wraps a loader whose samples cannot be identified. `why_unknown` says why, for errors."""
        self.loader, self.layout = loader, Layout()
        self._unknown = BatchSamples(why_unknown=why_unknown)

    def batches(self) -> Iterator[tuple[Any, BatchSamples]]:
        """Runs the loader, and yields each batch with its ids and padding, or why it has no ids."""
        for batch in self.loader:
            yield batch, self._unknown

    def shared_settings(self) -> list[bytes]:
        """The seeds, indices and rows that all ranks must have alike, for their shards to fit."""
        return []

    def total(self) -> int | None:
        """After the pass: the count of distinct ids over all ranks, or None if it is unknown."""
        return None

    def total_to_check(self) -> int | None:
        """After the pass: the dataset's length, if a sampler of unknown class seems to shard it.

        That count can expose the sampler's padding. Otherwise it returns None.
        """
        return None

    def shortfall(self) -> Shortfall | None:
        """After the last batch: why some of this rank's samples were in none, or None."""
        return None
