"""Hugging Face's Trainer, with `evaluate` and `predict` pushing where they used to gather.

from muster.huggingface import Trainer  # or: class MyTrainer(TrainerMixin, Seq2SeqTrainer)
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from muster._api.dataset import Dataset
from muster._api.trainers import open_among
from muster._base import deadlines as _waiting
from muster._base.errors import Error, require, to_message
from muster._convert import metric_json as _values
from muster._results.table import Table

_transformers = require("transformers", "muster.huggingface")
require("accelerate", "muster.huggingface")

from muster._samples.accelerate_loaders import Place, deal  # noqa: E402
from muster.huggingface import _outputs  # noqa: E402

__all__ = ["Trainer", "TrainerMixin"]

_METRICS = "compute_metrics"


class TrainerMixin:
    """Goes before Trainer, or a subclass of it, among a class's bases."""

    # The seconds to wait for other ranks and for compute_metrics, as for `Dataset.result`.
    muster_timeout: float | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        bases = cls.__mro__
        if _transformers.Trainer in bases[: bases.index(TrainerMixin)]:
            raise TypeError(f"put TrainerMixin before Trainer among the bases of {cls.__name__}")

    def evaluation_loop(
        self: Any,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Runs Trainer's own loop, but with steps that leave it nothing to gather."""
        loop: Any = super().evaluation_loop  # type: ignore[misc]
        scores_here = self.args.process_index == 0
        with open_among(self.args.world_size, metric_key_prefix) as out:
            if scores_here:
                out._promise(_METRICS)
            with _pushing(self, out, deal(dataloader, self.accelerator)):
                bare = loop(
                    dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
                )

        outputs = _score(self, out, metric_key_prefix) if scores_here else None
        result = out.result(self.muster_timeout)
        if outputs is None and (description != "Evaluation" or self.compute_metrics is None):
            outputs = _outputs.Outputs(result.table(), self.args)
        scores = result[_METRICS]
        return bare._replace(
            predictions=outputs.joined("predictions") if outputs else None,
            label_ids=outputs.joined("label_ids") if outputs else None,
            metrics=scores | bare.metrics,
        )


class Trainer(TrainerMixin, _transformers.Trainer):  # type: ignore[misc,name-defined]
    """transformers.Trainer with the mixin."""


@contextlib.contextmanager
def _pushing(trainer: Any, out: Dataset, place: Place) -> Iterator[None]:
    step, steps, args = trainer.prediction_step, itertools.count(), trainer.args
    keeps_inputs = "inputs" in args.include_for_metrics

    def step_and_push(model: Any, inputs: Any, *more: Any, **named: Any) -> tuple[None, None, None]:
        samples = _outputs.count_samples(inputs, args)
        loss, logits, labels = step(model, inputs, *more, **named)
        number, real = place(next(steps), samples)
        if real:
            batch = _outputs.collect(
                trainer, samples, loss, logits, labels, inputs if keeps_inputs else None
            )
            out.push_row(_outputs.to_row(batch, real if real < samples else None), id=number)
        return None, None, None

    # Each of these settings would have Trainer gather at every step.
    with (
        _overriding(args, include_for_metrics=[], average_tokens_across_devices=False),
        _overriding(trainer, prediction_step=step_and_push),
    ):
        yield


@contextlib.contextmanager
def _overriding(owner: object, **values: Any) -> Iterator[None]:
    attributes = vars(owner)
    before = {name: attributes[name] for name in values if name in attributes}
    attributes.update(values)
    try:
        yield
    finally:
        for name in values:
            del attributes[name]
        attributes.update(before)


def _score(trainer: Any, out: Dataset, prefix: str) -> _outputs.Outputs:
    """Computes the metrics for all ranks.

    Not in the evaluator, since compute_metrics often holds the trainer, a tokenizer or a logger.
    """
    wait = functools.partial(out._wait, unpublished=True)
    sealed = _waiting.patiently(wait, _waiting.seconds(trainer.muster_timeout))
    try:
        outputs = _outputs.Outputs(Table(sealed, sealed.summary()), trainer.args)
        scores = _values.dumps(outputs.score(trainer.compute_metrics, prefix))
        _values.publish(sealed, _METRICS, scores)
    except BaseException as error:
        with contextlib.suppress(Error):
            sealed.publish(_METRICS, error=to_message(f"{_METRICS} failed on rank 0: {error!r}"))
        raise
    return outputs
