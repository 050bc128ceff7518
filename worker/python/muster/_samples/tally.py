"""Accounts for the samples of a dataset's passes on one rank, so that missing rows are seen."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from muster._samples.batch_samples import BatchSamples
from muster._samples.samples import Samples
from muster._samples.sources import Shortfall

HOW_TO_SKIP = "To leave samples out on purpose, pass expect=False"
_UNPUSHED = Shortfall(
    "nothing was pushed for some of the batches; push for each, even if it makes no rows",
    may_be_resumed=True,
)
_COLLATE_DROPS = Shortfall("the collate function left samples out")
_UNSEEN_PADDING = (
    "a batch with padding was not pushed before the next, so its repeats cannot be told from the "
    "other rows; push each batch in its turn, or give the rows a key"
)


@dataclass
class _Pass:
    """What a dataset has seen of one Samples."""

    samples: Samples[Any]
    expect: bool
    batches: int = 0  # that the loop has begun
    size: int = 0  # their count of samples, with one for a batch of unknown size
    rows: int = 0  # that were pushed during them
    has_unknown_batch: bool = False
    has_unpushed_batch: bool = False
    waiting: int = 0  # the samples of its batches that have had no push since the latest one
    has_unpushed_padding: bool = False
    has_dropped_samples: bool = False


class Tally:
    """Counts a dataset's batches and rows on one rank. `rows` is always its count pushed so far."""

    def __init__(self, ranks: int, is_resumed: bool) -> None:
        """Prepares to check that this rank pushes rows for each sample that its loaders give.

        `ranks` ranks share the dataset. If it `is_resumed`, samples may be skipped, since an
        earlier run may have pushed them.
        """
        self._ranks, self._is_resumed = ranks, is_resumed
        self._passes: dict[object, _Pass] = {}  # by BatchSamples.pass_key
        self._current: Sequence[BatchSamples] = ()
        self._rows_before = self._empty_pushes_before = 0  # the current batches
        # For each batch that got rows: their count, over its samples and those that were waiting.
        self._rows_per_sample: set[Fraction] = set()
        self._has_pushed_in_turn = False  # some batch got rows while no samples were waiting

    def track(self, samples: Samples[Any], expect: bool) -> None:
        """Starts counting the batches and rows of one pass over a loader.

        It forgets any earlier pass over the same loader that pushed nothing, such as a look at the
        first batch. With `expect`, each of the samples must get rows.
        """
        self._passes = {
            key: earlier
            for key, earlier in self._passes.items()
            if earlier.rows or earlier.samples.source.loader is not samples.source.loader
        }
        self._passes[samples.pass_key] = _Pass(samples, expect)

    def begin_batch(self, batches: Sequence[BatchSamples], rows: int, empty_pushes: int) -> None:
        """Credits the rows pushed since the last call to the last batches, and begins `batches`.

        `rows` and `empty_pushes` are this rank's running totals. A batch that got a push of no
        rows, as of images with no boxes, is not missing.
        """
        has_empty_push = empty_pushes > self._empty_pushes_before
        pushed = rows - self._rows_before
        waiting = sum(each.waiting for each in self._passes.values())
        current = 0  # samples
        for batch in self._current:
            if seen := self._passes.get(batch.pass_key):
                size = (batch.size or 1) if batch.ids is None else len(batch.ids)
                needs_none = size == 0 or (batch.padding is not None and batch.padding.all())
                seen.batches += 1
                seen.size += size
                seen.rows += pushed
                seen.has_unknown_batch |= batch.ids is None
                current += size
                if not (pushed or has_empty_push or needs_none):
                    seen.has_unpushed_batch = True
                    seen.waiting += size * seen.expect
                seen.has_unpushed_padding |= not pushed and batch.padding is not None
                seen.has_dropped_samples |= batch.dropped > 0
        if pushed and waiting + current:
            self._rows_per_sample.add(Fraction(pushed, waiting + current))
            self._has_pushed_in_turn |= not waiting
            for each in self._passes.values():
                each.waiting = 0
        self._current, self._rows_before, self._empty_pushes_before = batches, rows, empty_pushes

    def expected_rows(self, rows: int, rows_with_own_key: int) -> int | None:
        """The count of samples over all ranks, if it is known and each is to be one row; else None.

        `rows_with_own_key` counts the rows whose key came from the caller, not from the loader.
        """
        passes = list(self._passes.values())
        if not passes or any(not each.expect or each.has_unknown_batch for each in passes):
            return None
        layout = passes[0].samples.source.layout
        if any(each.samples.source.layout.dataset is not layout.dataset for each in passes):
            return None
        size = sum(each.size for each in passes)
        # A rank that pushes nothing cannot tell how many rows the others make of a sample.
        if rows_with_own_key > size or (not rows and self._ranks > 1) or not size:
            return None
        if rows_with_own_key and layout.shards == 1 < self._ranks:
            return None  # each rank may have a dataset of its own
        totals = {each.samples.source.total() for each in passes}
        return totals.pop() if len(totals) == 1 else None

    def rows_without_padding(self, rows: int) -> int | None:
        """How many rows all ranks should push, with no padding, under samplers of unknown class.

        `rows` is this rank's total. Returns None unless such a sampler seems to have sharded every
        pass, and each sample has made equally many rows.
        """
        passes = self._passes.values()
        totals = [each.samples.source.total_to_check() if each.expect else None for each in passes]
        size = sum(each.size for each in passes)
        if not (size and all(totals)) or self._rows_per_sample != {rows // size}:
            return None
        return rows // size * sum(filter(None, totals))

    def samples_digest(self, is_keyed_by_index: bool) -> str:
        """A hash of the seeds, indices and rows that all ranks must have alike, or "" for none.

        Passes with expect=False are left out. Neither the order of the passes nor a repeat counts,
        since those may differ by rank. If no pass is known to be sharded, the datasets need to be
        alike only if `is_keyed_by_index`, which says that the loader's indices alone are the key.
        """
        sources = [each.samples.source for each in self._passes.values() if each.expect]
        settings = sorted({b"".join(source.shared_settings()) for source in sources})
        if any(settings):
            return hashlib.sha256(b"".join(settings)).hexdigest()
        layouts = (each.samples.source.layout for each in self._passes.values() if each.rows)
        unsharded = (layout.fingerprint for layout in layouts if layout.shards < self._ranks)
        return next(unsharded, "") if is_keyed_by_index else ""

    def why_incomplete(self, rows: int, has_key: bool, has_loaders_ids: bool) -> str | None:
        """Returns why this rank's rows do not match its loaders' samples, with the cure; or None.

        `rows` is this rank's total, and `has_key` says that the dataset has a key.
        `has_loaders_ids` says that every row got its id from the batch during which it was pushed.
        """
        may_collect = not has_loaders_ids and self._may_have_collected(rows)
        for each in self._passes.values():
            if each.has_unpushed_padding and not has_key and rows > each.rows:
                return _UNSEEN_PADDING
            for shortfall in self._shortfalls(each, rows, may_collect) if each.expect else ():
                if not (shortfall.may_be_resumed and self._is_resumed):
                    return f"{shortfall.reason}. {HOW_TO_SKIP}"
        return None

    def _may_have_collected(self, rows: int) -> bool:
        """Whether batches that got no push may have had their rows saved up and pushed later.

        `rows` is this rank's total. That takes a push after the last such batch, and at least a row
        for each sample. If other batches were pushed at once, there must also be the same number of
        rows for each sample: in every push, or overall if that is 1 or a push followed the loop.
        """
        passes = self._passes.values()
        size = sum(each.size for each in passes)
        if any(each.waiting for each in passes) or not 0 < size <= rows:
            return False
        if not self._has_pushed_in_turn or len(self._rows_per_sample) == 1:
            return True
        return rows == size or (rows % size == 0 and rows > sum(each.rows for each in passes))

    def _shortfalls(self, seen: _Pass, rows: int, may_collect: bool) -> list[Shortfall]:
        """Lists the reasons why some samples of one pass over a loader have no rows.

        `rows` is this rank's total. With `may_collect`, a batch that got no push is taken to have
        had its rows pushed later.
        """
        # Where several ranks get the same samples, it may be left to one of them to push.
        is_spare = not rows and seen.samples.source.layout.shards < self._ranks
        lacks_rows = seen.has_unpushed_batch and not may_collect
        shortfalls = [
            seen.samples.shortfall(seen.batches),
            _COLLATE_DROPS if seen.has_dropped_samples else None,
            _UNPUSHED if lacks_rows and not is_spare else None,
        ]
        return [shortfall for shortfall in shortfalls if shortfall]

    def forget(self) -> None:
        """Drops the records of all passes over loaders, so that the loaders can be freed."""
        self._passes, self._current = {}, ()
