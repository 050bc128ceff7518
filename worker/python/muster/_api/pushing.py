"""The slow path of `push`, for the values that Python has to convert first."""

from collections.abc import Mapping
from typing import Any

from muster._base.errors import Invalid, MetricError
from muster._convert.columns import ColumnBatch, as_columns
from muster._native import DEFAULT_KEY, DatasetHandle
from muster._samples.id_supply import IdSupply
from muster._session import Session


def merge_arguments(given: Mapping[str, Any] | None, named: dict[str, Any]) -> dict[Any, Any]:
    """A push's mapping and keywords in one dict. Raises Invalid if a name is in both."""
    values = {} if given is None else as_columns(given)
    if twice := values.keys() & named.keys():
        raise Invalid(f'column "{twice.pop()}" is in the push twice')
    return values | named


def convert_and_push(
    session: Session,
    id_supply: IdSupply,
    mask: str | None,
    handle: DatasetHandle,
    columns: Mapping[str, Any] | None = None,
    /,
    **named: Any,
) -> None:
    """Converts a push's values to columns, and pushes them to the dataset.

    It adds the current batch's ids and padding marks, and has the session keep any GPU arrays that
    are not torch's alive until they are stored. `mask` names the dataset's mask column, if any.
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
        _keep_gpu_arrays(session, batch)
        raise
    _keep_gpu_arrays(session, batch)


def _keep_gpu_arrays(session: Session, batch: ColumnBatch) -> None:
    """Has the session keep the pushed batch's GPU arrays alive until they are stored."""
    if gpu_arrays := batch.arrays_to_keep_alive():
        session.keep_until_stored(gpu_arrays)


def _is_all_false(batch: ColumnBatch, mask: str | None) -> bool:
    """Whether the column named `mask` drops every row of its push, which then needs no key."""
    found = (column.data for column in batch.columns if column.name == mask)
    return any(data is None or (hasattr(data, "any") and not data.any()) for data in found)
