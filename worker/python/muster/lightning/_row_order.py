"""Sees that a step has reordered its batch's rows, by the batch's columns that it returns."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

# Predictions may be the labels in another order by chance, so integers count only under these names
# or under the batch's own.
_TRUTH_NAMES = {"label", "labels", "target", "targets", "truth", "y"}
_MAX_ROW_ELEMENTS = 1024  # larger columns, such as images, take too long to compare
_MAX_DEPTH = 3


def reordered_column(batch: Any, outputs: Any, rows: int, *, reads_gpu: bool) -> str | None:
    """The name of an output that is a column of the batch with its rows in another order, or None.

    It is None too if the outputs also have that column as it was, or another that proves the order.
    Without `reads_gpu`, columns on a GPU are not compared, since that would wait for it.
    """
    if rows < 2 or not (returned := list(_columns(outputs, rows, reads_gpu))):
        return None
    found = None
    for given_name, given in _columns(batch, rows, reads_gpu):
        alike = [(name, column) for name, column in returned if column.shape == given.shape]
        if not alike:
            continue
        given_rows = _row_bytes(given)
        candidates = {name: _row_bytes(column) for name, column in alike}
        if given_rows in candidates.values():
            if len(set(given_rows)) == rows:
                return None
            continue
        cannot_be_chance = given.is_floating_point() and bool(given.frac().any())
        for name, column in candidates.items():
            is_the_same = cannot_be_chance or name == given_name or name in _TRUTH_NAMES
            if is_the_same and collections.Counter(column) == collections.Counter(given_rows):
                found = name
    return found


def _columns(
    value: Any, rows: int, reads_gpu: bool, name: str = "", depth: int = 0
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the name and value, as [rows, elements], of each small tensor with that many rows."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "bif" and _is_small(value.size, rows):
        value = torch.from_numpy(value.astype(np.float64))
    if isinstance(value, torch.Tensor):
        is_plain = value.layout == torch.strided and not (value.is_nested or value.is_complex())
        is_readable = is_plain and (reads_gpu or value.device.type == "cpu")
        if is_readable and value.shape[:1] == (rows,) and _is_small(value.numel(), rows):
            yield name, value.detach().reshape(rows, -1)
    elif depth < _MAX_DEPTH and isinstance(value, Mapping | list | tuple):
        members = value.items() if isinstance(value, Mapping) else (("", each) for each in value)
        for key, member in members:
            yield from _columns(member, rows, reads_gpu, str(key), depth + 1)


def _is_small(elements: int, rows: int) -> bool:
    """Whether a column of that many elements has any, and few enough to compare."""
    return 0 < elements <= rows * _MAX_ROW_ELEMENTS


def _row_bytes(column: torch.Tensor) -> list[bytes]:
    """Each row's values in a form that is the same for equal numbers of any type."""
    return [row.tobytes() for row in column.cpu().double().numpy()]
