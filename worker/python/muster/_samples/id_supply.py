"""Gives a dataset's pushes the ids and padding marks of the current batch, or refuses them."""

from collections.abc import Sequence
from typing import Any

from muster._base.errors import Invalid
from muster._native import DEFAULT_KEY, ORIGIN_COLUMN, PADDING_COLUMN, PushIds
from muster._samples.batch_samples import BatchSamples, join
from muster._samples.samples import Samples

_ANY_ROWS = -1  # for PushIds.fast_rows
_ENDED = "no batch is current; does something read ahead of the loop, or push after it?"


class IdSupply:
    """Knows one dataset's current batch, and tells the fast path of `push` what it may take."""

    def __init__(self, push_ids: PushIds, key: tuple[str, ...] | None, ranks: int) -> None:
        """Prepares to add the sample ids of a loader's batches to one dataset's pushes.

        `push_ids` is the state shared with the C code of `push`. `key` names the dataset's key
        columns: () for the default, and None for no key.
        """
        self._push_ids, self._ranks = push_ids, ranks
        self._has_default_key = key == ()
        self._key = (DEFAULT_KEY,) if key == () else key or ()
        self._has_expected_rows = False
        self._numbered_dataset: object = None  # the one that the ids are indices into
        self._other_datasets: set[object] = set()  # the keys of the passes over any other
        self._padded_passes: set[object] = set()  # the keys of those that pad some rank
        self._origins: dict[object, int | None] = {}  # each pass's Layout.origin, by its key
        self._is_tracking = self._padding_will_come = False
        self.takes_ranks_for_replicas = False  # ids were indices of a loader that is not sharded
        self.begin_batch(())

    def track(self, samples: Samples[Any]) -> None:
        """Notes, before a pass over a loader, which dataset it reads and whether it pads.

        If the key is one column, only passes over the same dataset as the first supply ids, since
        another dataset's indices would collide with those.
        """
        layout = samples.source.layout
        if self._numbered_dataset is None:
            self._numbered_dataset = layout.dataset
        elif layout.dataset is not self._numbered_dataset and len(self._key) == 1:
            self._other_datasets.add(samples.pass_key)
        if layout.has_padding:
            self._padded_passes.add(samples.pass_key)
        self._origins[samples.pass_key] = layout.origin
        is_numbered = layout.dataset is not None and DEFAULT_KEY in self._key
        self.takes_ranks_for_replicas |= is_numbered and layout.shards == 1 < self._ranks
        self._is_tracking = True

    def allow_no_key(self) -> None:
        """Accepts rows with no key from several ranks, since their count will be checked."""
        self._has_expected_rows = True
        self._choose_slow_pushes()

    def begin_batch(self, batches: Sequence[BatchSamples]) -> None:
        """Makes these batches, joined, the ones whose sample ids the next pushes get.

        With none, no batch is current, and pushes get no ids.
        """
        ended = BatchSamples(why_unknown=_ENDED if self._is_tracking else None)
        self.batch = batch = join(batches) if batches else ended
        self._size = None if batch.why_unknown or batch.ids is None else len(batch.ids)
        self._why_no_ids = batch.why_unknown
        if any(each.pass_key in self._other_datasets for each in batches):
            self._why_no_ids = "an earlier loader has given the indices of another dataset"
        self._padding_will_come = any(each.pass_key in self._padded_passes for each in batches)

        push_ids = self._push_ids
        push_ids.array = batch.ids if DEFAULT_KEY in self._key and not self._why_no_ids else None
        origins = {self._origins.get(each.pass_key) for each in batches}
        push_ids.origin = origins.pop() if len(origins) == 1 else None
        # With a key of several columns, one batch may well take several pushes.
        push_ids.single_use = push_ids.array is not None and len(self._key) == 1
        push_ids.used = False
        self._choose_slow_pushes()

    def _choose_slow_pushes(self) -> None:
        """Tells the C code of `push` which pushes it must hand to Python during this batch.

        They are those that need padding marks, or that may have to be refused for lack of ids.
        """
        push_ids = self._push_ids
        lacks_ids = DEFAULT_KEY in self._key and push_ids.array is None
        push_ids.needs_id = lacks_ids and bool(self._padding_will_come or self._why_id_is_needed())
        push_ids.fast_rows = _ANY_ROWS
        if self.batch.padding is not None:
            push_ids.fast_rows = 0
        elif self._padding_will_come and not self._key:
            push_ids.fast_rows = self._size or 0

    def _why_id_is_needed(self) -> str | None:
        """The error message for a push that gets no id from its caller or from the batch.

        Returns None if such a push is allowed.
        """
        why = self._why_no_ids
        if self._has_default_key and self._ranks > 1 and not self._has_expected_rows:
            cause = f", and the loader cannot supply one, since {why}" if why else ""
            cures = "" if why else " or draw the batches through out.iterate(loader);"
            return (
                f"the rows of {self._ranks} ranks have no key{cause}, so a sample that a sampler "
                f'repeats would be counted twice; push an "id" column;{cures} or pass key=None to '
                "keep every row, or expected_rows= to have their count checked"
            )
        is_needed = self._push_ids.has_ids or not self._has_default_key
        if why and (is_needed or self.batch.ids is not None):
            hint = ", which you can take from out.ids" if self.batch.ids is not None else ""
            return f'the loader cannot supply ids, since {why}; push an "id" column{hint}'
        return None

    def columns_to_add(self, rows: int | None, has_own_id: bool) -> dict[str, Any]:
        """Returns the columns of sample ids and padding marks to add to a push, by name.

        `rows` is the push's count of rows, or None if it has only scalars, and `has_own_id` says
        that it has an "id" column. Raises Invalid if the push needs those columns and they are
        unknown, or do not fit it.
        """
        columns: dict[str, Any] = {}
        if DEFAULT_KEY in self._key and not has_own_id:
            columns = self._ids_for_push(rows)
        fits = bool(columns) or (1 if rows is None else rows) == self._size
        has_key = bool(columns) or has_own_id if self._has_default_key else bool(self._key)
        padding = self.batch.padding
        if not (has_key or fits) and (self._padding_will_come or padding is not None):
            raise Invalid(
                "the loader repeats samples as padding, which cannot be dropped from rows with no "
                f"key, since {self.batch.why_unknown or self._describe_misfit(rows)}; push one row "
                "for each sample, give the rows a key, or use a sampler that does not pad"
            )
        if padding is not None:  # with a key, a row that is marked in error is still kept
            columns[PADDING_COLUMN] = padding if fits else True
        return columns

    def _ids_for_push(self, rows: int | None) -> dict[str, Any]:
        """Returns the batch's ids and any origin for a push with no ids, or {} if it needs none.

        Raises Invalid if ids are needed and unknown, were pushed already, or are not `rows` many.
        """
        push_ids = self._push_ids
        if push_ids.array is None:
            if why := self._why_id_is_needed():
                raise Invalid(why)
            return {}
        if push_ids.used:
            raise Invalid(
                "this batch has been pushed already; put all its columns in one push, or give "
                'each push an "id" column of its own, which you can take from out.ids'
            )
        if rows not in (None, self._size):
            raise Invalid(
                f"{self._describe_misfit(rows)}, so the loader cannot say which is which; push an "
                '"id" for each row, which you can take from out.ids, or pass key=None'
            )
        origin = {} if push_ids.origin is None else {ORIGIN_COLUMN: push_ids.origin}
        return {DEFAULT_KEY: push_ids.array, **origin}

    def _describe_misfit(self, rows: int | None) -> str:
        """Words for an error message, with the batch's count of samples and the push's of rows."""
        pushed = "1 row" if rows in (None, 1) else f"{rows} rows"
        return f"the batch has {self._size} samples but the push has {pushed}"
