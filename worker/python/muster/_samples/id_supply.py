"""Passes the ids of each batch that `iterate` yields on to the pushes that follow."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from muster._base.column_types import Array
from muster._base.errors import Invalid
from muster._base.messages import warn
from muster._native import DEFAULT_KEY, PushIds
from muster._samples.samples import Samples, record

T = TypeVar("T")


class IdSupply:
    """What one dataset's calls of `iterate` have learned, and the ids for its next push."""

    def __init__(self, push_ids: PushIds, key: tuple[str, ...], ranks: int) -> None:
        self._push_ids = push_ids  # shared with the fast path of `push`
        self._key, self._ranks = key, ranks
        self._supplies_ids = DEFAULT_KEY in key
        self._indexed_dataset: object = None  # the torch dataset whose indices the ids are
        self.batch_ids: Array | None = None  # of the batch that was yielded last
        self.samples_yielded = 0
        self.expected_total: int | None = None  # of samples over all ranks

    def iterate(self, loader: Iterable[T], expect: bool) -> Iterator[T]:
        """Yields the loader's batches. With `expect`, also sets `expected_total` if it can."""
        samples, batches = record(loader, self._ranks)
        self._set_push_ids(None, samples.why_unknown)
        if samples.why_unknown:
            yield from batches
            return
        try:
            if self._register_dataset(loader):
                yield from self._iterate_with_ids(samples, batches, expect)
            else:
                self.expected_total = None
                self._set_push_ids(None, "it has already given the indices of another dataset")
                yield from loader
        finally:
            self.batch_ids, self._push_ids.single_use = None, False
            self._set_push_ids(
                None, "it has ended; does something read ahead of the loop, or push after it?"
            )

    def _set_push_ids(self, ids: Array | None, why_unknown: str | None = None) -> None:
        """Sets what the next push with no "id" column gets: the ids, or a warning."""
        if self._supplies_ids:
            push_ids = self._push_ids
            push_ids.array, push_ids.why_unknown, push_ids.used = ids, why_unknown, False

    def _register_dataset(self, loader: Any) -> bool:
        """Notes the loader's dataset. False if its indices would collide with an earlier one's."""
        earlier = self._indexed_dataset
        if self._supplies_ids and earlier is not None and earlier is not loader.dataset:
            return False
        self._indexed_dataset = loader.dataset
        return True

    def _iterate_with_ids(
        self, samples: Samples, batches: Iterable[T], expect: bool
    ) -> Iterator[T]:
        """Warns of what cannot be checked, then yields each batch with its ids set for `push`."""
        if expect:
            self.expected_total = samples.total
            if samples.total is None:
                warn(
                    "iterate cannot tell from this sampler how many rows all ranks will push, so "
                    "lost rows would go unnoticed; pass expected_rows= to open, or expect=False"
                )
        if samples.same_on_every_rank and self._supplies_ids:
            warn(
                "this loader is not shared out among the ranks, so iterate takes them all to hold "
                "the same dataset; use a DistributedSampler or, if each has its own, push id="
            )
        # With a key of several columns, one batch may well take several pushes.
        self._push_ids.single_use = self._key == (DEFAULT_KEY,)
        for step, batch in enumerate(batches):
            self.batch_ids = ids = samples.batch(step).ids
            assert ids is not None
            self._set_push_ids(ids)
            self.samples_yielded += len(ids)
            yield batch

    def allow_filler_batch(self) -> None:
        """Drops the warning of unknown ids, for a dummy batch that follows the real ones."""
        if self.samples_yielded:
            self._push_ids.why_unknown = None

    def ids_for_push(self, rows: int | None) -> Array | None:
        """The ids for a push of that many rows, or of only scalars if `rows` is None.

        Warns once if they are unknown, and raises Invalid if they do not fit the push.
        """
        push_ids = self._push_ids
        if why := push_ids.why_unknown:
            push_ids.why_unknown = None
            warn(f"iterate cannot supply ids, so push id=, or padding will be counted: {why}")
            return None
        if push_ids.used:
            raise Invalid(
                "this batch has been pushed already; put all its columns in one push, or give "
                "each push its own id=, which you can take from out.ids"
            )
        ids = push_ids.array
        if ids is not None and rows not in (None, len(ids)):
            raise Invalid(
                f"the batch has {len(ids)} samples but the push has {rows} rows, so iterate cannot "
                "say which is which; pass id=, which you can take from out.ids"
            )
        return ids
