"""Writes Parquet and Arrow files, through pyarrow."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from muster._base.column_types import Type
from muster._base.fields import Field
from muster._base.optional import needs_package

with needs_package("pyarrow", "saving Parquet or Arrow"):
    import pyarrow as pa

# Batches are a few megabytes, and Parquet's readers work best on larger groups of rows.
ROW_GROUP_BYTES = 64 << 20


def _with_f16(kind: pa.DataType) -> pa.DataType:
    """The same nesting of lists as `kind` has, around f16 elements."""
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_with_f16(kind.value_type), kind.list_size)
    return pa.large_list(_with_f16(kind.value_type)) if kind.num_fields else pa.float16()


def _fit_to_file(
    array: pa.Array, column: Field, file_format: str | None, may_be_missing: bool
) -> pa.Array:
    """Returns the array with only the dict keys that `column` lists, in types that the file holds.

    Parquet has no empty struct, and cannot read back a fixed-size list that is missing, so for it
    those become nulls and plain lists. `may_be_missing` says that an enclosing dict has missing
    rows. A file gets back the f16 that the stream widened; with no `file_format`, types stay.
    """
    may_be_missing |= column.has_missing
    for_parquet = file_format == "parquet"
    if file_format and column.type is Type.F16:
        array = array.cast(_with_f16(array.type))
    if pa.types.is_struct(array.type):
        if not column.children:
            return pa.nulls(len(array)) if for_parquet else array
        children = [
            _fit_to_file(array.field(key), child, file_format, may_be_missing)
            for key, child in column.children.items()
        ]
        return pa.StructArray.from_arrays(children, list(column.children), mask=array.is_null())
    if for_parquet and may_be_missing and pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        lengths = [size * present for present in array.is_valid().to_pylist()]
        offsets = pa.array([0, *itertools.accumulate(lengths)], pa.int64())
        return pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())
    return array


def read_batches(
    rows: object, root: Field, file_format: str | None
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Reads the Arrow stream that `rows` exports. Returns a schema and an iterator of batches.

    They have only the columns under `root`, in types that the file format, if any, can hold.
    """

    def convert(batch: pa.RecordBatch) -> pa.RecordBatch:
        """Keeps only the batch's wanted columns, in types that the file format can hold."""
        arrays = [
            _fit_to_file(batch[key], column, file_format, False)
            for key, column in root.children.items()
        ]
        return pa.record_batch(arrays, list(root.children)) if arrays else batch

    reader = pa.RecordBatchReader.from_stream(rows)
    # Not from Python's lists, for which pyarrow would import pandas.
    empty = pa.record_batch(
        [pa.nulls(0, each.type) for each in reader.schema], schema=reader.schema
    )
    return convert(empty).schema, map(convert, reader)


def export_columns(rows: object, root: Field) -> object:
    """The capsule of an Arrow stream like the one `rows` exports, with only `root`'s columns."""
    return pa.RecordBatchReader.from_batches(*read_batches(rows, root, None)).__arrow_c_stream__()


def write_file(
    file: Any,
    file_format: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    group_bytes: int = ROW_GROUP_BYTES,
) -> None:
    """Writes a whole "arrow" or "parquet" file. Parquet's row groups have about `group_bytes`."""
    if file_format == "arrow":
        with pa.ipc.new_file(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return
    with needs_package("pyarrow", "saving Parquet"):
        from pyarrow import parquet
    with parquet.ParquetWriter(file, schema) as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            size += batch.nbytes
            if size >= group_bytes:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
