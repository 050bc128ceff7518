"""What is known of the samples in one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muster._base.column_types import Array


class BatchSamples(NamedTuple):
    """Which sample each row of one batch is."""

    ids: Array | None = None  # one for each row; None if nothing numbers the samples
    padding: Array | None = None  # True for each row that is a repeat; None if there is none
    why_unknown: str | None = None  # the reason, if `ids` cannot be matched to the batch's rows
    dropped: int = 0  # how many more samples the collate function was given and left out
    size: int | None = None  # the count of samples, where there are no `ids` to count
    pass_key: object = None  # the same object for all batches of one Samples

    def in_order(self, order: Array) -> "BatchSamples":
        """Returns a reordered copy, whose row i is row `order[i]` of this batch.

        Rows that `order` lacks are added to `dropped`. The batch must have ids.
        """
        assert self.ids is not None
        padding = None if self.padding is None else self.padding[order]
        dropped = self.dropped + len(self.ids) - len(order)
        return BatchSamples(self.ids[order], any_or_none(padding), None, dropped)


def any_or_none(padding: Array | None) -> Array | None:
    """Returns the padding mask if any row of it is True, and otherwise None."""
    return padding if padding is not None and padding.any() else None


def join(batches: Sequence[BatchSamples]) -> BatchSamples:
    """Concatenates the ids and padding masks of one or more batches.

    If any batch lacks ids, so does the result, whose `padding` then says only whether there is any.
    """
    if len(batches) == 1:
        return batches[0]
    why_unknown = next((batch.why_unknown for batch in batches if batch.why_unknown), None)
    dropped = sum(batch.dropped for batch in batches)
    ids, padding = [], []
    for batch in batches:
        if batch.ids is None:
            marks = next((each.padding for each in batches if each.padding is not None), None)
            return BatchSamples(None, marks, why_unknown, dropped)  # only that there is padding
        ids.append(batch.ids)
        padding.append(np.zeros(len(batch.ids), bool) if batch.padding is None else batch.padding)
    marks = any_or_none(np.concatenate(padding))
    return BatchSamples(np.concatenate(ids), marks, why_unknown, dropped)
