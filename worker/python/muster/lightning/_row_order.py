"""Sees that a step has reordered its batch's rows, by the batch's columns that it returns."""

import collections
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from muster.adapter import to_dense

_BATCHES_THAT_RULE_OUT_CHANCE = 8
_MAX_ROW_ELEMENTS = 1024  # larger columns, such as images, take too long to compare
_MAX_DEPTH = 3


class OrderCheck:
    """Compares the steps of one pass with their batches.

    An output shows a new order only if it has had the rows of one of the batch's columns in every
    batch so far. Predicted classes may be the true ones in another order by chance, so whole
    numbers must do so in several batches, unless they come back under the batch's name for them.
    """

    def __init__(self, trusts_names: bool) -> None:
        """Prepares to detect steps that return their batch's rows in another order.

        With `trusts_names`, an output that has the name of a batch's column is taken to be that
        column, and not a prediction of it.
        """
        self._trusts_names = trusts_names
        # Both are by (the position of a column of the batch, the name of an output).
        self._unrelated: set[tuple[int, str]] = set()
        self._reorderings: collections.Counter[tuple[int, str]] = collections.Counter()

    def reordered_output(self, batch: Any, outputs: Any, rows: int, reads_gpu: bool) -> str | None:
        """The name of an output that shows the batch's rows to be in another order, or None.

        Without `reads_gpu`, columns on a GPU are not compared, since that would wait for it.
        """
        if rows < 2 or not (returned := dict(_columns(outputs, rows, reads_gpu))):
            return None
        reordered, in_order = [], set()
        for position, (given_name, given) in enumerate(_columns(batch, rows, reads_gpu)):
            names = [
                name
                for name, column in returned.items()
                if column.shape == given.shape and (position, name) not in self._unrelated
            ]
            before = _row_bytes(given) if names else []
            alike = {name: _row_bytes(returned[name]) for name in names}
            unrelated = {name for name in names if sorted(alike[name]) != sorted(before)}
            self._unrelated |= {(position, name) for name in unrelated}
            if before in alike.values():  # the column has come back as it was
                if len(set(before)) == rows:
                    return None
                in_order |= {name for name in alike if alike[name] == before}
                continue
            for name in alike.keys() - unrelated:
                has_fractions = given.is_floating_point() and bool(given.frac().any())
                if not has_fractions and _may_be_relabelled(before, alike[name]):
                    continue
                self._reorderings[position, name] += 1
                is_often = self._reorderings[position, name] >= _BATCHES_THAT_RULE_OUT_CHANCE
                if has_fractions or is_often or (self._trusts_names and name == given_name != ""):
                    reordered.append(name)
        # One column of the batch may be another in a new order, as mixup's two labels are.
        return next((name for name in reordered if name not in in_order), None)


def _may_be_relabelled(before: list[bytes], after: list[bytes]) -> bool:
    """Whether `after` may be `before` with its classes renumbered, as `1 - label` does.

    Any reordering of distinct values would look so; three or more of those are not taken for
    classes.
    """
    classes = len(set(before))
    return len(set(zip(before, after, strict=True))) == classes < max(len(before), 3)


def _columns(
    value: Any, rows: int, reads_gpu: bool, name: str = "", depth: int = 0
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the name and value, as [rows, elements], of each small tensor with that many rows.

    It searches the dicts and lists in `value`, which is called `name` and lies `depth` deep.
    Tensors on a GPU count only with `reads_gpu`.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "bif" and _is_small(value.size, rows):
        value = torch.from_numpy(value.astype(np.float64))
    if isinstance(value, torch.Tensor):
        is_readable = not value.is_nested and (reads_gpu or value.device.type == "cpu")
        if is_readable and value.shape[:1] == (rows,) and _is_small(value.numel(), rows):
            with contextlib.suppress(TypeError):  # the push names the cause
                if isinstance(dense := to_dense(value), torch.Tensor):
                    yield name, dense.reshape(rows, -1)
    elif depth < _MAX_DEPTH and isinstance(value, Mapping | list | tuple):
        members = value.items() if isinstance(value, Mapping) else (("", each) for each in value)
        for key, member in members:
            yield from _columns(member, rows, reads_gpu, str(key), depth + 1)


def _is_small(elements: int, rows: int) -> bool:
    """Whether a column of `elements` numbers in `rows` rows is nonempty, and cheap to compare."""
    return 0 < elements <= rows * _MAX_ROW_ELEMENTS


def _row_bytes(column: torch.Tensor) -> list[bytes]:
    """Each row's values in a form that is the same for equal numbers of any type."""
    return [row.tobytes() for row in column.cpu().double().numpy()]
