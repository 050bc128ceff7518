"""Hugging Face's Trainer, with `evaluate` and `predict` pushing where they used to gather.

from muster.huggingface import Trainer  # or: class MyTrainer(TrainerMixin, Seq2SeqTrainer)
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from muster import Dataset, Table
from muster.adapter import Samples, needs_package, open_among

with needs_package("transformers", "muster.huggingface"):
    import transformers
with needs_package("accelerate", "muster.huggingface"):
    import accelerate  # noqa: F401

from muster.huggingface import _outputs

__all__ = ["Trainer", "TrainerMixin"]

_METRICS = "compute_metrics"


class TrainerMixin:
    """Goes before Trainer, or a subclass of it, among a class's bases."""

    # The seconds to wait for other ranks and for compute_metrics, as for `Dataset.result`.
    muster_timeout: float | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """Raises TypeError if Trainer comes before this mixin among the subclass's bases."""
        super().__init_subclass__(**options)
        bases = cls.__mro__
        if transformers.Trainer in bases[: bases.index(TrainerMixin)]:
            raise TypeError(f"put TrainerMixin before Trainer among the bases of {cls.__name__}")

    def evaluation_loop(
        self: Any,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Runs Trainer's loop, pushing each step's outputs to a dataset in place of gathering them.

        Rank 0 runs compute_metrics. Every rank waits, and returns an EvalLoopOutput with those
        metrics. In an evaluation with compute_metrics, only rank 0's has predictions and labels.
        """
        loop: Any = super().evaluation_loop  # type: ignore[misc]
        scores_here, accelerator = self.args.process_index == 0, self.accelerator
        with open_among(self.args.world_size, metric_key_prefix) as out:
            if scores_here:
                out.promise(_METRICS)
            samples = Samples.by_batch(
                dataloader, accelerator.process_index, accelerator.num_processes
            )
            with _pushing_steps(self, out, samples):
                loop_output = loop(
                    dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
                )

        outputs = _publish_metrics(self, out, metric_key_prefix) if scores_here else None
        result = out.result(self.muster_timeout)
        if outputs is None and (description != "Evaluation" or self.compute_metrics is None):
            outputs = _outputs.Outputs(result.table(), self.args)
        scores = result[_METRICS]
        return loop_output._replace(
            predictions=outputs.joined("predictions") if outputs else None,
            label_ids=outputs.joined("label_ids") if outputs else None,
            metrics=scores | loop_output.metrics,
        )


class Trainer(TrainerMixin, transformers.Trainer):
    """transformers.Trainer with the mixin."""


@contextlib.contextmanager
def _pushing_steps(trainer: transformers.Trainer, out: Dataset, samples: Any) -> Iterator[None]:
    """In the block, each prediction step pushes its outputs as one row, and returns none."""
    step, steps, args = trainer.prediction_step, itertools.count(), trainer.args
    keeps_inputs = "inputs" in args.include_for_metrics

    def step_and_push(model: Any, inputs: Any, *more: Any, **named: Any) -> tuple[None, None, None]:
        """Runs Trainer's step, and pushes its outputs as one row, without the padding samples.

        It returns no loss, logits or labels, so that Trainer has nothing to gather.
        """
        size = _outputs.count_samples(inputs, args)
        loss, logits, labels = step(model, inputs, *more, **named)
        ids, padding = samples.batch(next(steps), size)
        if ids is not None and padding < size:
            batch = _outputs.collect(
                trainer, size, loss, logits, labels, inputs if keeps_inputs else None
            )
            out.push_row(_outputs.to_row(batch, size - padding if padding else None), id=ids.item())
        return None, None, None

    # Each of these settings would have Trainer gather at every step.
    with (
        _overriding(args, include_for_metrics=[], average_tokens_across_devices=False),
        _overriding(trainer, prediction_step=step_and_push),
    ):
        yield


@contextlib.contextmanager
def _overriding(owner: object, **values: Any) -> Iterator[None]:
    """Sets attributes of an object for the length of the block."""
    attributes = vars(owner)
    before = {name: attributes[name] for name in values if name in attributes}
    attributes.update(values)
    try:
        yield
    finally:
        for name in values:
            del attributes[name]
        attributes.update(before)


def _publish_metrics(trainer: Any, out: Dataset, prefix: str) -> _outputs.Outputs | None:
    """Waits for all ranks' rows, runs compute_metrics here, and publishes its value to them all.

    Returns the outputs that it fetched. It does not use the evaluator, since compute_metrics often
    holds the trainer, a tokenizer or a logger.
    """
    outputs = None

    def score(table: Table) -> dict[str, Any]:
        """Returns the metrics and loss of the table's rows, and keeps those rows in `outputs`."""
        nonlocal outputs
        outputs = _outputs.Outputs(table, trainer.args)
        return outputs.score(trainer.compute_metrics, prefix)

    out.publish(_METRICS, score, trainer.muster_timeout)
    return outputs
