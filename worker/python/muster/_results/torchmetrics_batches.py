"""Updates a torchmetrics metric with a table's rows, in batches that depend only on those rows."""

import inspect
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torchmetrics

from muster._base.column_types import Type
from muster._base.errors import Invalid
from muster._base.fields import Field
from muster._convert.torch_tensors import from_stored
from muster._results.batch_totals import batch_total_error
from muster._results.metric_table import is_repeated
from muster._results.table import Table

HALF_TYPES = (torch.float16, torch.bfloat16)

# The limits of a batch. A network's activations take far more memory than its inputs.
_MAX_ELEMENTS, _MAX_ROWS, _MAX_ROWS_FOR_NETWORK = 2**18, 4096, 32

# The parameters of `update` whose values are each row's own, even if a push gave one for all.
_ROW_PARAMETERS = ("preds", "target", "indexes")

# An annotation that allows one bool, number or text, and no batch.
_SCALAR = re.compile(r"(\W|typing|Optional|Union|None(Type)?|bool|int|float|str|Literal\[.*\])+")
_MAPPING = re.compile(r"\W*(class\W+)?([\w.]+\.)?(dict|Dict|Mapping)\b")

# These are matched against the full names of a metric's classes.
# Metrics that only count, so that half precision loses nothing however the rows are batched.
_COUNTS = re.compile(r"torchmetrics\.classification\.(?!base|hinge|calibration_error|ranking)")
# PSNR-B adds a penalty at each update, so only a single batch gives the value of all the rows.
_OF_ONE_BATCH = re.compile(r"torchmetrics\.image\.psnrb\.")
# Metrics for which the items of a ragged row, such as tokens, are samples.
_OF_ITEMS = re.compile(
    r"torchmetrics\.(classification|regression|clustering|nominal|retrieval|aggregation)\."
)
# Those among them that take a list of numbers for one sample.
_OF_LISTS = re.compile(
    r"torchmetrics\..*(MulticlassExactMatch|CosineSimilarity|Divergence|ProbabilityScore)$"
)


def _own_parameters(module: torch.nn.Module) -> dict[str, inspect.Parameter]:
    """The named parameters of a metric's `update`. A wrapper or a collection has none."""
    if not isinstance(module, torchmetrics.Metric):
        return {}
    _, *own = inspect.signature(type(module).update).parameters.values()
    return {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def update_parameters(module: torch.nn.Module) -> dict[str, inspect.Parameter]:
    """The named parameters of a metric's `update`; for a collection or wrapper, its members'."""
    named = _own_parameters(module)
    for child in () if named else module.children():
        named |= update_parameters(child)
    return named


class Updates:
    """The calls of one metric's `update` that give it all the rows of some columns."""

    def __init__(
        self, table: Table, metric: torchmetrics.Metric, arguments: dict[str, Any]
    ) -> None:
        """`arguments` has, by parameter, a column's name or a constant. It fetches no rows.

        Raises Invalid if a column is missing from some rows.
        """
        self._table, self._metric = table, metric
        self._parameters = update_parameters(metric)
        self._constants = {n: v for n, v in arguments.items() if not isinstance(v, str)}
        self._columns = {
            n: table._find(table._root, v) for n, v in arguments.items() if isinstance(v, str)
        }
        for name, column in self._columns.items():
            if column.has_missing:
                raise Invalid(
                    f'some rows have no "{column.path}", which {type(metric).__name__} takes as '
                    f"{name!r}; push it with every row, or drop those rows with mask="
                )
        self._inner = next(filter(_own_parameters, metric.modules()), metric)  # within any wrappers
        self._only_counts = self._is(_COUNTS)
        self._ragged = [n for n, c in self._columns.items() if c.type.is_number and -1 in c.shape]
        # Whether only the first axis of the ragged rows varies.
        self._are_lists = all(-1 not in self._columns[n].shape[1:] for n in self._ragged)
        self._joins_items = self._rows_are_lists_of_samples()
        self._scalars = [name for name in self._columns if self._takes_scalar(name)]
        numbers = [c for c in map(self._columns.get, self._scalars) if c and not _is_flag(c)]
        # A column that gives `update` a single number, which a push gave for several rows.
        self.number_for_batch = next((c.path for c in numbers if is_repeated(table, c.path)), None)
        self._has_only_scalars = len(self._scalars) == len(self._columns)
        # A user's metric of ragged rows may read only the first of a batch.
        update = inspect.getattr_static(type(self._inner), "update")
        is_users = not update.__module__.startswith("torchmetrics.")
        self._needs_single_rows = (
            self._has_only_scalars
            or any(not is_repeated(table, column.path) for column in numbers)
            or (is_users and bool(self._ragged) and not self._joins_items)
        )

    def run(self, by_row: bool) -> None:
        """Makes the calls: one for each row with `by_row`, and otherwise as few as memory allows.

        Raises Invalid if the metric would add up a number that was pushed for a whole batch.
        """
        if self._has_only_scalars and self.number_for_batch:
            raise batch_total_error(self.number_for_batch)
        sizes = self._batch_sizes()
        readers = {name: self._read(name, sizes) for name in self._columns}
        for size in sizes:
            batch = {name: next(reader) for name, reader in readers.items()}
            for rows in self._groups(batch, size, by_row or self._needs_single_rows):
                self._update(self._as_arguments({n: values[rows] for n, values in batch.items()}))

    def _is(self, kind: re.Pattern[str]) -> bool:
        """Whether the metric inside any wrappers has a class whose full name matches."""
        return any(kind.match(f"{c.__module__}.{c.__name__}") for c in type(self._inner).__mro__)

    def _annotation(self, name: str) -> str:
        """The text of a parameter's annotation, or "" if it has none."""
        parameter = self._parameters.get(name)
        if parameter is None or parameter.annotation is parameter.empty:
            return ""
        return inspect.formatannotation(parameter.annotation)

    def _takes_scalar(self, name: str) -> bool:
        """Whether a parameter takes one value for the whole batch, as FID's `real` does."""
        column = self._columns[name]
        if column.shape or column.children:
            return False
        if annotation := self._annotation(name):
            return bool(_SCALAR.fullmatch(annotation))
        default = getattr(self._parameters.get(name), "default", None)
        is_setting = _is_flag(column) or isinstance(default, int | float)
        was_single = name not in _ROW_PARAMETERS and is_repeated(self._table, column.path)
        return name == "real" or (was_single and is_setting)

    def _batch_sizes(self) -> list[int]:
        """The count of rows in each batch. They differ by at most one."""
        if self._is(_OF_ONE_BATCH):
            return [len(self._table)]
        columns = self._columns.values()
        leaves = [f for c in columns for f in (c, *c.descendants()) if f.type.is_number]
        row_elements = sum(map(self._most_elements, leaves))
        has_network = next(self._metric.parameters(), None) is not None
        most = _MAX_ROWS_FOR_NETWORK if has_network else _MAX_ROWS
        most = max(min(most, _MAX_ELEMENTS // max(row_elements, 1)), 1)
        rows = len(self._table)
        count = -(-rows // most)
        return [rows // count + (index < rows % count) for index in range(count)]

    def _most_elements(self, column: Field) -> int:
        """The count of numbers in a column's largest row."""
        if -1 not in column.shape:
            return torch.Size(column.shape).numel()
        shapes = ((b.buffers[column.index].shapes, b.rows) for b in self._table._blocks(column))
        return max(int(s.reshape(n, -1).prod(1).max()) for s, n in shapes if s is not None)

    def _read(self, name: str, sizes: list[int]) -> Iterator[Any]:
        """Yields a parameter's column in batches of those sizes, each a tensor or a list by row."""
        table, column = self._table, self._columns[name]
        if not column.is_array:
            kind = Table if name in _ROW_PARAMETERS else type(table)  # which may watch for sums
            rows = kind._row_values(table, column, from_stored, convert_scalars=True)
            for size in sizes:
                yield [self._convert(row) for row in itertools.islice(rows, size)]
        elif name not in _ROW_PARAMETERS and is_repeated(table, column.path):
            values, first = self._convert(self._read_repeated(name)), 0
            for size in sizes:
                yield values[first : first + size]
                first += size
        else:
            blocks = (
                from_stored(b.buffers[column.index].data, column.type).reshape(
                    b.rows, *column.shape
                )
                for b in table._blocks(column)
            )
            yield from map(self._convert, _rebatch(blocks, sizes))

    def _read_repeated(self, name: str) -> torch.Tensor:
        """Fetches a column that had one value a batch, in a form that reports being summed.

        Raises Invalid if it is known that the metric's value depends on how often each is counted.
        """
        path = self._columns[name].path
        if name in self._scalars:
            return Table.torch(self._table, path)  # type: ignore[no-any-return]
        values: torch.Tensor = self._table.torch(path)
        is_summed = name == "value" and isinstance(self._inner, torchmetrics.SumMetric)
        if is_summed or (name == "weight" and len(values.unique()) > 1):
            raise batch_total_error(path)
        # A mean may add up weights that are all the same.
        return values.as_subclass(torch.Tensor) if name == "weight" else values

    def _convert(self, value: Any) -> Any:
        """Widens half precision, in which a batch's sums would be rounded or overflow.

        A dict loses the keys that only other rows have, since metrics look for them with `in`.
        """
        if isinstance(value, dict):
            return {key: self._convert(item) for key, item in value.items() if item is not None}
        is_half = torch.is_tensor(value) and value.dtype in HALF_TYPES
        return value.float() if is_half and not self._only_counts else value

    def _rows_are_lists_of_samples(self) -> bool:
        """Whether ragged rows are to be joined end to end, and are not one sample each."""
        shapes = [self._columns[name].shape for name in self._ragged]
        if not (shapes and self._are_lists and self._is(_OF_ITEMS)):
            return False
        if getattr(self._inner, "multidim_average", None) == "samplewise":
            return False
        return not self._is(_OF_LISTS) or all(len(shape) > 1 for shape in shapes)

    def _groups(self, batch: dict[str, Any], size: int, by_row: bool) -> Iterator[slice]:
        """Returns each run of a batch's rows that can share a call.

        Those have the same scalar arguments and, unless their items are joined, the same shapes.
        """
        keys: list[Sequence[Any]] = [range(size)] if by_row else []
        keys += [_to_python(batch[name]) for name in self._scalars]
        if not self._joins_items:
            keys += [[row.shape for row in batch[name]] for name in self._ragged]
        starts = [0, *sorted({n for key in keys for n in range(1, size) if key[n] != key[n - 1]})]
        return itertools.starmap(slice, itertools.pairwise([*starts, size]))

    def _as_arguments(self, rows: dict[str, Any]) -> dict[str, Any]:
        """Makes rows that can share a call into the arguments that the metric takes."""
        ragged, arguments = self._ragged, dict(self._constants)
        lengths = torch.tensor([len(row) for row in rows[ragged[0]]]) if self._joins_items else None
        for name, values in rows.items():
            column = self._columns[name]
            if name in self._scalars:
                arguments[name] = _to_python(values[:1])[0]
            elif name in ragged and lengths is not None:
                if [len(row) for row in values] != lengths.tolist():
                    raise Invalid(
                        f'in some row, "{column.path}" and "{self._columns[ragged[0]].path}" '
                        "differ in length; push one of each for every item"
                    )
                arguments[name] = torch.cat(values)
            elif name in ragged:
                # These metrics take a sample's classes before its positions.
                has_classes_last = self._only_counts and self._are_lists and len(column.shape) == 2
                stacked = torch.stack(values)
                arguments[name] = stacked.transpose(1, 2) if has_classes_last else stacked
            elif lengths is not None and torch.is_tensor(values):  # such as a query's id
                arguments[name] = values.repeat_interleave(lengths, dim=0)
            elif column.children and _MAPPING.match(self._annotation(name)):
                arguments[name] = torch.utils.data.default_collate(values)
            else:
                arguments[name] = values
        return arguments

    def _update(self, named: dict[str, Any]) -> None:
        """Calls `update`, by position where it can, since some wrappers read only those."""
        given = []
        for name, parameter in self._parameters.items():
            if name not in named or parameter.kind is parameter.KEYWORD_ONLY:
                break
            given.append(named.pop(name))
        self._metric.update(*given, **named)


def _is_flag(column: Field) -> bool:
    """Whether a column holds bools or text, which no metric adds up as a batch's total."""
    return column.type is Type.BOOL or column.type.is_string


def _to_python(values: Any) -> list[Any]:
    """A batch of scalars as Python's own values."""
    return values.tolist() if torch.is_tensor(values) else list(values)


def _rebatch(blocks: Iterator[torch.Tensor], sizes: list[int]) -> Iterator[torch.Tensor]:
    """Yields the rows of the blocks again, in batches of those sizes."""
    block = next(blocks)
    for size in sizes:
        parts, needed = [], size
        while len(block) < needed:
            parts.append(block)
            needed -= len(block)
            block = next(blocks)
        yield torch.cat([*parts, block[:needed]])
        block = block[needed:]
