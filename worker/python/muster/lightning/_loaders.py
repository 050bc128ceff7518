"""Has Lightning's loops draw their batches through Samples, so that each sample is known."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from muster.adapter import BatchSamples, Samples
from muster.lightning import _wrapped_samplers
from muster.lightning._loops import loop_of, short_name

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


def record_batches(trainer: "Trainer", stage: str, timeout: float | None) -> None:
    """Patches the stage's loop to record each batch's samples, through RecordedLoaders.

    A pass that is resumed from a checkpoint then also runs all its batches.
    """
    loop_of(trainer, stage).reset = functools.partial(_reset_loop, trainer, stage, timeout)


def recorded_loaders(loop: Any) -> list["RecordedLoader"]:
    """The loaders that a Lightning loop is iterating, in the wrappers that record their samples."""
    return list(loop._combined_loader._iterator.iterables)


def _reset_loop(trainer: "Trainer", stage: str, timeout: float | None) -> None:
    """Replaces an evaluation loop's `reset`: runs it with loaders that record their samples.

    First it zeroes the loop's batch progress, and waits up to `timeout` for the ranks to agree on
    the order of any sampler that Lightning has wrapped.
    """
    loop, name = loop_of(trainer, stage), short_name(stage)
    # After a resume, Lightning would begin at the first batch again, yet stop short by as many
    # batches as the interrupted pass had run.
    loop.batch_progress.reset_on_run()

    combined = loop._combined_loader
    loaders = combined.flattened
    limit = getattr(trainer, f"limit_{name}_batches")
    recorded = [
        RecordedLoader(loader, trainer.world_size, trainer.sanity_checking or _cuts(limit, loader))
        for loader in loaders
    ]
    for each in recorded if trainer.world_size > 1 else ():
        each.agree_on_order(trainer, f"{name}/sampler", timeout)
    combined.flattened = recorded
    try:
        type(loop).reset(loop)
    finally:
        combined.flattened = loaders


def _cuts(limit: float, loader: Any) -> bool:
    """Whether a limit_*_batches may end a loader early, here or on a rank with one batch more."""
    if isinstance(limit, float):
        return limit < 1
    try:
        return limit <= len(loader)
    except (TypeError, NotImplementedError):
        return True


class RecordedLoader:
    """Stands in for a loader during one pass, and keeps what is known of each batch it gives."""

    def __init__(self, loader: Any, ranks: int, is_cut_short: bool) -> None:
        """Wraps the loader. `is_cut_short` says that a batch limit may end the pass early."""
        self._loader, self._ranks = loader, ranks
        self.is_cut_short = is_cut_short
        self.samples = Samples(loader, ranks)
        self.drawn: list[BatchSamples] = []
        self.ranks_disagree = False  # on which samples there are
        self._wrapper: Any = None  # Lightning's, once its order is agreed on
        self._has_begun = False
        self._rest: Iterator[Any] = iter(())  # of `samples`

    def __getattr__(self, name: str) -> Any:
        """The loader's attribute of that name, such as the sampler whose epoch Lightning sets."""
        return getattr(self._loader, name)

    def __len__(self) -> int:
        """The loader's count of batches."""
        return len(self._loader)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as the plain loader. A spawned worker may be sent the whole trainer."""
        return copy.copy, (self._loader,)

    def __iter__(self) -> Iterator[Any]:
        """Iterates the loader, and appends each batch's sample ids and padding to `drawn`.

        On later calls, made when Lightning cycles a short loader, all samples count as padding.
        """
        if self._has_begun:
            return _Batches(map(_as_repeat, Samples(self._loader, self._ranks)), self.drawn)
        self._has_begun = True
        pairs = _draw_in_agreed_order(self.samples, self._wrapper)
        if not self.is_cut_short:
            self._rest = pairs
        return _Batches(pairs, self.drawn)

    def agree_on_order(self, trainer: "Trainer", name: str, timeout: float | None) -> None:
        """If Lightning shards the user's sampler, makes its indices' order the same on all ranks.

        It waits up to `timeout` for the ranks, which compare them in a dataset called `name`. It
        sets `ranks_disagree` if their samplers have different samples.
        """
        if (wrapper := _wrapped_samplers.find_wrapper(self._loader)) is not None:
            self.ranks_disagree = not _wrapped_samplers.agree_on_order(
                trainer, wrapper, name, timeout
            )
            self._wrapper = wrapper

    def end(self) -> None:
        """Tries to read one more batch, so that `samples` learns whether the loader had more.

        Lightning goes by lengths, which an iterable dataset may lack or understate. It does nothing
        on a second call, or if `is_cut_short`.
        """
        rest, self._rest = self._rest, iter(())
        next(rest, None)


def _draw_in_agreed_order(samples: Samples[Any], wrapper: Any) -> Iterator[Any]:
    """Yields each batch with its sample ids, keeping the order that the ranks have agreed on.

    `wrapper` is Lightning's wrapper of the user's sampler, which would reshuffle; or None.
    """
    pairs = iter(samples)
    with contextlib.nullcontext() if wrapper is None else _wrapped_samplers.order_kept(wrapper):
        first = list(itertools.islice(pairs, 1))
    while first:
        yield first.pop()
    yield from pairs


def _as_repeat(pair: tuple[Any, BatchSamples]) -> tuple[Any, BatchSamples]:
    """Returns a (batch, its sample ids and padding) pair with every sample marked as padding."""
    batch, known = pair
    return batch, known._replace(padding=np.ones(1 if known.ids is None else len(known.ids), bool))


class _Batches(Iterator[Any]):
    """An iterator of the batches of a Samples, which appends what is known of each to a list."""

    def __init__(self, pairs: Iterator[Any], drawn: list[BatchSamples]) -> None:
        """Wraps an iterator of (batch, its sample ids and padding), to yield only the batches.

        The rest of each pair is appended to `drawn`.
        """
        self._pairs, self._drawn = pairs, drawn

    def __next__(self) -> Any:
        """Returns the next batch, and records its sample ids and padding in the shared list."""
        batch, known = next(self._pairs)
        self._drawn.append(known)
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as an empty iterator, much as Lightning leaves out a DataLoader's."""
        return iter, ((),)
