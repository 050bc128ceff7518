"""Says which sample each row is, when each step gets a batch of several loaders at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from muster._samples.batch_samples import BatchSamples
from muster._samples.samples import Samples
from muster._samples.sources import Layout, Shortfall, Source

_NO_MATCH = "a step has a batch of several loaders, and its count of rows is that of none"
_SEVERAL_MATCH = "a step has a batch of several loaders, and its rows may be those of either"


class _CombinedSource(Source):
    """The layout and the total of loaders that are drawn side by side."""

    def __init__(self, parts: Sequence[Samples[Any]]) -> None:
        """Describes the sharding and padding of several loaders that are read side by side.

        `parts` has one pass over each. At first, any of them may be the one whose samples the
        pushed rows stand for.
        """
        super().__init__(parts)
        self._sources = [part.source for part in parts]
        shards = min(source.layout.shards for source in self._sources)
        self.layout = Layout(parts, shards, all(s.layout.has_padding for s in self._sources))
        # By part, for each that still fits: the rows that it has had for each sample, once seen.
        self.candidates: dict[int, int | None] = dict.fromkeys(range(len(parts)))

    def shared_settings(self) -> list[bytes]:
        """The seeds, indices and rows that all ranks must have alike, for every loader."""
        return [setting for source in self._sources for setting in source.shared_settings()]

    def total(self) -> int | None:
        """The count of samples over all ranks, or None if it is unknown.

        It is known if all the loaders that the pushed rows may stand for have the same count.
        """
        totals = {self._sources[part].total() for part in self.candidates}
        return totals.pop() if len(totals) == 1 else None


class CombinedSamples(Samples[Any]):
    """A pass that draws from several Samples side by side. Its caller draws, and calls `step`.

    A step's rows are taken for the samples of one loader, if that alone has had as many samples as
    there were rows at every step, or if all that have agree on the ids and the padding.
    """

    source: _CombinedSource

    def __init__(self, parts: Sequence[Samples[Any]]) -> None:
        """Combines one pass over each loader. There must be at least one."""
        self._parts = parts
        self.source = _CombinedSource(parts)
        self.pass_key = object()
        self._why_unknown: str | None = None

    def step(self, batches: Sequence[BatchSamples | None], rows: int | None) -> BatchSamples:
        """Returns the ids and padding of a step's `rows` rows, given its batch of each loader.

        It rules out the loaders whose batch size does not fit `rows`. If none is left, or those
        left disagree, neither this step nor a later one gets ids.

        A loader that has run out has None, or a batch that is all padding if it has begun again.
        `rows` is None if the step made only scalars, or nothing.
        """
        if rows:
            self._rule_out(batches, rows)
        candidates = self.source.candidates
        dropped = sum(batch.dropped for batch in batches if batch)
        possible = [batch for part in candidates or range(len(batches)) if (batch := batches[part])]
        if candidates and not possible and not rows:
            return BatchSamples(np.empty(0, np.int64), dropped=dropped, pass_key=self.pass_key)

        is_padded = any(batch.padding is not None for batch in possible)
        # One that would have several rows for each sample matters only where it has padding.
        matching = [
            batch
            for part, rows_per_sample in candidates.items()
            if (batch := batches[part]) and (is_padded or rows_per_sample in (None, 1))
        ]
        # Once some rows have gone without ids, later ones must too.
        self._why_unknown = self._why_unknown or _why_not_alike(matching)
        if self._why_unknown is None:
            return matching[0]._replace(dropped=dropped, pass_key=self.pass_key)
        padding = np.ones(1, bool) if is_padded else None
        size = rows or sum(_count_samples(batch) or 1 for batch in possible)
        return BatchSamples(None, padding, self._why_unknown, dropped, size, self.pass_key)

    def _rule_out(self, batches: Sequence[BatchSamples | None], rows: int) -> None:
        """Stops considering each loader whose batch cannot be the source of a step's `rows` rows.

        A batch can be if its size divides `rows`, with as many rows for each sample as in earlier
        steps. An absent one cannot.
        """
        candidates = self.source.candidates
        for part, earlier in list(candidates.items()):
            if (size := _count_samples(batches[part])) is None:
                continue
            if size and rows % size == 0 and earlier in (None, rows // size):
                candidates[part] = rows // size
            else:
                del candidates[part]

    def shortfall(self, batches: int) -> Shortfall | None:
        """Why a loop of `batches` steps missed some samples of one of the loaders, or None."""
        for index, part in enumerate(self._parts):
            if shortfall := part.shortfall(batches):
                return shortfall._replace(reason=f"in loader {index}, {shortfall.reason}")
        return None


def _count_samples(batch: BatchSamples | None) -> int | None:
    """The count of samples in a batch: 0 if there is no batch, and None if it is unknown."""
    if batch is None:
        return 0
    return batch.size if batch.ids is None else len(batch.ids)


def _why_not_alike(batches: Sequence[BatchSamples]) -> str | None:
    """Returns None if there are batches, and all have the same ids and padding; else why not."""
    if not batches:
        return _NO_MATCH
    for batch in batches:
        if batch.why_unknown:
            return batch.why_unknown
    answers = {
        tuple(None if array is None else tuple(array.tolist()) for array in (b.ids, b.padding))
        for b in batches
    }
    return _SEVERAL_MATCH if len(answers) > 1 else None
