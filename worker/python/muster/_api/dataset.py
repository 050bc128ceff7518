"""One rank's side of one pass."""

import contextlib
import functools
import multiprocessing
import numbers
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, TypeVar

from muster import _native, _session
from muster._base import deadlines as _waiting
from muster._base.column_types import Array
from muster._base.errors import Error, Incomplete, Invalid, Timeout, tell, to_message, warn
from muster._convert.cells import simplify
from muster._convert.columns import Batch
from muster._evaluator.parent import Work
from muster._files import saving as _save
from muster._results.result import SAVE, Function, Metrics, Result, split_metrics
from muster._results.table import Table
from muster._samples.torch_loaders import Samples, why_ids_are_unknown

T = TypeVar("T")

_ON_CONFLICT = {None: 0, "warn": 1, "error": 2}
_DEFAULT_KEY: Any = ()
_SPENT = object()  # in `_ids`: this batch's have been used. A str there says why there are none.


def open(
    name: str,
    metrics: Metrics | None = None,
    *,
    step: int | None = None,
    key: str | Sequence[str] | None = _DEFAULT_KEY,
    expected_rows: int | None = None,
    ranks: int | None = None,
    resume: bool = False,
    on_conflict: Literal["warn", "error"] | None = None,
    save: str | os.PathLike[str] | None = None,
    join_timeout: float = 600,
    metric_timeout: float = 3600,
) -> "Dataset":
    """Begins this rank's part of a pass. It waits for no other rank.

    Args:
        name: With `step`, what the ranks know the dataset by.
        metrics: By name, expressions such as "auroc(score, label)" or functions of the Table.
        step: By default, this process's nth open of the name is step n, from 0.
        key: The column or columns that identify a row: by default "id", if that is pushed.
            None keeps every row.
        expected_rows: Any other count of distinct rows makes the dataset incomplete.
        ranks: How many ranks open it: by default, all.
        resume: Begin with the rows of the last run of this name and step, which must be given.
            `present_ids` says which those are.
        on_conflict: What to do about rows with one key that differ. By default they are a warning
            while padding could explain them, and beyond that an error.
        save: A file to write at the seal, as Table.save does.
        join_timeout: The seconds that a rank may take to connect.
        metric_timeout: The seconds that each Python metric may run for.
    """
    if not isinstance(name, str) or not name.isprintable():
        raise Invalid(f"a dataset's name must be printable text, not {name!r}")
    if on_conflict not in _ON_CONFLICT:
        raise Invalid(f"on_conflict must be 'warn', 'error' or None, not {on_conflict!r}")
    step = _whole(step, "step", 0, 2**63 - 1)
    expected_rows = _whole(expected_rows, "expected_rows", 0, 2**32 - 1)
    join_timeout = _waiting.seconds(join_timeout, "join_timeout")
    key_names = _key_names(key)
    expressions, functions = split_metrics(metrics)
    work = Work(max(_waiting.seconds(metric_timeout, "metric_timeout"), 0.001))
    work.save = None if save is None else _save.check_format(save)

    session = _session.current()
    if ranks is None:
        session.check_not_stranded()
    if work.save and multiprocessing.current_process().daemon:
        warn("a pool may end this process before it has saved; result() waits for the file")
    ranks = _whole(ranks, "ranks", 1, session.world_size) or session.world_size
    # Rank 0 does the work if it writes, and otherwise the first to open. Only the seal tells which.
    if session.rank == 0 or ranks < session.world_size:
        for metric_name, function in functions.items():
            work.add(metric_name, function)
        if work.save:
            work.add(SAVE, functools.partial(Table.save, path=_save.check_path(work.save)))

    dataset = Dataset()
    dataset.step, dataset.generation, leads = dataset._open(
        session.worker,
        name,
        expressions,
        key_names,
        -1 if step is None else step,
        ranks,
        _ON_CONFLICT[on_conflict],
        max(_waiting.milliseconds(join_timeout), 1),
        resume,
    )
    session.most_ranks = max(session.most_ranks, ranks)
    session.join_timeout = max(session.join_timeout, join_timeout)
    owns = work.code and (session.rank == 0 or leads)
    dataset._begin(
        session, name, key_names, ranks, expected_rows, functions, work if owns else None
    )
    return dataset


def _whole(value: Any, what: str, lowest: int, highest: int) -> int | None:
    if value is None:
        return None
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, numbers.Integral) or not lowest <= int(number) <= highest:
        raise Invalid(f"{what} must be a whole number from {lowest} to {highest}, not {value!r}")
    return int(number)


def _key_names(key: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if key is None:
        return None
    names = tuple(key) if isinstance(key, list | tuple) else (key,)
    if not all(isinstance(name, str) and name.isprintable() for name in names):
        raise Invalid(f"key must be a column's name, a list of names, or None, not {key!r}")
    return names


class _Batches(Iterator[T]):
    """With the loader's length, for progress bars."""

    def __init__(self, batches: Iterator[T], loader: Any) -> None:
        self._batches, self._loader = batches, loader

    def __next__(self) -> T:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True


class Dataset(_native.Dataset):
    """What `muster.open` returns. Leaving its `with` block finishes it; an error aborts it."""

    name: str
    step: int
    generation: int

    def _begin(
        self,
        session: _session.Session,
        name: str,
        key: tuple[str, ...] | None,
        ranks: int,
        expected_rows: int | None,
        functions: dict[str, Function],
        work: Work | None,
    ) -> None:
        self.name = name
        self._title = f'dataset "{name}" (step {self.step})'
        self._session, self._ranks, self._functions, self._work = session, ranks, functions, work
        self._key = ("id",) if key == () else key or ()
        self._expected_rows = expected_rows
        self._batch_ids: Array | None = None
        self._samples_given = 0
        self._samples_in_all: int | None = None
        self._iterated: Any = None
        self._result: Result | None = None
        session.unfinished[id(self)] = self, self._title
        with contextlib.ExitStack() as unless_begun:
            unless_begun.push(self.__exit__)
            if expected_rows is not None:
                self._expect(expected_rows)
            for promised in work.code if work else ():
                self._promise(promised)
            if work and session.rank == 0:
                session.evaluator.warm_up(work)
            unless_begun.pop_all()

    def __repr__(self) -> str:
        return f"<muster.Dataset {self.name!r} step {self.step}: {self._rows_pushed} rows pushed>"

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is not None:
            with contextlib.suppress(Error):
                self.abort(f"{type(error).__name__}: {error}")
        elif id(self) in self._session.unfinished:
            self.finish()

    @property
    def ids(self) -> Array | None:
        """The ids of the batch that `iterate` gave last, where it knows them."""
        return self._batch_ids

    def iterate(self, loader: Iterable[T], *, expect: bool = True) -> Iterator[T]:
        """Yields a DataLoader's batches, and gives each push its samples' indices as "id".

        Push each batch before taking the next, with its rows in the sampler's order. If a collate
        function sorts them, push id= yourself.

        It also has the dataset expect one row for each sample. Pass `expect=False` to skip or drop
        some on purpose.
        """
        return _Batches(self._iterate(loader, expect and len(self._key) == 1), loader)

    def _iterate(self, loader: Iterable[T], expect: bool) -> Iterator[T]:
        uses_ids = "id" in self._key
        unknown = why_ids_are_unknown(loader)
        self._ids = unknown if uses_ids else None
        try:
            yield from loader if unknown else self._iterate_samples(loader, uses_ids, expect)
        finally:
            self._spent_ids = self._batch_ids = None
            if uses_ids and not unknown:
                self._ids = "it has ended; does something read ahead of the loop, or push after it?"

    def _iterate_samples(self, loader: Any, uses_ids: bool, expect: bool) -> Iterator[Any]:
        samples = Samples(loader, self._ranks)
        # The indices of a second dataset would collide with those of the first.
        if self._iterated is not None and self._iterated is not loader.dataset and uses_ids:
            self._samples_in_all = None
            self._ids = "it has already given the indices of another dataset"
            yield from loader
            return
        self._iterated = loader.dataset
        if expect and self._expected_rows is None:
            self._samples_in_all = samples.total
            if samples.total is None:
                warn(
                    "iterate cannot tell from this sampler how many rows all ranks will push, so "
                    "lost rows would go unnoticed; pass expected_rows= to open, or expect=False"
                )
        if samples.same_on_every_rank and uses_ids:
            warn(
                "this loader is not shared out among the ranks, so iterate takes them all to hold "
                "the same dataset; use a DistributedSampler or, if each has its own, push id="
            )
        # With a key of several columns, one batch may well take several pushes.
        self._spent_ids = _SPENT if self._key == ("id",) else None
        for batch, self._batch_ids in samples:
            self._ids = self._batch_ids if uses_ids else None
            self._samples_given += len(self._batch_ids)
            yield batch

    def push_row(self, record: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Adds one row, whatever its values are."""
        self._push_values({key: [value] for key, value in _merge(record, named).items()})

    def _push_any(self, columns: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Where `push` turns for all that it does not handle in C."""
        self._push_values(_merge(columns, named))

    def _push_values(self, values: dict[Any, Any]) -> None:
        batch = Batch()
        batch.add(values)
        rows = batch.count_rows()
        if isinstance(self._ids, str) and "keep" in values and self._samples_given:
            self._ids = None  # a dummy batch after the last real one needs no ids
        if "id" not in values and rows != 0 and (ids := self._take_ids(rows)) is not None:
            rows, given = len(ids), batch.columns
            batch.columns = []
            batch.add({"id": ids})
            batch.columns += given
        foreign = batch.borrow_tensors()
        self._push_columns(1 if rows is None else rows, batch.columns, "id" in values)
        if foreign:
            self._session.keep_until_stored(foreign)

    def _take_ids(self, rows: int | None) -> Array | None:
        ids = self._ids
        if isinstance(ids, str):
            self._ids = None
            warn(f"iterate cannot supply ids, so push id=, or padding will be counted: {ids}")
            return None
        if ids is _SPENT:
            raise Invalid(
                "this batch has been pushed already; put all its columns in one push, or give "
                "each push its own id=, which you can take from out.ids"
            )
        if ids is not None and rows not in (None, len(ids)):
            raise Invalid(
                f"the batch has {len(ids)} samples but the push has {rows} rows, so iterate cannot "
                "say which is which; pass id=, which you can take from out.ids"
            )
        return ids  # type: ignore[no-any-return]

    def present_ids(self, timeout: float | None = None) -> frozenset[Any]:
        """The keys of the rows that `resume` carried over: the same on every rank, at any time.

        A key of several columns gives tuples.
        """
        kept = self._kept(_waiting.milliseconds(_waiting.seconds(timeout)))
        table = Table(kept, kept.summary())
        if not len(table):
            return frozenset()
        columns = [table[name] for name in self._key]
        parts = [column if isinstance(column, list) else column.tolist() for column in columns]
        return frozenset(parts[0] if len(parts) == 1 else zip(*parts, strict=True))

    def flush(self, timeout: float | None = None) -> None:
        """Waits until the aggregator has stored what this rank has pushed."""
        _waiting.patiently(self._flush, _waiting.seconds(timeout))

    def finish(self) -> None:
        """Says that this rank has no more rows. It waits for no other rank."""
        if self._session.unfinished.pop(id(self), None) is None:
            self._finish()  # does nothing, or says that it was aborted
            return
        try:
            self._expect_samples()
            self._finish()
        finally:
            if self._work:
                self._session.evaluator.watch(self, self._title, self._work)

    def _expect_samples(self) -> None:
        if self._samples_in_all is None:
            return
        own_keys = self._rows_with_own_id if self._key == ("id",) else self._rows_pushed
        if own_keys <= self._samples_given:
            self._expect(self._samples_in_all)
        else:
            tell(
                f"{self._title} has more rows than samples, so lost rows would go unnoticed; pass "
                "expected_rows= to open, or expect=False to iterate"
            )

    def abort(self, reason: str = "") -> None:
        """Gives up, so that the ranks that wait are told at once."""
        if self._session.unfinished.pop(id(self), None) is not None:
            if self._work:
                self._session.evaluator.note_unsaved(
                    self._work, f"{self._title} was aborted: {reason}"
                )
            self._abort(to_message(str(reason)))

    def done(self) -> bool:
        """Whether `result` would return, or raise, without waiting."""
        try:
            self.result(timeout=0)
        except Error as error:
            return not isinstance(error, Timeout) and id(self) not in self._session.unfinished
        return True

    def peek(self) -> Result:
        """A result of the rows that have arrived so far, labelled partial."""
        return Result(self._wait(0, partial=True), self._functions)

    def result(self, timeout: float | None = None, *, partial: bool = False) -> Result:
        """Waits for all ranks and metrics. Any ranks may ask, or none.

        Args:
            timeout: In seconds: by default 600, or MUSTER_TIMEOUT.
            partial: Accept incomplete data, or whatever is there when the time is up.
        """
        if self._result is not None:
            return self._result
        if id(self) in self._session.unfinished:
            raise Invalid(
                f"this rank has not finished {self._title}, so it would wait for itself; ask after "
                "the `with` block or finish(), or peek()"
            )
        native = self._wait_for(_waiting.seconds(timeout), partial)
        result = Result(native, self._functions)
        for line in result._warnings():
            warn(line)
        if result.complete and not partial:
            self._result = result
        return result

    def _wait_for(self, timeout: float, partial: bool) -> _native.Result:
        deadline = time.monotonic() + timeout
        try:
            return _waiting.patiently(self._wait, timeout)
        except Error as error:
            if partial:  # other ranks may still be adding to it
                left = max(deadline - time.monotonic(), 0)
                return self._wait(_waiting.milliseconds(left), partial=True)
            if isinstance(error, Incomplete):
                summary = self._wait(0, partial=True).summary()
                error.missing_ranks, error.missing_ids = (
                    summary["missing_ranks"],
                    summary["missing_ids"],
                )
            raise

    def stats(self) -> dict[str, Any]:
        """This rank's transport and counters, over all its datasets."""
        return self._session.worker.stats()


def _merge(given: Mapping[str, Any] | None, named: dict[str, Any]) -> dict[Any, Any]:
    try:
        values = {} if given is None else simplify(given)
    except TypeError as error:
        raise Invalid(f"a push takes keywords or a mapping of columns: {error}") from error
    if not isinstance(values, dict):
        raise Invalid(
            f"a push takes keywords or a mapping of columns, not a {type(given).__name__}"
        )
    if twice := values.keys() & named.keys():
        raise Invalid(f'column "{twice.pop()}" is in the push twice')
    return values | named
