"""The stages that Lightning evaluates in, and the loop that runs each."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

STAGES = ("validate", "test", "predict")


def short_name(stage: str) -> str:
    """The stage's name in Lightning's options, such as limit_val_batches."""
    return "val" if stage == "validate" else stage


def loop_of(trainer: "Trainer", stage: str) -> Any:
    """The loop that runs a stage. During `fit`, validation has one of its own."""
    if trainer.state.fn == "fit":
        return trainer.fit_loop.epoch_loop.val_loop
    return getattr(trainer, f"{stage}_loop")
