"""Keeps a rank that has no batches in step with the others."""

import functools
from typing import Any

from muster._base.errors import require
from muster.lightning._passes import loop_of


def keep_in_the_loop(trainer: Any, stage: str) -> None:
    """Lightning skips the loop, hooks and all, on a rank whose loaders have a length of 0.

    That rank would neither finish the dataset nor log the metric. So its limit is raised to one
    batch, which the loader then fails to give.
    """
    loop = loop_of(trainer, stage)
    if trainer.world_size > 1:
        loop.setup_data = functools.partial(_set_up_data, loop)


def _set_up_data(loop: Any) -> None:
    type(loop).setup_data(loop)
    limits = loop._max_batches if hasattr(loop, "_max_batches") else loop.max_batches
    limits[:] = [max(limit, 1) for limit in limits]


def sync_buffers_now(trainer: Any) -> None:
    """DDP broadcasts its buffers in the first forward of a pass, which an empty rank never makes.

    This is that same broadcast, moved to where all ranks are. Without it they would score with
    different BatchNorm statistics.
    """
    parallel = require("torch.nn.parallel", "muster.lightning")
    model = trainer.strategy.model
    model = getattr(model, "_orig_mod", model)  # inside torch.compile
    if isinstance(model, parallel.DistributedDataParallel) and model.will_sync_module_buffers():
        model._sync_buffers()
        model.require_forward_param_sync = False
