"""The slow path of `push`, for the values that Python has to convert first."""

from collections.abc import Callable, Mapping
from typing import Any

from muster._base.errors import Invalid, MetricError
from muster._convert.columns import ColumnBatch, as_columns
from muster._native import DEFAULT_KEY, DatasetHandle, TensorView
from muster._samples.id_supply import IdSupply


def merge_arguments(given: Mapping[str, Any] | None, named: dict[str, Any]) -> dict[Any, Any]:
    """A push's mapping and keywords in one dict. Raises Invalid if a name is in both."""
    values = {} if given is None else as_columns(given)
    if twice := values.keys() & named.keys():
        raise Invalid(f'column "{twice.pop()}" is in the push twice')
    return values | named


def convert_and_push(
    keep_alive: Callable[[list[TensorView]], None],
    id_supply: IdSupply,
    mask: str | None,
    handle: DatasetHandle,
    columns: Mapping[str, Any] | None = None,
    /,
    **named: Any,
) -> None:
    """Converts a push's values to columns, and pushes them to the dataset.

    It adds the current batch's ids and padding marks, and gives `keep_alive` the pushed GPU arrays
    that are not torch's. `mask` names the dataset's mask column, if any.
    """
    values = merge_arguments(columns, named)
    batch = ColumnBatch()
    batch.add(values)
    rows = batch.count_rows()
    has_own_id = DEFAULT_KEY in values
    lacks_ids = not has_own_id and handle.ids.array is None
    if rows != 0 and not (lacks_ids and _is_all_false(batch, mask)):
        for name, column in id_supply.columns_to_add(rows, has_own_id).items():
            batch.prepend(name, column)
        rows = batch.count_rows()
    try:
        handle.push_columns(1 if rows is None else rows, batch.native_columns(), has_own_id)
    except MetricError:  # the rows were added all the same
        keep_alive(batch.arrays_to_keep_alive())
        raise
    keep_alive(batch.arrays_to_keep_alive())


def _is_all_false(batch: ColumnBatch, mask: str | None) -> bool:
    """Whether the column named `mask` drops every row of its push, which then needs no key."""
    found = (column.data for column in batch.columns if column.name == mask)
    return any(data is None or (hasattr(data, "any") and not data.any()) for data in found)
