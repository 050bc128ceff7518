"""Parquet and Arrow files, through pyarrow."""

from typing import TYPE_CHECKING, Any, BinaryIO

from muster._errors import require

if TYPE_CHECKING:
    from muster._blocks import Field
    from muster._table import Table

# Batches are a few megabytes, and Parquet's readers work best on larger groups of rows.
ROW_GROUP_BYTES = 64 << 20


def write_ipc(table: "Table", file: BinaryIO) -> None:
    pa = require("pyarrow", "saving an Arrow file")
    reader = pa.RecordBatchReader.from_stream(table)
    with pa.ipc.new_file(file, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)


def _for_parquet(pa: Any, array: Any, column: "Field", may_be_missing: bool) -> Any:
    """Parquet has no empty struct, and cannot read back a fixed-size list that is missing."""
    may_be_missing |= column.has_missing
    if pa.types.is_struct(array.type):
        if not column.children:
            return pa.nulls(len(array))
        children = [
            _for_parquet(pa, array.field(index), child, may_be_missing)
            for index, child in enumerate(column.children.values())
        ]
        return pa.StructArray.from_arrays(children, list(column.children), mask=array.is_null())
    if may_be_missing and pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        lengths = [size * present for present in array.is_valid().to_pylist()]
        offsets = require("pyarrow.compute", "").cumulative_sum(pa.array([0, *lengths], pa.int64()))
        return pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())
    return array


def write_parquet(table: "Table", file: BinaryIO) -> None:
    pa = require("pyarrow", "saving Parquet")
    parquet = require("pyarrow.parquet", "saving Parquet")
    columns = table._root.children

    def convert(batch: Any) -> Any:
        arrays = [_for_parquet(pa, batch[name], field, False) for name, field in columns.items()]
        return pa.record_batch(arrays, list(columns))

    reader = pa.RecordBatchReader.from_stream(table)
    schema = convert(pa.RecordBatch.from_pylist([], reader.schema)).schema
    with parquet.ParquetWriter(file, schema) as writer:
        group, size = [], 0
        for batch in reader:
            group.append(convert(batch))
            size += batch.nbytes
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
