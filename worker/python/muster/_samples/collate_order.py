"""Finds the order in which a collate function puts a batch's samples."""

import contextlib
import functools
import random
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import torch

from muster._base.column_types import Array
from muster._samples import row_matching
from muster._samples.batch_contents import (
    Column,
    as_numbers,
    columns,
    copy_sample,
    digest,
    row_digests,
)

Collate = Callable[[Any], Any]
# Row i is sample order[i]; None if all are there in their own order; or why it is unknown.
Order = Array | str | None

_MODULES_THAT_KEEP_ORDER = {"torch.utils.data._utils.collate", "transformers.data.data_collator"}
_RERUNS = 3  # of a collate function, to find out which of its columns are random

REORDERS = "the collate function reorders the samples in a way that their values do not show"
_MAY_BE_UNDONE = "the collate function reorders the samples, and the loop may put them back"


def is_known_to_keep_order(collate: Collate) -> bool:
    """Whether this is one of torch's or Hugging Face's own collate functions."""
    return getattr(collate, "__module__", None) in _MODULES_THAT_KEEP_ORDER


def collate_and_find_order(collate: Collate, samples: Any, count: int | None) -> tuple[Any, Order]:
    """Returns `collate(samples)`, and which sample each of its rows is.

    The latter is an array of positions in `samples`; None if all are there in their own order; or a
    text that says why the order is unknown.

    `count` is the number of samples, or None if `samples` is a batch that the dataset made. Where
    the batch does not show its order, as after tokenizing, `collate` is called again: on each
    sample alone, and perhaps on all. Those calls leave the global CPU random state as it was.
    """
    given = copy_sample(samples, arrays=False)  # the function may sort the list, or pop keys
    batch = collate(samples)
    if count and _is_empty(batch):
        return batch, np.arange(0)
    if count == 1:
        return batch, None
    if count is None:
        return batch, REORDERS if row_matching.keeps_rows(given, batch, None) is False else None
    if not count or row_matching.shows_samples_in_order(batch, given):
        return batch, None
    with _random_state_kept(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return batch, _find_order_by_singles(functools.partial(_try_collate, collate), given, batch)


def _is_empty(batch: Any) -> bool:
    """Whether a batch is an empty list, or has columns of which none has a row."""
    if isinstance(batch, list | tuple) and not batch:
        return True
    lengths = (len(column) for column in columns(batch, None))
    return next(lengths, None) == 0 and not any(lengths)


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    """Undoes the block's draws from the global generators of Python, NumPy and torch's CPU."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _try_collate(collate: Collate, samples: list[Any]) -> Any:
    """Collates copies of the samples. None if that raises, as it may when it drops them all."""
    try:
        return collate(copy_sample(samples, arrays=True))
    except Exception:
        return None


def _find_order_by_singles(collate: Collate, samples: list[Any], batch: Any) -> Order:
    """Finds which sample each row of a batch is, by comparing it with each one collated alone.

    Returns each row's position in `samples`; None if all are there in their own order; or a text
    that says why the order is unknown.
    """
    singles = {position: collate([sample]) for position, sample in enumerate(samples)}
    matches = list(row_matching.match_columns(batch, singles, len(samples)))
    tables = {path: table for path, _, table in matches if table is not None and not table.all()}
    unmatched = [column for _, column, table in matches if table is None]
    if not tables:
        return _order_without_evidence(collate, samples, batch)
    order, had_choice = _order_in_all(list(tables.values()))
    if order is None or (unmatched and not _is_ascending(order)):
        # A random column, as of masked tokens, may match another sample by chance.
        stable = {(path, digest(column)) for path, column, _ in matches}
        for _ in range(_RERUNS):
            again = row_matching.match_columns(collate(samples), singles, len(samples))
            stable &= {(path, digest(column)) for path, column, _ in again}
        order, had_choice = _order_in_all([tables[path] for path, _ in stable if path in tables])
    if order is None:
        return REORDERS
    if _is_ascending(order):
        return None if len(order) == len(samples) else order
    if any(map(_is_permutation, unmatched)):
        return _MAY_BE_UNDONE
    return REORDERS if had_choice and unmatched else order


def _order_without_evidence(collate: Collate, samples: list[Any], batch: Any) -> Order:
    """Tests whether the collate function sorts, when no column tells the samples apart.

    If it seems to, this returns a text that says why the order is unknown, and otherwise None. It
    seems to if the rows differ and, with the same random draws, it makes the same batch of the
    samples in another order, but not of other samples.
    """

    def batch_digest(given: list[Any]) -> Hashable:
        """Collates the samples, always with the same random draws, and hashes the batch."""
        with _random_state_kept():
            return digest(collate(given))

    rows_differ = any(len(set(row_digests(c))) > 1 for c in columns(batch, len(samples)))
    rotated = samples[1:] + samples[:1]
    if not rows_differ or digest(rotated) == digest(samples):
        return None
    own = batch_digest(samples)
    sorts = batch_digest(rotated) == own and batch_digest(samples[:1] * len(samples)) != own
    return REORDERS if sorts else None


def _order_in_all(tables: list[Array]) -> tuple[Array | None, bool]:
    """Matches a batch's rows to its samples, in a way that every table allows.

    `table[i, j]` says whether row i may be sample j, going by one column. The samples' own order is
    preferred. Returns each row's sample, or None if no order fits; and whether some row had several
    samples to choose from.
    """
    if len({table.shape for table in tables}) != 1:
        return None, False
    table = np.logical_and.reduce(tables)
    kept = np.flatnonzero(table.any(0))
    if len(kept) == len(table) and table[np.arange(len(table)), kept].all():
        return kept, False
    return row_matching.assign_samples(table)


def _is_ascending(order: Array) -> bool:
    """Whether the values strictly increase, so that no sample has moved ahead of another."""
    return bool((np.diff(order) > 0).all())


def _is_permutation(column: Column) -> bool:
    """Whether a column holds 0 to n - 1 out of order, like the `argsort` that undoes a sort."""
    numbers = as_numbers(column)
    if numbers is None or numbers.ndim != 1 or _is_ascending(numbers.astype(float)):
        return False
    return np.array_equal(np.sort(numbers), np.arange(len(numbers)))
