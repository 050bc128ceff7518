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
        """A context manager for the time in which the loader makes its iterator and first batch."""
        yield

    def prepare_iterator(self, iterator: Any, collate: "WatchedCollate") -> None:
        """Changes a new iterator, and its collate function, before any worker gets them."""

    def begin(self, is_resumed: bool) -> None:
        """Resets the counts for a new iterator. `is_resumed` says that it starts in mid-pass."""

    def end(self) -> None:
        """Is called when the pass has ended, or was abandoned."""

    def draw(self, indices: Any) -> BatchSamples | None:
        """Records the indices that the sampler has just yielded, and returns their ids and padding.

        Returns None if those are known only after collating, from `fetch`.
        """
        return None

    def fetch(self, report: CollateReport) -> BatchSamples:
        """Records a collated batch for which `draw` returned None; returns its ids and padding."""
        raise NotImplementedError

    def shared_settings(self) -> list[bytes]:
        """The seeds, indices and rows that all ranks must have alike, for their shards to fit."""
        return []

    def total(self) -> int | None:
        """After the pass: the count of distinct ids over all ranks, or None if it is unknown."""
        return None

    def total_to_check(self) -> int | None:
        """After the pass: the count of samples, if an unknown sampler gave this rank its share."""
        return None

    def shortfall(self, is_exhausted: bool) -> Shortfall | None:
        """Why samples were left out of the batches, given whether the iterator ran to its end."""
        raise NotImplementedError


class WatchedCollate:
    """Calls a loader's collate function, perhaps in a worker, and adds a report to the batch."""

    def __init__(self, loader: Any, finds_order: bool) -> None:
        """Wraps the loader's collate function. With `finds_order`, reports have the rows' order."""
        self.collate, self.finds_order = loader.collate_fn, finds_order
        self._is_given_samples = loader.batch_sampler is not None
        self.stream: Any = None  # an object whose `read` counts the samples taken from the dataset
        self.full_size = 1  # a batch is dropped unless this divides its size, or `stream.read`

    def __call__(self, samples: Any) -> _Collated:
        """Returns the batch of these samples with its report, or no batch if it is dropped."""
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
        """Keeps the loader, and touches nothing until `starting`.

        With `finds_order`, ids follow any reordering or dropping by the collate function.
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
        """Watches the iterator that the loader makes in the block, or kept from an earlier pass."""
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
        """Watches the loader's persistent iterator, or drops it if its workers cannot report."""
        iterator = self.loader._iterator
        collate = iterator._collate_fn
        reports = isinstance(collate, WatchedCollate) and collate.finds_order >= self._finds_order
        if self._needs_reports and not reports:
            self.loader._iterator = None
        else:
            self._attach(iterator)

    def _attach(self, iterator: Any) -> None:
        """Has an iterator tell this object of all that it draws and returns from now on."""
        if not hasattr(iterator, "muster_watch"):
            iterator.__class__ = _watched_class(iterator.__class__)
        iterator.muster_watch, iterator.muster_drawn = self, {}

    def _make_iterator(self, make: Any) -> Any:
        """Returns `make()`, the loader's new iterator, which is watched from its construction on.

        Its constructor starts the workers and draws ahead, so it is too late to watch afterwards.
        """

        def construct(iterator: Any, loader: Any, *more: Any, **named: Any) -> None:
            """Runs the constructor of torch's iterators, and watches one of this loader."""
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
        """Appends a collated batch to `fetched` with its ids and padding, unless it is dropped.

        `drawn` is what Numbering.draw returned for it. The ids are put in the report's row order,
        or marked as unknown if that order is.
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
    """A subclass of one of torch's or torchdata's iterators that reports to its `muster_watch`."""

    class Watched(base):  # type: ignore[misc]
        """An iterator that returns the same batches as its base class."""

        muster_watch: Watch | None  # None after its pass
        muster_drawn: dict[int, BatchSamples | None]  # by task number, for batches yet to come

        def _reset(self, *arguments: Any, **named: Any) -> None:
            """Restarts the iterator, and detaches its Watch unless this is in `Watch.starting`."""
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
            """Returns the next batch that is not dropped, without the CollateReport that it has.

            It tells the Watch of every batch and its report, dropped or not, and of the end.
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
