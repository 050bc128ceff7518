"""Parquet and Arrow files, through pyarrow."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from muster._base.errors import require

if TYPE_CHECKING:
    from muster._results.blocks import Field
    from muster._results.table import Table

FORMATS = ("parquet", "arrow")

# Batches are a few megabytes, and Parquet's readers work best on larger groups of rows.
ROW_GROUP_BYTES = 64 << 20


def _convert(pa: Any, array: Any, column: "Field", for_parquet: bool, may_be_missing: bool) -> Any:
    """Keeps of each dict the children that `column` has.

    Parquet has no empty struct, and cannot read back a fixed-size list that is missing.
    """
    may_be_missing |= column.has_missing
    if pa.types.is_struct(array.type):
        if not column.children:
            return pa.nulls(len(array)) if for_parquet else array
        children = [
            _convert(pa, array.field(key), child, for_parquet, may_be_missing)
            for key, child in column.children.items()
        ]
        return pa.StructArray.from_arrays(children, list(column.children), mask=array.is_null())
    if for_parquet and may_be_missing and pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        lengths = [size * present for present in array.is_valid().to_pylist()]
        offsets = require("pyarrow.compute", "").cumulative_sum(pa.array([0, *lengths], pa.int64()))
        return pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())
    return array


def read(table: "Table", root: "Field", kind: str) -> tuple[Any, Iterator[Any]]:
    """The schema and the batches of the columns under `root`, as that kind of file holds them."""
    pa = require("pyarrow", f"saving {kind}")

    def convert(batch: Any) -> Any:
        arrays = [
            _convert(pa, batch[key], column, kind == "parquet", False)
            for key, column in root.children.items()
        ]
        return pa.record_batch(arrays, list(root.children)) if arrays else batch

    reader = pa.RecordBatchReader.from_stream(table)
    # Not from Python's lists, for which pyarrow would import pandas.
    empty = pa.record_batch(
        [pa.nulls(0, each.type) for each in reader.schema], schema=reader.schema
    )
    return convert(empty).schema, map(convert, reader)


def write(
    file: Any,
    kind: str,
    schema: Any,
    batches: Iterable[Any],
    group_bytes: int = ROW_GROUP_BYTES,
) -> None:
    pa = require("pyarrow", f"saving {kind}")
    if kind == "arrow":
        with pa.ipc.new_file(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return
    with require("pyarrow.parquet", "saving Parquet").ParquetWriter(file, schema) as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            size += batch.nbytes
            if size >= group_bytes:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
