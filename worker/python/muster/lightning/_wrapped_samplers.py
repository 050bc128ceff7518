"""Makes the ranks agree on the order of a sampler that Lightning shares out.

Lightning has each rank run the user's sampler by itself, and take every nth index. If the ranks'
orders differ, as with a sampler that shuffles, some samples are seen twice and others never.
"""

import contextlib
import hashlib
import pickle
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from muster.adapter import open_among

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


def find_wrapper(loader: Any) -> Any:
    """Lightning's wrapper around the loader's own sampler, or None if it has none."""
    for owner in (loader, getattr(loader, "batch_sampler", None)):
        sampler = getattr(owner, "sampler", None)
        if hasattr(getattr(sampler, "dataset", None), "_sampler_list"):
            return sampler
    return None


def agree_on_order(trainer: "Trainer", wrapper: Any, name: str, timeout: float | None) -> bool:
    """Runs the user's sampler for the coming loop, and gives its indices one order on all ranks.

    `wrapper` is Lightning's DistributedSamplerWrapper around it. This waits for all ranks, which
    compare digests in a dataset called `name`. An order that they already share is kept. Returns
    False if their samplers gave different indices altogether, and otherwise True.
    """
    step = trainer.global_step
    with open_among(trainer.world_size, name, step=step, key=None) as out:
        if trainer.state.fn in ("fit", "predict"):  # as Lightning is about to
            epochs: Any = trainer.fit_loop.epoch_progress.current
            wrapper.set_epoch(epochs.processed)
        wrapper.dataset.reset()
        indices = wrapper.dataset._sampler_list
        pickles = [_pickle_index(index) for index in indices]
        out.push(order=_digest(pickles), indices=_digest(sorted(pickles)))
    ranks = out.result(timeout).table()
    if len(set(ranks["indices"])) > 1:
        return False
    if len(set(ranks["order"])) > 1:
        indices.sort(key=_pickle_index)
        random.Random(wrapper.seed + step).shuffle(indices)  # limit_*_batches takes the first ones
    return True


def _pickle_index(index: Any) -> bytes:
    """Bytes that are equal for equal indices. A tensor's own pickle would hold its address."""
    return pickle.dumps(index.tolist() if hasattr(index, "tolist") else index)


def _digest(pickles: list[bytes]) -> str:
    """A short text that is equal for equal lists."""
    return hashlib.sha256(b"".join(pickles)).hexdigest()


@contextlib.contextmanager
def order_kept(wrapper: Any) -> Iterator[None]:
    """In the block, Lightning's sampler wrapper keeps its indices, and does not draw new ones."""
    wrapper.dataset.reset = lambda: None
    try:
        yield
    finally:
        del wrapper.dataset.reset
