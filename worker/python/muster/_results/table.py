"""The assembled rows."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from muster import _native
from muster._base.column_types import Array, Type
from muster._base.errors import Invalid, not_found, require
from muster._files import saving as _save
from muster._results.blocks import (
    Block,
    Convert,
    Field,
    field_tree,
    read_blocks,
    to_numpy,
    to_python,
)


class Table:
    """The rows of a result, in order of their key. Columns are fetched when they are asked for.

    Iterating gives one dict for each row, a batch at a time, so the table may exceed memory.
    """

    def __init__(self, result: _native.Result, summary: "_native.Summary") -> None:
        self._result = result
        self._rows = summary["rows"]
        self._root = field_tree(summary)
        self._fetched: dict[Field, Any] = {}

    def __len__(self) -> int:
        return self._rows

    def keys(self) -> list[str]:
        """The names of the columns."""
        return list(self._root.children)

    def __contains__(self, name: object) -> bool:
        return name in self._root.children or any(f.path == name for f in self._root.descendants())

    def __getitem__(self, name: str) -> Any:
        """A column. "scores.dice" names one inside a dict.

        Numbers of one shape are a NumPy array, with bf16 widened to f32. Dicts are a DictColumn.
        Text, ragged rows, and any column with missing rows are a list, with None for the missing.
        """
        return self._column(self._find(self._root, name))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._each(self._root, to_numpy)

    def __repr__(self) -> str:
        columns = ", ".join(map(_describe, self._leaves()))
        return f"<muster.Table of {self._rows} rows: {columns}>"

    def torch(self, name: str) -> Any:
        """A column as one tensor or, where indexing gives a list, a list of them. bf16 stays."""
        torch = require("torch", "Table.torch")

        def convert(array: Array, kind: Type) -> Any:
            if kind is Type.BF16:
                return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
            return torch.from_numpy(array)

        column = self._find(self._root, name)
        if column.type.is_string:
            raise Invalid(f"column {name!r} holds {column.type.name.lower()}, which no tensor can")
        if column.is_array:
            return convert(self._array(column), column.type)
        return list(self._each(column, convert, scalars_too=True))

    def to_pylist(self) -> list[dict[str, Any]]:
        """One dict for each row, holding only Python's own types."""
        return list(self._each(self._root, to_python))

    def to_pandas(self) -> Any:
        """A DataFrame. A row's tensor is an array in a cell, and missing numbers are pandas.NA."""
        pandas = require("pandas", "Table.to_pandas")
        series = {}
        for name, column in self._root.children.items():
            if column.type.is_number and not column.shape:
                values = to_numpy(self._array(column), column.type)
                series[name] = (
                    self._nullable(pandas, column, values) if column.has_missing else values
                )
            else:
                plain_text = column.type is Type.TEXT and not column.shape
                cells = list(self._each(column, to_numpy))
                series[name] = pandas.Series(cells, dtype=None if plain_text else object)
        return pandas.DataFrame(series, index=range(self._rows))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets pyarrow, DuckDB, Polars and others read the rows a batch at a time."""
        return self._result.stream()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes .parquet, .arrow, .jsonl, .csv or .safetensors: the whole file, or none of it."""
        _save.save(self, _save.check_path(path))

    def _leaves(self) -> list[Field]:
        return [column for column in self._root.descendants() if not column.children]

    def _find(self, owner: Field, name: str) -> Field:
        if not isinstance(name, str):
            raise Invalid(f"a table is indexed by a column's name, not {name!r}; iterate for rows")
        skipped = len(owner.path) + 1 if owner.path else 0
        columns = {column.path[skipped:]: column for column in owner.descendants()} | owner.children
        if name not in columns:
            raise not_found("column", name, columns)
        return columns[name]

    def _blocks(self, column: Field) -> Iterator[Block]:
        fields = [column, *column.descendants()]
        return read_blocks(self._result, self._rows, [f for f in fields if f is not self._root])

    def _each(self, column: Field, convert: Convert, scalars_too: bool = False) -> Iterator[Any]:
        for block in self._blocks(column):
            yield from block.values(column, convert, scalars_too)

    def _array(self, column: Field) -> Array:
        array = np.empty((self._rows, *column.shape), column.type.dtype)
        first = 0
        for block in self._blocks(column):
            rows = block.pieces[column.index].data.reshape(block.rows, *column.shape)
            array[first : first + block.rows] = rows
            first += block.rows
        return array

    def _nullable(self, pandas: Any, column: Field, values: Array) -> Any:
        valid: Any = [block.pieces[column.index].valid for block in self._blocks(column)]
        arrays = pandas.arrays
        kinds = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
        values = values.astype(np.float32) if column.type is Type.F16 else values
        return kinds.get(values.dtype.kind, arrays.IntegerArray)(values, np.concatenate(valid) == 0)

    def _column(self, column: Field) -> Any:
        if column.type is Type.DICT:
            return DictColumn(self, column)
        if column not in self._fetched:
            self._fetched[column] = (
                to_numpy(self._array(column), column.type)
                if column.is_array
                else list(self._each(column, to_numpy))
            )
        return self._fetched[column]


class DictColumn(Sequence[Any]):
    """A column of dicts. Index it by row for one of them, or by key for a column inside."""

    def __init__(self, table: Table, column: Field) -> None:
        self._table = table
        self._column = column

    @functools.cached_property
    def _records(self) -> list[Any]:
        return list(self._table._each(self._column, to_numpy))

    def keys(self) -> list[str]:
        return list(self._column.children)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, which: int | slice | str) -> Any:
        if isinstance(which, str):
            return self._table._column(self._table._find(self._column, which))
        return self._records[which]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._records == list(other)

    def __repr__(self) -> str:
        return f"<muster.DictColumn of {len(self)} rows: {', '.join(self.keys())}>"


def _describe(column: Field) -> str:
    sizes = ", ".join("*" if size < 0 else str(size) for size in column.shape)
    return f"{column.path} {column.type.name.lower()}" + (f"[{sizes}]" if sizes else "")
