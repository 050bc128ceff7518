"""Hugging Face's Trainer, with `evaluate` and `predict` pushing where they used to gather.

from muster.huggingface import Trainer  # or: class MyTrainer(TrainerMixin, Seq2SeqTrainer)
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from muster import Dataset
from muster.adapter import needs_package, open_among

with needs_package("transformers", "muster.huggingface"):
    import transformers
with needs_package("accelerate", "muster.huggingface"):
    import accelerate  # noqa: F401

from muster.huggingface import _outputs, _scoring, _trl
from muster.huggingface._loaders import keeping_last_batch, keeping_streams_whole
from muster.huggingface._pass import Pass
from muster.huggingface._patching import overriding

__all__ = ["Trainer", "TrainerMixin"]


class TrainerMixin:
    """Goes before Trainer, or a subclass of it, among a class's bases."""

    # The seconds to wait for other ranks and for compute_metrics, as for `Dataset.result`.
    muster_timeout: float | None = None
    _last_unnamed_dataset: Any = None  # that get_eval_dataloader was asked for

    def __init_subclass__(cls, **options: Any) -> None:
        """Raises TypeError if Trainer comes before this mixin among the subclass's bases."""
        super().__init_subclass__(**options)
        bases = cls.__mro__
        if transformers.Trainer in bases[: bases.index(TrainerMixin)]:
            raise TypeError(f"put TrainerMixin before Trainer among the bases of {cls.__name__}")

    def get_eval_dataloader(self: Any, *arguments: Any, **named: Any) -> Any:
        """Returns Trainer's loader for `evaluate`, with a stream sharded by batch and not by file.

        It first drops a loader that Trainer has cached for another dataset.
        """
        self._forget_other_loader(arguments[0] if arguments else named.get("eval_dataset"))
        with keeping_streams_whole(self.accelerator):
            return super().get_eval_dataloader(*arguments, **named)  # type: ignore[misc]

    def _forget_other_loader(self: Any, dataset: Any) -> None:
        """Drops the loader that Trainer keeps for persistent workers, if it is another dataset's.

        Trainer keeps one for all unnamed datasets, so each would get the first one's metrics.
        """
        if isinstance(dataset, str):
            return
        dataset = self.eval_dataset if dataset is None else dataset
        if dataset is not self._last_unnamed_dataset:
            kept = getattr(self, "_eval_dataloaders", {}).pop("eval", None)
            prepared = self.accelerator._dataloaders  # which would keep its workers alive
            prepared[:] = [loader for loader in prepared if loader is not kept]
        self._last_unnamed_dataset = dataset

    def get_test_dataloader(self: Any, *arguments: Any, **named: Any) -> Any:
        """Returns Trainer's loader for `predict`, with a stream sharded by batch, not by file."""
        with keeping_streams_whole(self.accelerator):
            return super().get_test_dataloader(*arguments, **named)  # type: ignore[misc]

    def evaluation_loop(
        self: Any,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Runs Trainer's loop, pushing each step's outputs to a dataset in place of gathering them.

        Every rank waits for the others, and returns an EvalLoopOutput with the metrics. In an
        evaluation with compute_metrics, it may have predictions and labels only on rank 0.
        """
        loop: Any = super().evaluation_loop  # type: ignore[misc]
        args, is_evaluation = self.args, description == "Evaluation"
        by_batch = args.batch_eval_metrics and self.compute_metrics is not None
        scorer = _scoring.BatchScorer(self) if by_batch else None
        stores_outputs = not (args.batch_eval_metrics and is_evaluation)
        with open_among(args.world_size, metric_key_prefix) as out, keeping_last_batch(dataloader):
            name = f"{out.name}/{out.step}/{out.generation}"
            batches = Pass(dataloader, self, name, scorer.score_step if scorer else None)
            if args.process_index == 0:
                _scoring.promise_scores(out)
            with _pushing_steps(self, out, batches, scorer, stores_outputs):
                loop_output = loop(
                    batches, description, prediction_loss_only, ignore_keys, metric_key_prefix
                )
            self.callback_handler.eval_dataloader = dataloader

        # compute_metrics may run a sharded model, whose collectives can bypass torch.distributed.
        outputs, metrics = _scoring.score(self, out, on_every_rank=batches.makes_collectives)
        table = out.result(self.muster_timeout).table()
        if outputs is None and (not is_evaluation or self.compute_metrics is None):
            outputs = _outputs.Outputs(table, args)
        _trl.restore_means(self, table)

        prefix = f"{metric_key_prefix}_"
        metrics = dict(scorer.metrics if scorer else metrics)
        if (loss := _scoring.published_loss(out, self.muster_timeout)) is not None:
            metrics[f"{prefix}loss"] = loss
        metrics |= loop_output.metrics
        # Last, as in Trainer, so that a "loss" from compute_metrics replaces the model's.
        for key in [key for key in metrics if not key.startswith(prefix)]:
            metrics[prefix + key] = metrics.pop(key)
        return loop_output._replace(
            predictions=outputs.joined("predictions") if outputs else None,
            label_ids=outputs.joined("label_ids") if outputs else None,
            metrics=metrics,
            num_samples=batches.total_samples,
        )


class Trainer(TrainerMixin, transformers.Trainer):
    """transformers.Trainer with the mixin."""


@contextlib.contextmanager
def _pushing_steps(
    trainer: transformers.Trainer,
    out: Dataset,
    batches: Pass,
    scorer: _scoring.BatchScorer | None,
    stores_outputs: bool,
) -> Iterator[None]:
    """In the block, the trainer's prediction_step pushes its outputs to `out` as one row.

    It returns none to Trainer. The row has the loss and, with `stores_outputs`, the other outputs.
    `scorer`, which runs compute_metrics batch by batch, gets them all. After the block, `out` is
    told which samples to expect, and how many rows if `batches` ran to its end.
    """
    predict, args = trainer.prediction_step, trainer.args
    keeps_inputs = "inputs" in args.include_for_metrics

    def predict_and_push(model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        """Runs prediction_step, and pushes its outputs unless the batch copies another rank's.

        During the loop it returns no loss, logits or labels, so that Trainer has nothing to gather.
        """
        if (step := batches.step) is None:  # a subclass's own call, before or after the loop
            return predict(model, inputs, *more, **named)
        row = {"id": step.batch.number}
        with _trl.taking_means(trainer, row):
            loss, logits, labels = predict(model, inputs, *more, **named)
        outputs = _outputs.collect(
            trainer, step.batch.samples, loss, logits, labels, inputs if keeps_inputs else None
        )
        if not step.is_spare:
            stored = outputs if stores_outputs else {"losses": outputs["losses"]}
            out.push_row(row | _outputs.to_row(stored))
            if scorer:
                scorer.keep(outputs)
        return None, None, None

    # Each of these settings would have Trainer gather at every step.
    with (
        overriding(args, include_for_metrics=[], average_tokens_across_devices=False),
        overriding(trainer, prediction_step=predict_and_push),
        contextlib.closing(batches),
    ):
        yield
    out.expect_samples(batches.digest)
    if batches.total_batches is not None:
        out.expect(batches.total_batches)
