"""Watches a DataLoader's iterator, to learn which samples each batch that it returns is made of."""

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info
from torch.utils.data.dataloader import _BaseDataLoaderIter

from muster._samples import collate_order
from muster._samples.batch_samples import BatchSamples
from muster._samples.sources import Layout, Shortfall

_constructing = threading.RLock()  # held while _BaseDataLoaderIter.__init__ is replaced


@dataclass
class CollateReport:
    """What was seen of one batch in the process that collated it."""

    size: int | None = None  # the count of samples; None if the dataset made the batch
    order: collate_order.Order = None
    worker: int = 0
    stream_read: int = 0  # how many samples that process had read from a counted stream
    is_dropped: bool = False  # drop_last leaves this batch out


class _Collated(NamedTuple):
    """A batch on its way from the collate function to the iterator. pin_memory sees into it."""

    batch: Any
    report: CollateReport


class Numbering:
    """Gives ids to the samples of one pass of a DataLoader. Its subclasses say how."""

    layout: Layout
    gives_ids = True
    needs_reports = False  # even of a collate function that keeps its samples' order

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """A hook for subclasses: a context manager around the start of the loader's iteration.

        The loader makes its iterator and its first batch in the block.
        """
        yield

    def prepare_iterator(self, iterator: Any, collate: "WatchedCollate") -> None:
        """A hook for subclasses: adjusts a new DataLoader iterator before its workers start.

        `collate` is the wrapper of its collate function, which may be adjusted too.
        """

    def begin(self, is_resumed: bool) -> None:
        """Resets the counts for a new iterator. `is_resumed` says that it starts in mid-pass."""

    def end(self) -> None:
        """A hook for subclasses, called when the pass over the loader ends or is abandoned."""

    def draw(self, indices: Any) -> BatchSamples | None:
        """Records the indices that the sampler has just yielded, and returns their ids and padding.

        Returns None if those are known only after collating, from `fetch`.
        """
        return None

    def fetch(self, report: CollateReport) -> BatchSamples:
        """Returns the sample ids and padding of a batch that has just been collated, and counts it.

        It serves where the sampler's indices give no ids, as for a stream. `report` is what was
        seen of the batch in the process that collated it.
        """
        raise NotImplementedError

    def shared_settings(self) -> list[bytes]:
        """The seeds, indices and rows that all ranks must have alike, for their shards to fit."""
        return []

    def total(self) -> int | None:
        """After the pass: the count of distinct ids over all ranks, or None if it is unknown."""
        return None

    def total_to_check(self) -> int | None:
        """After the pass: the dataset's length, if a sampler of unknown class seems to shard it.

        That count can expose the sampler's padding. Otherwise it returns None.
        """
        return None

    def shortfall(self, is_exhausted: bool) -> Shortfall | None:
        """Why samples were left out of the batches, given whether the iterator ran to its end."""
        raise NotImplementedError


class WatchedCollate:
    """Calls a loader's collate function, perhaps in a worker, and adds a report to the batch."""

    def __init__(self, loader: Any, finds_order: bool) -> None:
        """Wraps the loader's collate function, to return a report along with each batch.

        With `finds_order`, the report says which sample each row is.
        """
        self.collate, self.finds_order = loader.collate_fn, finds_order
        self._is_given_samples = loader.batch_sampler is not None
        self.stream: Any = None  # an object whose `read` counts the samples taken from the dataset
        self.full_size = 1  # a batch is dropped unless this divides its size, or `stream.read`

    def __call__(self, samples: Any) -> _Collated:
        """Collates the samples, and returns the batch with a report of their count and order.

        The batch is None if drop_last is to leave it out.
        """
        is_list = self._is_given_samples and isinstance(samples, list)
        report = CollateReport(len(samples) if is_list else None)
        if worker := get_worker_info():
            report.worker = worker.id
        if self.stream is not None:
            report.stream_read = self.stream.read
        report.is_dropped = (report.stream_read or report.size or 0) % self.full_size > 0
        if report.is_dropped:
            return _Collated(None, report)
        if not self.finds_order:
            return _Collated(self.collate(samples), report)
        batch, report.order = collate_order.collate_and_find_order(
            self.collate, samples, report.size
        )
        return _Collated(batch, report)


class Watch:
    """Collects the batches that a DataLoader's iterator returns in one pass."""

    def __init__(self, loader: Any, numbering: Numbering, finds_order: bool) -> None:
        """Prepares to record the batches of one pass over a DataLoader, without changing it yet.

        `numbering` gives their samples ids. With `finds_order`, those follow any reordering or
        dropping by the collate function.
        """
        self.loader, self.numbering = loader, numbering
        self.fetched: collections.deque[tuple[Any, BatchSamples]] = collections.deque()
        self.count = 0  # of the batches that were ever in `fetched`
        self.is_starting = self.is_exhausted = self.is_resumed = False
        keeps_order = collate_order.is_known_to_keep_order(loader.collate_fn)
        self._finds_order = finds_order and not keeps_order
        self._needs_reports = self._finds_order or numbering.needs_reports

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """A context manager in which the loader's iterator is patched to report its batches here.

        That is the iterator which the loader makes in the block, or has kept from an earlier pass.
        """
        loader = self.loader
        if getattr(loader, "_initial_iter_for_state_dict", False):
            # torchdata has made this pass's iterator already. This has it make the same anew.
            loader.load_state_dict(loader.state_dict())
        if loader.persistent_workers and loader._iterator is not None:
            self._reuse_workers()
        make_iterator = functools.partial(self._make_iterator, loader._get_iterator)
        self.is_starting = True
        try:
            with self.numbering.starting(), replacing(loader, "_get_iterator", make_iterator):
                yield
        finally:
            self.is_starting = False

    def end(self) -> None:
        """Lets go of the fetched batches, and stops watching an iterator that the loader keeps.

        That would be a cycle, so the loader's workers would outlive it until a garbage collection.
        """
        self.fetched.clear()
        self.numbering.end()
        if getattr(self.loader._iterator, "muster_watch", None) is self:
            self.loader._iterator.muster_watch = None

    def _reuse_workers(self) -> None:
        """Patches the iterator that a loader with persistent workers has kept, to report batches.

        If its workers lack a needed wrapper of the collate function, it discards the iterator
        instead, so that the loader starts new ones.
        """
        iterator = self.loader._iterator
        collate = iterator._collate_fn
        reports = isinstance(collate, WatchedCollate) and collate.finds_order >= self._finds_order
        if self._needs_reports and not reports:
            self.loader._iterator = None
        else:
            self._attach(iterator)

    def _attach(self, iterator: Any) -> None:
        """Patches a DataLoader's iterator to report its indices and batches to this object."""
        if not hasattr(iterator, "muster_watch"):
            iterator.__class__ = _watched_class(iterator.__class__)
        iterator.muster_watch, iterator.muster_drawn = self, {}

    def _make_iterator(self, make: Any) -> Any:
        """Returns `make()`, the loader's new iterator, patched to report its indices and batches.

        The patch is made during its construction, which already starts the workers and draws
        indices. This also notes whether the iterator resumes in the middle of a pass.
        """

        def construct(iterator: Any, loader: Any, *more: Any, **named: Any) -> None:
            """Stands in for _BaseDataLoaderIter.__init__, and runs the original.

            If the iterator is of the watched loader, it then patches it, and if need be its collate
            function, to report each batch.
            """
            original(iterator, loader, *more, **named)
            if loader is self.loader:
                self._attach(iterator)
                self.numbering.begin(False)
                if self._needs_reports:
                    iterator._collate_fn = WatchedCollate(loader, self._finds_order)
                    self.numbering.prepare_iterator(iterator, iterator._collate_fn)

        with _constructing:
            original = _BaseDataLoaderIter.__init__
            _BaseDataLoaderIter.__init__ = construct  # type: ignore[method-assign,assignment]
            try:
                iterator = make()
            finally:
                _BaseDataLoaderIter.__init__ = original  # type: ignore[method-assign]
        self.fetched.clear()  # of what a resumed iterator passed over
        self.is_exhausted, self.is_resumed = False, getattr(iterator, "_num_yielded", 0) > 0
        if self.is_resumed:
            self.numbering.begin(True)
        return iterator

    def add(self, batch: Any, drawn: BatchSamples | None, report: CollateReport) -> None:
        """Queues a batch that the DataLoader has made, with its sample ids and padding.

        `drawn` has those if the sampler's indices gave them, and is otherwise None. `report` is
        what was seen while collating: the ids are put in its row order, or marked as unknown if
        that is. A batch that drop_last leaves out is counted, but not queued.
        """
        known = self.numbering.fetch(report) if drawn is None else drawn
        if report.is_dropped:
            return
        order = report.order
        if isinstance(order, str):
            if known.ids is not None and len(known.ids) > 1:
                known = known._replace(why_unknown=order)
        elif order is not None and known.ids is not None:
            known = known.in_order(order)
        elif order is not None and report.size:
            known = known._replace(dropped=report.size - len(order), size=len(order))
        self.fetched.append((batch, known))
        self.count += 1


@contextlib.contextmanager
def replacing(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Gives an object an attribute of its own for the length of the block."""
    attributes = vars(owner)
    before = {attribute: attributes[attribute]} if attribute in attributes else {}
    attributes[attribute] = value
    try:
        yield
    finally:
        del attributes[attribute]
        attributes.update(before)


@functools.cache
def _watched_class(base: Any) -> type:
    """Makes a subclass of a DataLoader's iterator class that reports its indices and batches.

    It reports them to the object in its attribute `muster_watch`, unless that is None.
    """

    class Watched(base):  # type: ignore[misc]
        """An iterator that returns the same batches as its base class."""

        muster_watch: Watch | None  # None after its pass
        muster_drawn: dict[int, BatchSamples | None]  # by task number, for batches yet to come

        def _reset(self, *arguments: Any, **named: Any) -> None:
            """Restarts the iterator, and stops its reports unless Muster is starting this pass."""
            self.muster_drawn.clear()
            if self.muster_watch and self.muster_watch.is_starting:
                self.muster_watch.numbering.begin(False)
            else:
                self.muster_watch = None
            super()._reset(*arguments, **named)

        def _next_index(self) -> Any:
            """Returns the sampler's next batch of indices, and keeps their ids for `__next__`."""
            indices = super()._next_index()
            if watch := self.muster_watch:
                self.muster_drawn[getattr(self, "_send_idx", 0)] = watch.numbering.draw(indices)
            return indices

        def __next__(self) -> Any:
            """Returns the next batch as the base class would, and reports it to `muster_watch`.

            It strips what the collate function's wrapper has added, and passes over a batch that
            drop_last leaves out. Those batches, and the end of the pass, are reported too.
            """
            while True:
                try:
                    batch, report = super().__next__(), CollateReport()
                except StopIteration:
                    if self.muster_watch:
                        self.muster_watch.is_exhausted = True
                    raise
                finally:
                    # Workers may finish out of order. A task is forgotten once it is returned.
                    done = sorted(self.muster_drawn.keys() - getattr(self, "_task_info", {}).keys())
                    drawn = [self.muster_drawn.pop(task) for task in done]
                if isinstance(batch, _Collated):
                    batch, report = batch
                if self.muster_watch:
                    self.muster_watch.add(batch, drawn[0] if drawn else None, report)
                if not report.is_dropped:
                    return batch

    return Watched
