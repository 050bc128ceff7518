"""Matches the rows of a batch's columns to the samples that they were made of, by their values."""

import collections
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from muster._base.column_types import Array
from muster._samples.batch_contents import (
    MAX_DEPTH,
    Column,
    as_numbers,
    columns,
    digest,
    fields,
    plain,
    row_digests,
)

Path = tuple[Hashable, ...]  # the keys and indices that lead to a column of a batch


def _rows_holding(rows: Array, sample: Array | None) -> Array:
    """For each row, whether it is the sample, but for padding or truncation at either end."""
    found = np.zeros(len(rows), bool)
    if sample is None or sample.ndim != rows.ndim - 1:
        return found
    if rows.dtype.kind == "f" and sample.dtype.kind != "c":
        with np.errstate(over="ignore"):
            sample = sample.astype(rows.dtype, copy=False)
    common = np.minimum(rows.shape[1:], sample.shape).tolist()
    corners = [tuple(slice(size) for size in common)]
    if rows.shape[1:] != sample.shape and all(common):
        corners.append(tuple(slice(-size, None) for size in common))
    for corner in corners:
        ours, theirs = rows[(slice(None), *corner)], sample[corner]
        same = ours == theirs
        if rows.dtype.kind == "f":
            same |= (ours != ours) & (theirs != theirs)
        found |= same.all(axis=tuple(range(1, same.ndim)))
    return found


def _is_in_order(column: Column, samples: list[Any]) -> bool:
    """Whether each row of a column is the sample of the same position."""
    if isinstance(column, list):
        return all(digest(a, 1) == digest(b, 1) for a, b in zip(column, samples, strict=True))
    return all(
        _rows_holding(column[row : row + 1], as_numbers(sample))[0]
        for row, sample in enumerate(samples)
    )


def _has_distinct_rows(column: Column) -> bool:
    """Whether no two rows of a column are equal."""
    return len(set(row_digests(column))) == len(column)


def _has_same_rows(column: Column, other: Column) -> bool:
    """Whether two columns of one length have equal rows, in any order."""
    rows = collections.Counter(row_digests(column))
    return digest(other[0], 1) in rows and rows == collections.Counter(row_digests(other))


def _as_column(column: Column) -> Column:
    """A list as an array, if it is made of numbers and has one shape. Else the column itself."""
    numbers = as_numbers(column)
    return column if numbers is None else numbers


def shows_samples_in_order(batch: Any, samples: list[Any]) -> bool:
    """Whether the batch's values prove that its rows are the samples in their given order.

    They do if a column with no two rows alike equals a field of the samples, row by row, and no
    column holds a numeric field in another order.
    """
    members, is_shown = list(fields(samples)), False
    numbers = [as_numbers(member) for member in members if _is_number(member[0])]
    for column in map(_as_column, columns(batch, len(samples))):
        if any(_is_rearranged(column, member) for member in numbers):
            return False
        if not is_shown and any(_is_in_order(column, member) for member in members):
            is_shown = _has_distinct_rows(column)
    return is_shown


def _is_rearranged(column: Column, numbers: Array | None) -> bool:
    """Whether a column holds just these numbers, but in another order."""
    if numbers is None or isinstance(column, list) or column.shape != numbers.shape:
        return False
    if column.dtype.kind == "f":
        numbers = numbers.astype(column.dtype)
    has_all = np.array_equal(np.sort(column), np.sort(numbers), equal_nan=True)
    return has_all and not np.array_equal(column, numbers, equal_nan=True)


def _is_number(value: Any) -> bool:
    """Whether a value is a single number, of Python, NumPy or torch."""
    value = plain(value, MAX_DEPTH)
    return isinstance(value, np.ndarray) and value.ndim == 0


def keeps_rows(before: Any, after: Any, rows: int | None) -> bool | None:
    """Whether batch `after` has the rows of `before` in the same order, or None if unknown.

    It compares their columns of `rows` entries, or of any length if that is None. An unchanged
    column with no two rows alike proves True. Failing that, a reordered column gives False, and
    otherwise any unchanged one gives True.
    """
    pairs = [
        (old, new)
        for old in columns(before, rows)
        for new in columns(after, rows)
        if len(old) == len(new) > 0 and getattr(old, "shape", 0) == getattr(new, "shape", 0)
    ]
    verdict = None
    for old, new in sorted(pairs, key=lambda pair: getattr(pair[0], "size", 0)):
        if _is_in_order(new, list(old)):
            if _has_distinct_rows(new):
                return True
            verdict = True if verdict is None else verdict
        elif _has_same_rows(new, old):
            verdict = False
    return verdict


def match_columns(
    batch: Any, singles: dict[int, Any], samples: int, path: Path = ()
) -> Iterator[tuple[Path, Column, Array | None]]:
    """Yields (path, column, table) for each column of a batch, to match its rows to samples.

    `singles` maps a sample's position to a batch collated from it alone, and `samples` is their
    count. `table[i, j]` says whether row i may be sample j. The table is None if the column's rows
    are not those of the singles, as with random ones.
    """
    value = plain(batch, len(path))
    parts = {position: plain(single, len(path)) for position, single in singles.items()}
    parts = {position: part for position, part in parts.items() if type(part) is type(value)}
    keys: list[Any] = list(value) if isinstance(value, dict) else []
    if isinstance(value, np.ndarray | list):
        for column, pieces in _ways_to_split(value, parts):
            yield path, column, _match_pieces(column, pieces, samples)
            return
        if isinstance(value, list):
            parts = {at: dict(enumerate(p)) for at, p in parts.items() if len(p) == len(value)}
            keys = list(range(len(value))) if parts else []
    for key in keys if len(path) < MAX_DEPTH else ():
        members = {position: part[key] for position, part in parts.items() if key in part}
        yield from match_columns(value[key], members, samples, (*path, key))


def _ways_to_split(
    value: Column, parts: dict[int, Any]
) -> Iterator[tuple[Column, dict[int, Column]]]:
    """Finds the axes along which a batch's column may be the concatenation of its samples.

    `parts` maps each sample's position to the same column when it is collated alone. For each of
    axes 0 and 1 on which their lengths add up, it yields `value` and `parts` with that axis first.
    A part that is empty on it is a sample that was dropped, and is left out.
    """
    views = [(value, parts)]
    if isinstance(value, np.ndarray):
        if value.ndim == 0:
            return
        # A single may have had its axis of length 1 squeezed out.
        parts = {
            at: p[None] if p.ndim == value.ndim - 1 and p.size else p for at, p in parts.items()
        }
        parts = {at: part for at, part in parts.items() if part.ndim == value.ndim}
        views = [
            (value.swapaxes(0, axis), {at: part.swapaxes(0, axis) for at, part in parts.items()})
            for axis in range(min(value.ndim, 2))
        ]
    for column, turned in views:
        pieces = {position: piece for position, piece in turned.items() if len(piece)}
        if pieces and sum(map(len, pieces.values())) == len(column):
            yield column, pieces


def _match_pieces(column: Column, pieces: dict[int, Column], samples: int) -> Array | None:
    """Finds which sample each part of a batch's column may have come from.

    `pieces` maps a sample's position, out of `samples` in all, to its column when collated alone,
    and `column` is taken to be those joined in some order. Returns a bool array of whether the ith
    part may be sample j, or None if any part or piece has no match.
    """
    if len(column) == len(pieces):
        found = _match_rows(_as_column(column), [piece[0] for piece in pieces.values()])
    else:
        found = _match_runs(column, list(pieces.values()))
    if found is None or not (found.any(0).all() and found.any(1).all()):
        return None
    table = np.zeros((len(pieces), samples), bool)
    table[:, list(pieces)] = found
    return table


def _equal_pairs(ours: list[Hashable], theirs: list[Hashable]) -> Array:
    """A table of whether `ours[i]` equals `theirs[j]`."""
    codes = {value: code for code, value in enumerate({*ours, *theirs})}
    table: Array = np.equal.outer([codes[v] for v in ours], [codes[v] for v in theirs])
    return table


def _match_rows(column: Column, samples: list[Any]) -> Array | None:
    """A table of whether row i may be sample j, or None if some sample is in no row."""
    rows = row_digests(column)
    if _is_in_order(column, samples):
        return _equal_pairs(rows, rows)
    exact = _equal_pairs(rows, row_digests(samples))
    if isinstance(column, list) or exact.any(0).all():
        return exact
    found = []
    for sample in samples:
        found.append(_rows_holding(column, as_numbers(sample)))
        if not found[-1].any():
            return None
    return np.stack(found, 1)


def _match_runs(column: Column, pieces: list[Column]) -> Array | None:
    """Cuts a batch's column into consecutive runs of entries, each equal to one of the pieces.

    Returns a bool array of whether run i equals piece j, or None if it finds no such cuts.
    """
    entries, runs = row_digests(column), [tuple(row_digests(piece)) for piece in pieces]
    order: list[Hashable] = list(runs)
    if entries != [entry for run in runs for entry in run]:
        order, left, start = [], sorted(runs, key=len, reverse=True), 0
        while left:
            run = next((r for r in left if tuple(entries[start : start + len(r)]) == r), None)
            if run is None:
                return None
            left.remove(run)
            order.append(run)
            start += len(run)
    return _equal_pairs(order, list(runs))


def assign_samples(table: Array) -> tuple[Array | None, bool]:
    """Greedily gives each row a different sample, where `table[i, j]` allows row i sample j.

    Returns the samples' positions, or None if a row was left with none; and whether some row had
    several to choose from.
    """
    table, order, had_choice = table.copy(), np.zeros(len(table), np.int64), False
    for row in np.argsort(table.sum(1), kind="stable"):
        candidates = np.flatnonzero(table[row])
        if not len(candidates):
            return None, had_choice
        had_choice |= len(candidates) > 1
        order[row] = candidates[0]
        table[:, candidates[0]] = False
    return order, had_choice
