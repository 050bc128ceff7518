"""What a user pushes, as the columns that libworker takes."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from muster import _native
from muster._base.column_types import RAGGED, REPEAT, WIDEN, Array, Type, escape
from muster._base.errors import Error, Invalid
from muster._convert.arrays import Cell, borrow, is_torch
from muster._convert.cells import cell_of, join, scalars, simplify

MAX_NESTING = 16


class Column(NamedTuple):
    """struct muster_column."""

    name: str
    type: Type
    flags: int = 0
    ndim: int = 0
    data: Any = None
    shape: Array | None = None
    offsets: Array | None = None
    valid: Array | None = None


def _column(name: str, cell: Cell, shape: Any, flags: int, valid: Array | None = None) -> Column:
    """`shape` is that of one row or, if the column is ragged, a list of every row's."""
    shape = np.array(shape, np.int64)
    data, offsets = cell.data, None
    if cell.type.is_string:
        offsets = np.zeros(len(data) + 1, np.int64)
        np.cumsum([len(string) for string in data], out=offsets[1:])
        data = np.frombuffer(b"".join(data), np.uint8)
    elif cell.type is Type.NULL:
        data = None
    flags |= WIDEN if cell.widens else 0
    return Column(name, cell.type, flags, shape.shape[-1], data, shape, offsets, valid)


def _spread(cell: Cell, valid: Array) -> Cell:
    """Scalars, with a blank in the place of each missing row."""
    if cell.type.is_string:
        strings = iter(cell.data)
        cell.data = [next(strings) if present else b"" for present in valid]
    elif cell.on_device:
        cell.data = cell.device_tensor().reshape(-1)[np.maximum(np.cumsum(valid) - 1, 0).tolist()]
    else:
        spread = np.zeros(len(valid), cell.data.dtype)
        spread[valid] = cell.data
        cell.data = spread
    return cell


def _tensor_rows(name: str, cells: list[Cell], valid: Array | None) -> Column:
    ndim = max(len(cell.shape) for cell in cells)
    if any(len(cell.shape) < ndim and cell.type is not Type.NULL for cell in cells):
        raise TypeError(f"some rows have {ndim} dimensions and some fewer; give them all the same")
    joined = join(cells, ())
    if ndim == 0:
        return _column(name, joined if valid is None else _spread(joined, valid), (), 0, valid)
    if valid is None and len({cell.shape for cell in cells}) == 1:
        return _column(name, joined, cells[0].shape, 0)

    # An empty list has fewer dimensions than the rows beside it, and takes the rest from them.
    full = next(cell.shape for cell in cells if len(cell.shape) == ndim)
    shapes = np.zeros((len(cells) if valid is None else len(valid), ndim), np.int64)
    shapes[... if valid is None else valid] = [c.shape + full[len(c.shape) :] for c in cells]
    return _column(name, joined, shapes, RAGGED, valid)


@contextlib.contextmanager
def _blame(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except UnicodeEncodeError as error:
        raise Invalid(f'column "{name}" has text that is not Unicode; push it as bytes') from error
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise Invalid(f'cannot push column "{name}": {error}') from error


class Batch:
    """The columns of one push."""

    def __init__(self) -> None:
        self.columns: list[Column] = []
        self.lengths: dict[str, int] = {}  # of the columns that do not repeat

    def add(self, values: dict[Any, Any], parent: str = "", depth: int = 1) -> None:
        """Each value has an entry for each row, or is a scalar that repeats."""
        for key, given in values.items():
            name = _name(parent, key, depth)
            with _blame(name):
                value = simplify(given)
                if isinstance(value, dict):
                    self.columns.append(Column(name, Type.DICT, REPEAT))
                    self.add(value, name, depth + 1)
                elif isinstance(value, list):
                    self.lengths[name] = len(value)
                    self._add_rows(name, value, depth)
                elif isinstance(value, Cell) and value.shape:
                    self.lengths[name] = value.shape[0]
                    self.columns.append(_column(name, value, value.shape[1:], 0))
                elif value is None:
                    self.columns.append(Column(name, Type.NULL, REPEAT))
                else:
                    self.columns.append(_column(name, cell_of(value), (), REPEAT))

    def _add_rows(self, name: str, values: list[Any], depth: int) -> None:
        if (flat := scalars(values)) is not None:
            self.columns.append(_column(name, flat, (), 0))
            return
        values = [simplify(value) for value in values]
        present = [value for value in values if value is not None]
        valid = None if len(present) == len(values) else np.array([v is not None for v in values])
        dicts = sum(isinstance(value, dict) for value in present)
        if not present:
            self.columns.append(Column(name, Type.NULL))
        elif dicts == len(present):
            self.columns.append(Column(name, Type.DICT, valid=valid))
            for key in dict.fromkeys(key for record in present for key in record):
                inner = _name(name, key, depth + 1)
                with _blame(inner):
                    rows = [None if record is None else record.get(key) for record in values]
                    self._add_rows(inner, rows, depth + 1)
        elif dicts:
            raise TypeError("some rows are dicts and some are not; wrap them all in muster.Json")
        else:
            self.columns.append(_tensor_rows(name, [cell_of(value) for value in present], valid))

    def count_rows(self) -> int | None:
        """None if every column repeats."""
        if len(set(self.lengths.values())) > 1:
            first, rows = next(iter(self.lengths.items()))
            other = next(name for name, length in self.lengths.items() if length != rows)
            raise Invalid(
                f'column "{first}" has {rows} rows, but "{other}" has {self.lengths[other]}; '
                "each needs one entry a row, and push_row takes a single record"
            )
        return next(iter(self.lengths.values()), None)

    def borrow_tensors(self) -> list[Any]:
        """Returns the GPU arrays of other libraries, which may not free in the stream's order."""
        foreign = [c.data for c in self.columns if isinstance(c.data, _native.Tensor)]
        self.columns = [
            c._replace(data=borrow(c.data)) if is_torch(c.data) else c for c in self.columns
        ]
        return foreign


def _name(parent: str, key: object, depth: int) -> str:
    if depth > MAX_NESTING:
        raise Invalid(f'column "{parent}" is nested more than {MAX_NESTING} deep')
    if not isinstance(key, str | int | np.integer) or not str(key).isprintable() or key == "":
        raise Invalid(f"a column's name must be printable text, not {key!r}")
    part = escape(str.__str__(key) if isinstance(key, str) else str(int(key)))
    return f"{parent}.{part}" if parent else part
