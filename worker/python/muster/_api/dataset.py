"""Dataset: one rank's side of one pass."""

import contextlib
import functools
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, NamedTuple, TypeVar

from muster._api.pushing import convert_and_push, merge_arguments
from muster._base import deadlines
from muster._base.arguments import check_integer, check_name
from muster._base.column_types import Array
from muster._base.errors import (
    Conflict,
    Disconnected,
    Error,
    Incomplete,
    Invalid,
    MetricError,
    NotFound,
    Timeout,
)
from muster._base.messages import format_line, log, to_c_string
from muster._convert import metric_values
from muster._evaluator.awaiting_files import await_files
from muster._evaluator.evaluator import Work
from muster._evaluator.owed_files import OwedFile
from muster._evaluator.publishing import publish_failure, publish_value
from muster._files.partial import PartialFile
from muster._native import DEFAULT_KEY, DatasetHandle, ResultHandle, stop_if_terminated
from muster._results.metric_forms import Function
from muster._results.metric_table import call_metric
from muster._results.promised import SAVE_METRIC, failure_note
from muster._results.result import Result, issue_warnings
from muster._results.table import Table
from muster._samples.batch_samples import BatchSamples
from muster._samples.id_supply import IdSupply
from muster._samples.samples import Samples
from muster._samples.tally import HOW_TO_SKIP, Tally
from muster._session import Session

T = TypeVar("T")

MAX_ROWS = 2**32 - 1

_IF_NOT_REPLICAS = (
    ". The loader is not known to be sharded, so an index was taken to mean the same sample on "
    'every rank; if each has a dataset of its own, push an "id" that no other rank has, or pass '
    "key=None"
)
_IF_PADDED = (
    ". The sampler seems to repeat samples as padding, which key=None would keep; leave key=None "
    "out, so that each sample counts once, or pass expect=False to iterate to keep the repeats"
)


class DatasetSpec(NamedTuple):
    """The options of `open` that a Dataset goes on to use."""

    name: str
    key: tuple[str, ...] | None  # () for the default
    mask: str | None
    ranks: int
    resume: bool
    functions: dict[str, Function]  # the Python metrics
    work: Work | None  # for this rank's evaluator


class _SizedIterator(Iterator[T]):
    """An iterator of a loader's batches that also has the loader's length, for progress bars."""

    def __init__(self, batches: Iterator[T], loader: Any) -> None:
        """Keeps the iterator of the batches, and the loader for its length."""
        self._batches, self._loader = batches, loader

    def __next__(self) -> T:
        """The loader's next batch."""
        return next(self._batches)

    def __len__(self) -> int:
        """The loader's count of batches. Raises TypeError if it has none."""
        return len(self._loader)

    def __bool__(self) -> bool:
        """True, even for a loader that is empty or has no length."""
        return True


class Dataset:
    """What `muster.open` returns. Leaving its `with` block finishes it; an error aborts it."""

    def __init__(
        self,
        handle: DatasetHandle,
        session: Session,
        spec: DatasetSpec,
        partial: PartialFile,
        file: OwedFile,
    ) -> None:
        """Wraps a handle that was just opened, and lists it in the session as unfinished."""
        self.name = spec.name
        self.step, self.generation = handle.step, handle.generation
        self._handle, self._session, self._spec = handle, session, spec
        self._partial_file, self._file = partial, file
        self._title = f'dataset "{self.name}" (step {self.step})'
        self._id_supply = IdSupply(handle.ids, spec.key, spec.ranks)
        self._tally = Tally(spec.ranks, spec.resume)
        self._has_expected_rows = self._lacks_samples = False
        self._sample_count = 0  # over all ranks, if `finish` had the dataset expect it
        self._result: Result | None = None
        self._identity = object()  # stands for this dataset, and keeps nothing of it alive
        keep = functools.partial(session.gpu_arrays.keep, self._identity)
        # Not a method of this object, since a cycle would delay freeing the handle.
        handle.slow_push = functools.partial(convert_and_push, keep, self._id_supply, spec.mask)
        # The C method hides the one below, so that a push of plain tensors runs no Python.
        self.push = handle.push  # type: ignore[method-assign]
        self._unchecked = {n: f for n, f in spec.functions.items() if hasattr(f, "check_columns")}
        if self._unchecked:
            del self.push
        session.unfinished[handle] = self._title, partial

    def __repr__(self) -> str:
        """The dataset's name and step, and the count of rows that this rank has pushed."""
        rows = self._handle.rows_pushed
        return f"<muster.Dataset {self.name!r} step {self.step}: {rows} rows pushed>"

    def __enter__(self) -> "Dataset":
        """Returns the dataset, which the end of the block finishes or aborts."""
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Aborts the dataset if the block raised, and otherwise finishes it if it is still open.

        The exception gets a note that names the partial file, if there is one.
        """
        if error is not None:
            with contextlib.suppress(Error):
                self._abort(f"{type(error).__name__}: {error}", error)
        elif self._is_unfinished:
            self.finish()

    @contextlib.contextmanager
    def _naming_partial_file(self) -> Iterator[None]:
        """Adds the partial file's name to an Error from the block, once that file is written.

        A timeout or removed rows do not show that the pass has failed. A lost connection shows it
        only to the rank that has yet to write the whole file.
        """
        try:
            yield
        except Error as error:
            has_failed = self._file.is_owed if isinstance(error, Disconnected) else True
            if has_failed and not (self._is_unfinished or isinstance(error, Timeout | NotFound)):
                error.args = (self._partial_file.explain(error),)
                self._file.note_raised(error)
            raise

    @property
    def _is_unfinished(self) -> bool:
        """Whether this rank has called neither `finish` nor `abort`."""
        return self._handle in self._session.unfinished

    @property
    def key(self) -> tuple[str, ...]:
        """The names of the columns that identify a row: none, if it was opened with key=None."""
        return (DEFAULT_KEY,) if self._spec.key == () else self._spec.key or ()

    @property
    def ids(self) -> Array | None:
        """The sample ids of the current batch, in its rows' order, or None if they are unknown.

        If a collate function sorts the batch and returns the permutation, by which the loop may
        restore the order, they are in the sampler's order.
        """
        return self._id_supply.batch.ids

    def iterate(self, loader: Iterable[T], *, expect: bool = True) -> Iterator[T]:
        """Yields a loader's batches. Each push gets its samples' ids, and padding is left out.

        Push each batch before taking the next, with its rows in the batch's order.

        A sample that the loader has and no push gets makes the dataset incomplete. Pass
        `expect=False` to skip or drop some on purpose.
        """
        return _SizedIterator(self._iterate(loader, expect), loader)

    def _iterate(self, loader: Iterable[T], expect: bool) -> Iterator[T]:
        """Yields the loader's batches, and gives each one's sample ids to the pushes that follow.

        With `expect`, `finish` then requires a row for each of the loader's samples.
        """
        finds_order = expect or DEFAULT_KEY in self.key or not self.key
        samples = Samples(loader, self._spec.ranks, finds_order=finds_order)
        self.track(samples, expect=expect)
        known = None
        try:
            for batch, known in samples:
                self.begin_batch(known)
                yield batch
        finally:
            # An abandoned loop may be closed only after another has begun.
            if known is None or known is self._id_supply.batch:
                self.begin_batch()

    def track(self, samples: Samples[Any], *, expect: bool = True) -> None:
        """For a framework's adapter: registers one pass over a loader, as `iterate` does.

        With `expect`, a sample of the pass that gets no row makes the dataset incomplete. Call it
        on every rank, before `begin_batch` with any of the pass's batches.
        """
        self._id_supply.track(samples)
        self._tally.track(samples, expect)

    def begin_batch(self, *batches: BatchSamples) -> None:
        """For a framework's adapter: gives the next pushes the sample ids of these batches.

        Several batches are joined, in order. It ends the previous batch; with no arguments, no
        batch is current.
        """
        self._id_supply.begin_batch(batches)
        self._tally.begin_batch(batches, self._handle.rows_pushed, self._handle.empty_pushes)

    def push(self, columns: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Adds a batch of rows, given as a mapping or as keywords.

        Each value holds one entry for each row: a tensor, an array, a list, or a dict of those.
        Numbers, strings and 0-d tensors repeat for every row. Everything is copied, so it may be
        reused. It waits only if the aggregator has fallen so far behind that this rank's send
        buffer is full. A push that fails leaves nothing behind.

        The exception is MetricError, raised once for a metric that cannot read these columns. The
        rows were then added, so a program that catches it can go on.
        """
        self._handle.push(columns, **named)
        self._check_first_rows(columns, named)

    def push_row(self, record: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Adds one row, given as a mapping or as keywords. A list or array is a single cell."""
        columns = {key: [value] for key, value in merge_arguments(record, named).items()}
        self._handle.slow_push(self._handle, columns)
        self._check_first_rows(columns, {})

    def _check_first_rows(self, columns: Mapping[str, Any] | None, named: dict[str, Any]) -> None:
        """After the first push with rows: raises MetricError if it lacks a Python metric's column.

        Only some metrics, such as torchmetrics', can tell. Later pushes go straight to C.
        """
        if not self._unchecked or not self._handle.rows_pushed:
            return
        functions: dict[str, Any] = self._unchecked
        self._unchecked, self.push = {}, self._handle.push  # type: ignore[method-assign]
        names = [f"{name}" for name in merge_arguments(columns, named)]
        if self._handle.ids.has_ids and DEFAULT_KEY not in names:
            names.append(DEFAULT_KEY)
        for name, function in functions.items():
            try:
                function.check_columns(names)
            except Invalid as error:
                raise MetricError(failure_note(name, error)) from None

    def expect(self, rows: int) -> None:
        """Sets how many distinct rows all ranks together must push, as open's `expected_rows`.

        Call it before this rank finishes; and before its first push, if several ranks' rows have no
        key.
        """
        self._handle.expect(check_integer(rows, "rows", 0, MAX_ROWS))
        self._has_expected_rows = True
        self._id_supply.allow_no_key()

    def expect_samples(self, digest: str) -> None:
        """For an adapter: has the aggregator check that all ranks divide up the same samples.

        `digest` is a hash of the whole list of samples, in up to 64 bytes. Call it after this
        rank's last push.
        """
        self._handle.expect_samples(digest)

    def promise(self, name: str) -> None:
        """Tells the aggregator that this rank will `publish` a metric, so that results wait for it.

        Call it before this rank finishes.
        """
        check_name(name, "metric")
        if name == SAVE_METRIC:
            raise Invalid(f"the name {name!r} is reserved for save=; choose another")
        self._handle.promise(name)

    def publish(self, name: str, function: Function, timeout: float | None = None) -> None:
        """Waits for all ranks' rows, and gives a promised metric the value of `function(table)`.

        The function runs in this process, so it need not pickle. If it raises, so does this call,
        and the metric is a MetricError on every rank.
        """
        check_name(name, "metric")
        self._check_finished()
        wait = functools.partial(self._handle.wait, unpublished=True)
        timeout = deadlines.check_timeout(timeout)
        with self._naming_partial_file():
            sealed = deadlines.wait_with_reports(wait, timeout)
        try:
            publish_value(sealed, name, metric_values.dumps(call_metric(function, sealed)))
        except BaseException as error:
            note = f"{name} failed on rank {self._session.rank}: {error!r}"
            with contextlib.suppress(Error):
                publish_failure(sealed, name, note)
            raise

    def present_ids(self, timeout: float | None = None) -> frozenset[Any]:
        """The keys of the rows that `resume` carried over: the same on every rank, at any time.

        A key of several columns gives tuples. Raises Conflict if those rows have a conflict, which
        would make the result fail whatever is pushed now.
        """
        timeout_ms = deadlines.milliseconds(deadlines.check_timeout(timeout))
        resumed = self._handle.resumed_rows(timeout_ms)
        summary = resumed.summary()
        if summary["conflicts"] and not summary["complete"]:
            raise Conflict(summary["problem"])
        table = Table(resumed, summary)
        if not len(table):
            return frozenset()
        columns = [table[name] for name in self.key]
        parts = [column if isinstance(column, list) else column.tolist() for column in columns]
        return frozenset(parts[0] if len(parts) == 1 else zip(*parts, strict=True))

    def flush(self, timeout: float | None = None) -> None:
        """Waits until the aggregator has stored what this rank has pushed, and synced a journal."""
        deadlines.wait_with_reports(self._handle.flush, deadlines.check_timeout(timeout))
        self._session.gpu_arrays.release_stored()

    def finish(self) -> None:
        """Tells the aggregator that this rank has no more rows. It waits for no other rank.

        A sample from `iterate` that got no row makes the dataset incomplete. It also schedules any
        Python metrics and file that this rank is to make. A pool's worker that is the only rank
        waits for the file. A second call does nothing.
        """
        stop_if_terminated()  # too late for another file
        if self._session.unfinished.pop(self._handle, None) is None:
            if not self._lacks_samples:
                self._handle.finish()  # does nothing, or says that it was aborted
            return
        try:
            self._file.finish()
            with self._naming_partial_file():
                if reason := self._account_for_samples():
                    self._lacks_samples = True
                    self._handle.abort(to_c_string(reason))
                else:
                    self._handle.finish()
                if self._session.flushes_at_finish:
                    self.flush()
        finally:
            self._tally.forget()
            self._session.gpu_arrays.release_stored()
            if self._spec.work:
                self._session.evaluator.schedule(self._handle, self._title, self._spec.work)
        if self._session.may_end_abruptly and self._spec.ranks == 1:
            await_files([self._file], deadlines.exit_timeout())

    def _account_for_samples(self) -> str | None:
        """Checks, as this rank finishes, that each sample from its loaders got a row.

        Returns why some did not, or None. If the count of samples over all ranks is known, it has
        the aggregator expect that many rows and returns None, since the aggregator then names the
        missing ids. It also ends the current batch, and has the aggregator check that the ranks
        took their shares of the same samples.
        """
        self.begin_batch()
        has_loaders_ids = self._handle.ids.has_ids and not self._handle.rows_with_own_id
        if digest := self._tally.samples_digest(has_loaders_ids and self.key == (DEFAULT_KEY,)):
            self._handle.expect_samples(digest)
        if self._has_expected_rows:
            return None
        rows = self._handle.rows_pushed
        if len(self.key) == 1 and not self._spec.mask:
            with_own_key = self._handle.rows_with_own_id if self.key == (DEFAULT_KEY,) else rows
            if (total := self._tally.expected_rows(rows, with_own_key)) is not None:
                self._handle.expect(total)
                self._sample_count = total
                return None
        reason = self._tally.why_incomplete(rows, bool(self.key), has_loaders_ids)
        keeps_all = not (reason or self.key or self._spec.mask)
        if keeps_all and (total := self._tally.rows_without_padding(rows)):
            self._handle.expect(total)
            self._sample_count = total
        return reason

    def abort(self, reason: str = "") -> None:
        """Ends this rank's part as failed, so that the ranks that wait get an error at once.

        With `save`, it then waits until the rows that have arrived are in the partial file, and
        prints its name. After `finish` it does nothing.
        """
        self._abort(str(reason), None)

    def _abort(self, reason: str, cause: BaseException | None) -> None:
        """As `abort`. The partial file's name goes in a note of `cause`, if Python will show it."""
        if self._session.unfinished.pop(self._handle, None) is None:
            return
        self._tally.forget()
        error = cause or sys.exc_info()[1]
        try:
            self._abort_and_save(reason, cause)
        finally:  # only now, since SIGTERM is put off only while the file is pending
            self._file.fail(f"{self._title} was aborted: {reason}")
            if isinstance(error, Exception):
                self._file.note_raised(error)

    def _abort_and_save(self, reason: str, cause: BaseException | None) -> None:
        """Tells the aggregator of the abort, waits for the partial file, and names that."""
        try:
            self._handle.abort(to_c_string(reason))
        finally:  # the aggregator has the rows even of a rank that has missed its lease
            if note := self._partial_file.save():
                message = f"{self._title} was aborted; {note}"
                if isinstance(cause, Exception) and hasattr(cause, "add_note"):  # since Python 3.11
                    cause.add_note(format_line(message).rstrip())
                else:
                    log(message)

    def done(self) -> bool:
        """Whether `result` would return, or raise, without waiting."""
        try:
            self._fetch_result(0, partial=False)
        except Error as error:
            return not isinstance(error, Timeout) and not self._is_unfinished
        return True

    def peek(self) -> Result:
        """A result of the rows that have arrived so far, labelled partial."""
        return Result(self._handle.wait(0, partial=True), self._spec.functions)

    def result(self, timeout: float | None = None, *, partial: bool = False) -> Result:
        """Waits for all ranks and metrics, and returns the Result. Any ranks may ask, or none.

        It issues the aggregator's warnings, and keeps a complete result for later calls. Raises
        Incomplete if ranks or rows are missing, and Timeout when the time is up. With `save`, an
        error that ends the pass names the partial file.

        Args:
            timeout: In seconds: by default 600, or MUSTER_TIMEOUT.
            partial: Accept incomplete data, or whatever is there when the time is up.
        """
        timeout = deadlines.check_timeout(timeout)
        with self._naming_partial_file():
            return self._fetch_result(timeout, partial)

    def _fetch_result(self, timeout: float, partial: bool) -> Result:
        """As `result`, but it does not wait for a partial file to be written."""
        if self._result is not None:
            return self._result
        self._check_finished()
        try:
            handle = self._wait_for_result(timeout, partial)
        finally:
            self._session.gpu_arrays.release_stored()
        result = Result(handle, self._spec.functions)
        if result.complete:  # which may arrive before the last acknowledgement
            self._session.gpu_arrays.release_stored(whole=self._identity)
        if result.complete and not (partial or self._file.is_own):
            self._file.remove()
        issue_warnings(result)
        if result.complete and not partial:
            self._result = result
        return result

    def _check_finished(self) -> None:
        """Raises Invalid if this rank has yet to finish, since a wait for all ranks would hang."""
        if self._is_unfinished:
            raise Invalid(
                f"this rank has not finished {self._title}, so it would wait for itself; ask after "
                "the `with` block or finish(), or peek()"
            )

    def _wait_for_result(self, timeout: float, partial: bool) -> ResultHandle:
        """Waits for a complete result or, with `partial`, returns what there is if none comes.

        An Incomplete that it raises lists the missing ranks and ids.
        """
        deadline = time.monotonic() + timeout
        try:
            return deadlines.wait_with_reports(self._handle.wait, timeout)
        except Error as error:
            if partial:  # other ranks may still be adding to it
                left = max(deadline - time.monotonic(), 0)
                return self._handle.wait(deadlines.milliseconds(left), partial=True)
            has_conflicts = isinstance(error, Conflict)
            if isinstance(error, Incomplete):
                summary = self._handle.wait(0, partial=True).summary()
                error.missing_ranks = summary["missing_ranks"]
                error.missing_ids = summary["missing_ids"]
                has_conflicts = summary["conflicts"] > 0
                if summary["rows"] < self._sample_count and not error.missing_ranks:
                    error.args = (f"{error}. {HOW_TO_SKIP}",)
                elif summary["rows"] > self._sample_count > 0 and not self.key:
                    error.args = (f"{error}{_IF_PADDED}",)
            may_collide = self._id_supply.takes_ranks_for_replicas
            if has_conflicts and may_collide and not self._handle.rows_with_own_id:
                error.args = (f"{error}{_IF_NOT_REPLICAS}",)
            raise

    def stats(self) -> dict[str, Any]:
        """This rank's transport and counters, over all its datasets."""
        return self._session.worker.stats()
