"""Reads masked arrays, NumPy's and torch's, in which a masked row is a missing one."""

from typing import Any

from muster._base.column_types import Array


def with_missing_rows(data: Any, missing: Array, cure: str) -> Any:
    """The rows of `data` as a list, with None for each masked one; or `data`, if none is masked.

    `missing` has a bool for each element. A masked scalar gives None. Raises TypeError, which
    suggests `cure`, if only a part of a row is masked.
    """
    if not missing.any():
        return data
    if not missing.ndim:
        return None
    by_row = missing.reshape(len(missing), -1)
    whole: Any = by_row.all(axis=1)
    if (by_row.any(axis=1) != whole).any():
        raise TypeError(f"only whole rows can be masked; push its {cure} as two columns")
    return [None if masked else row for row, masked in zip(data, whole, strict=True)]
