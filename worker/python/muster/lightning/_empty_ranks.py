"""Keeps a rank that has no batches in step with the others."""

import functools
from typing import TYPE_CHECKING, Any

from muster.lightning._loops import loop_of

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


def keep_hooks_running(trainer: "Trainer", stage: str) -> None:
    """Patches the stage's loop so that its hooks run even on a rank whose loaders are empty.

    Lightning would skip the loop, and that rank would neither finish the dataset nor log the
    metric. So its limit is raised to one batch, which the loader then fails to give.
    """
    loop = loop_of(trainer, stage)
    if trainer.world_size > 1:
        loop.setup_data = functools.partial(_set_up_data, loop)


def _set_up_data(loop: Any) -> None:
    """Runs the loop's own setup_data, and then raises each loader's limit to at least one batch."""
    type(loop).setup_data(loop)
    limits = loop._max_batches if hasattr(loop, "_max_batches") else loop.max_batches
    limits[:] = [max(limit, 1) for limit in limits]


def sync_buffers_now(trainer: "Trainer") -> None:
    """Makes DDP's broadcast of its buffers now, while all ranks are present.

    DDP would make it in the first forward of the pass, which a rank with no batches never reaches.
    Without it the ranks would score with different BatchNorm statistics.
    """
    from torch.nn.parallel import DistributedDataParallel

    model = trainer.strategy.model
    model = getattr(model, "_orig_mod", model)  # inside torch.compile
    if isinstance(model, DistributedDataParallel) and model.will_sync_module_buffers():
        model._sync_buffers()
        model.require_forward_param_sync = False
