"""The rows of a result, as users read them."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from muster._base.column_types import Array, Type, to_numpy
from muster._base.errors import Invalid, NotFound, describe_unknown_name
from muster._base.escaping import escape
from muster._base.fields import Field, field_tree
from muster._base.logical_types import DURATION, TIMESTAMP, numpy_dtype, time_zone
from muster._base.optional import needs_package
from muster._convert import torch_tensors
from muster._files import saving
from muster._native import ResultHandle
from muster._results.blocks import Block, Convert, read_blocks, to_python

if TYPE_CHECKING:
    import pandas

    from muster._native import Summary


class Table:
    """The rows of a result, in order of their key. Columns are fetched when they are asked for.

    Iterating gives one dict for each row, a batch at a time, so the table may exceed memory.
    """

    def __init__(self, handle: ResultHandle, summary: "Summary | None" = None) -> None:
        """Notes a result's count of rows and its columns. It fetches no rows."""
        summary = summary or handle.summary()
        self._handle = handle
        self._rows = summary["rows"]
        self._root = field_tree(summary["fields"])
        self._fetched: dict[Field, Any] = {}

    def __len__(self) -> int:
        """The count of rows."""
        return self._rows

    def keys(self) -> list[str]:
        """The names of the columns."""
        return list(self._root.children)

    def __contains__(self, name: object) -> bool:
        """Whether there is a column of that name, or of that path, such as "dice.liver"."""
        return name in self._root.children or any(f.path == name for f in self._root.descendants())

    def __getitem__(self, name: str) -> Any:
        """Fetches a column by name, once, and returns it. "scores.dice" names one inside a dict.

        Numbers of one shape are a NumPy array, with bf16 widened to f32, and so are the times that
        NumPy has types for. Dicts are a DictColumn. All else, such as text, ragged rows and any
        column with missing values, is a list, with None for the missing.
        """
        return self._column(self._find(self._root, name))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields a dict for each row, fetching a batch at a time."""
        return self._row_values(self._root, to_numpy)

    def __repr__(self) -> str:
        """The count of rows, and each column's name, type and shape."""
        leaves = (column for column in self._root.descendants() if not column.children)
        columns = ", ".join(map(_describe, leaves))
        return f"<muster.Table of {self._rows} rows: {escape(columns)}>"

    def torch(self, name: str) -> Any:
        """Fetches a column as one tensor or, if it is ragged, dicts or has gaps, as a list by row.

        bf16 stays bf16. Raises Invalid for what is no number, and for missing elements.
        """
        torch_tensors.check_installed("Table.torch")
        column = self._find(self._root, name)
        if column.type.is_string or column.logical or column.has_missing_elements:
            held = "missing elements" if column.has_missing_elements else column.type_name
            raise Invalid(f"column {name!r} holds {held}, which no tensor can")
        if column.is_array:
            return torch_tensors.from_stored(self._fetch_array(column), column.type)
        return list(self._row_values(column, torch_tensors.from_stored, convert_scalars=True))

    def to_pylist(self) -> list[dict[str, Any]]:
        """One dict for each row, holding only Python's own types."""
        return list(self._row_values(self._root, to_python))

    def to_pandas(self) -> "pandas.DataFrame":
        """All rows as a DataFrame. A row's tensor is an array in a cell; missing numbers are NA."""
        with needs_package("pandas", "Table.to_pandas"):
            import pandas
        series: dict[str, Any] = {}
        for name, column in self._root.children.items():
            if column.logical and column.logical[:2] in (TIMESTAMP, DURATION) and not column.shape:
                series[name] = self._to_times(column, column.logical)
            elif column.type.is_number and not column.logical and not column.shape:
                values = to_numpy(self._fetch_array(column), column.type)
                series[name] = self._to_nullable(column, values) if column.has_missing else values
            else:
                plain_text = column.type is Type.TEXT and not column.logical and not column.shape
                cells = list(self._row_values(column, to_numpy))
                series[name] = pandas.Series(cells, dtype=None if plain_text else object)
        return pandas.DataFrame(series, index=range(self._rows))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Exports the rows as an Arrow stream's capsule, for pyarrow, DuckDB, Polars and others.

        They are fetched a batch at a time. `requested_schema` is ignored.
        """
        return self._handle.__arrow_c_stream__()

    def save(self, path: str | os.PathLike[str], *, formula_guard: bool = True) -> None:
        """Writes the rows to a .parquet, .arrow, .jsonl, .csv or .safetensors file, by its suffix.

        The file is replaced whole, or not at all. In CSV, text that a spreadsheet would run, or
        that begins with an apostrophe, gets one in front, unless `formula_guard` is False.
        """
        self._save(saving.check_writable(path), formula_guard)

    def _save(self, path: Path, formula_guard: bool, owner: str | None = None) -> None:
        """Writes the rows to a path that has been checked, as `saving.save` does."""
        saving.save(self._handle, self._root, path, formula_guard=bool(formula_guard), owner=owner)

    def _find(self, owner: Field, name: str) -> Field:
        """The field inside `owner` that has this key or dotted path, or raises NotFound."""
        if not isinstance(name, str):
            raise Invalid(f"a table is indexed by a column's name, not {name!r}; iterate for rows")
        skipped = len(owner.path) + 1 if owner.path else 0
        columns = {column.path[skipped:]: column for column in owner.descendants()} | owner.children
        if name not in columns:
            raise NotFound(describe_unknown_name("column", name, columns))
        return columns[name]

    def _blocks(self, column: Field) -> Iterator[Block]:
        """Fetches a column and those nested in it, and yields their buffers by block of rows."""
        fields = [column, *column.descendants()]
        return read_blocks(self._handle, self._rows, [f for f in fields if f is not self._root])

    def _row_values(
        self, column: Field, convert: Convert, convert_scalars: bool = False
    ) -> Iterator[Any]:
        """Fetches a column, and yields its value in each row, or None where it is missing.

        Arrays go through `convert`. Scalars become Python's own, unless `convert_scalars` is set.
        """
        for block in self._blocks(column):
            yield from block.values(column, convert, convert_scalars)

    def _fetch_array(self, column: Field) -> Array:
        """Fetches a column of numbers of one shape into one array of its stored elements."""
        array = np.empty((self._rows, *column.shape), column.type.dtype)
        first = 0
        for block in self._blocks(column):
            rows = block.buffers[column.index].data.reshape(block.rows, *column.shape)
            array[first : first + block.rows] = rows
            first += block.rows
        return array

    def _fetch_missing(self, column: Field) -> Array:
        """Fetches whether each row is missing, of a column in which some are."""
        valid: Any = [block.buffers[column.index].valid for block in self._blocks(column)]
        missing: Array = np.concatenate(valid) == 0
        return missing

    def _to_times(self, column: Field, logical: str) -> Any:
        """A scalar column of timestamps or durations as a pandas Series, with NaT if missing."""
        import pandas

        times = self._fetch_array(column).astype(numpy_dtype(logical))
        if column.has_missing:
            times[self._fetch_missing(column)] = "NaT"
        series, zone = pandas.Series(times), time_zone(logical)
        return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series

    def _to_nullable(self, column: Field, values: Array) -> Any:
        """A scalar column's values as a pandas array, in which the missing rows are NA."""
        import pandas

        arrays = pandas.arrays
        kinds: dict[str, Any] = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
        values = values.astype(np.float32) if column.type is Type.F16 else values
        return kinds.get(values.dtype.kind, arrays.IntegerArray)(
            values, self._fetch_missing(column)
        )

    def _column(self, column: Field) -> Any:
        """A field's values, fetched once and kept: an array, a list, or a lazy DictColumn."""
        if column.type is Type.DICT:
            return DictColumn(self, column)
        if column in self._fetched:
            return self._fetched[column]
        values: Any
        if not column.is_array:
            values = list(self._row_values(column, to_numpy))
        elif column.logical:
            values = self._fetch_array(column).astype(numpy_dtype(column.logical))
        else:
            values = to_numpy(self._fetch_array(column), column.type)
        self._fetched[column] = values
        return values


class DictColumn(Sequence[Any]):
    """A column of dicts. Index it by row for one of them, or by key for a column inside."""

    def __init__(self, table: Table, column: Field) -> None:
        """Refers to a table's column of dicts. It fetches no rows."""
        self._table = table
        self._column = column

    @functools.cached_property
    def _records(self) -> list[Any]:
        """Each row's dict, fetched on first use."""
        return list(self._table._row_values(self._column, to_numpy))

    def keys(self) -> list[str]:
        """The names of the columns inside this one."""
        return list(self._column.children)

    def __len__(self) -> int:
        """The count of rows."""
        return len(self._table)

    def __getitem__(self, which: int | slice | str) -> Any:
        """For a name, fetches that key's column. For an index or slice, those rows' dicts."""
        if isinstance(which, str):
            return self._table._column(self._table._find(self._column, which))
        return self._records[which]

    def __eq__(self, other: object) -> bool:
        """Whether `other` is a sequence of the same dicts. It fetches all the rows."""
        return isinstance(other, Sequence) and self._records == list(other)

    def __repr__(self) -> str:
        """The column's name and its dicts' keys."""
        return f"<muster.DictColumn of {len(self)} rows: {escape(', '.join(self.keys()))}>"


def _describe(column: Field) -> str:
    """A column's path, type and shape, such as "box f32[*, 4]"."""
    sizes = ", ".join("*" if size < 0 else str(size) for size in column.shape)
    return f"{column.path} {column.type_name}" + (f"[{sizes}]" if sizes else "")
