"""Matches the batches that a loader yields to those that the DataLoader inside it has returned."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from muster._samples import row_matching
from muster._samples.batch_samples import BatchSamples
from muster._samples.library_classes import length_or_none
from muster._samples.sources import SKIPPED, Shortfall, Source
from muster._samples.torch_iterators import Watch

_MAX_PASSED_OVER = 16  # batches that are kept in case an unknown wrapper yields them later


class WatchedSource(Source):
    """A DataLoader, or wrappers that are known to yield its batches in order."""

    def __init__(self, loader: Iterable[Any], watch: Watch, skipped: int = 0) -> None:
        """Prepares to identify the batches of a DataLoader, or of wrappers that keep their order.

        `watch` collects the DataLoader's batches, of which the wrappers skip the first `skipped`.
        """
        super().__init__(loader, f"a {type(loader).__name__} makes its batches in its own way")
        self.layout, self._watch = watch.numbering.layout, watch
        self._skipped = self._yet_to_skip = skipped

    def batches(self) -> Iterator[tuple[Any, BatchSamples]]:
        """Runs the loader, and yields each batch with its ids and padding, or why it has no ids."""
        try:
            with self._watch.starting():
                batches = iter(self.loader)
                first = list(itertools.islice(batches, 1))  # a wrapper begins only when asked
            for batch in itertools.chain((first.pop() for _ in range(len(first))), batches):
                yield batch, self._identify(batch)
        finally:
            self._watch.end()

    def _identify(self, batch: Any) -> BatchSamples:
        """Returns the sample ids and padding of the batch that the loader has just yielded.

        They are those of the inner DataLoader's oldest batch that is neither used up nor skipped.
        With none left, the ids are unknown.
        """
        fetched = self._watch.fetched
        while self._yet_to_skip and fetched:
            fetched.popleft()
            self._yet_to_skip -= 1
        return fetched.popleft()[1] if fetched else self._unknown

    def shared_settings(self) -> list[bytes]:
        """The seeds, indices and rows that all ranks must have alike, for their shards to fit."""
        return self._watch.numbering.shared_settings()

    def total(self) -> int | None:
        """After the pass: the count of distinct ids over all ranks, or None if it is unknown."""
        return self._watch.numbering.total()

    def total_to_check(self) -> int | None:
        """After the pass: the dataset's length, if a sampler of unknown class seems to shard it.

        That count can expose the sampler's padding. Otherwise it returns None.
        """
        return self._watch.numbering.total_to_check()

    def shortfall(self) -> Shortfall | None:
        """After the last batch: why some of this rank's samples were in none, or None."""
        watch = self._watch
        shortfall = watch.numbering.shortfall(watch.is_exhausted)
        return shortfall or (SKIPPED if self._skipped or watch.is_resumed else None)


class CheckedSource(WatchedSource):
    """A subclass or wrapper of unknown behaviour, whose batches are recognised by their values."""

    def __init__(self, loader: Iterable[Any], watch: Watch, class_name: str) -> None:
        """Prepares to identify the batches of a loader of the unknown class `class_name`.

        They are matched to those that `watch` collects from the DataLoader inside it.
        """
        super().__init__(loader, watch)
        self._unknown = BatchSamples(why_unknown=f"a {class_name} makes its batches in its own way")
        self._recognised = 0
        self._has_failed = False  # after which no batch is recognised, so that no id comes and goes

    def _identify(self, batch: Any) -> BatchSamples:
        """Returns a batch's sample ids and padding, from the inner DataLoader's matching batch.

        That one is then used up. If none has the same rows, the ids of this batch and of all later
        ones are unknown.
        """
        fetched = self._watch.fetched
        position = None if self._has_failed else self._find(batch)
        if position is None:
            self._has_failed = True
            fetched.clear()
            return self._unknown
        _, known = fetched[position]
        del fetched[position]
        for _ in range(position - _MAX_PASSED_OVER):
            fetched.popleft()
        self._recognised += 1
        return known

    def _find(self, batch: Any) -> int | None:
        """The position of `batch` among the inner DataLoader's unmatched batches, or None.

        It looks for the same object, and then for one with the same rows.
        """
        fetched = list(self._watch.fetched)
        for position, (made, _) in enumerate(fetched):
            if made is batch:
                return position
        verdicts = (
            row_matching.keeps_rows(made, batch, None if known.ids is None else len(known.ids))
            for made, known in fetched
        )
        return next((position for position, is_same in enumerate(verdicts) if is_same), None)

    def shortfall(self) -> Shortfall | None:
        """After the last batch: why some of this rank's samples were in none, or None.

        One reason is that the wrapper passed over batches of the DataLoader inside it.
        """
        watch = self._watch
        had = watch.count if watch.is_exhausted else length_or_none(watch.loader) or 0
        has_skipped = not self._has_failed and watch.count and self._recognised < had
        return super().shortfall() or (SKIPPED if has_skipped else None)
