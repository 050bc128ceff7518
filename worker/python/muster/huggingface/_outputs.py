"""A step's outputs as a row, and the rows as what Trainer would have gathered.

A row is a whole batch, because not all that a model returns has an entry for each sample.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainingArguments
from transformers.trainer_pt_utils import find_batch_size, nested_concat
from transformers.trainer_utils import EvalPrediction, denumpify_detensorize

from muster import Table

_PADDING = -100


def count_samples(inputs: Any, args: TrainingArguments) -> int:
    """The count of samples in a batch of inputs or, if they do not show it, eval_batch_size."""
    return int(find_batch_size(inputs) or args.eval_batch_size)


def collect(
    trainer: Trainer, samples: int, loss: Any, logits: Any, labels: Any, inputs: Any
) -> dict[str, Any]:
    """A step's outputs as Trainer would keep them, by the names of EvalPrediction's members.

    The logits are preprocessed, and the loss is repeated for each of the `samples`.
    """
    if logits is not None and trainer.preprocess_logits_for_metrics is not None:
        logits = trainer.preprocess_logits_for_metrics(logits, labels)
    if inputs is not None and not trainer.args.batch_eval_metrics:
        inputs = inputs[getattr(trainer.model, "main_input_name", "input_ids")]
    losses = None if loss is None else loss.repeat(samples)
    return {"predictions": logits, "label_ids": labels, "losses": losses, "inputs": inputs}


def to_row(batch: dict[str, Any], samples: int | None) -> dict[str, Any]:
    """A batch's outputs as a record for push_row, of only the first `samples` if that is given."""
    return {name: _encode(value, samples) for name, value in batch.items() if value is not None}


def _encode(value: Any, samples: int | None) -> Any:
    """Makes each dict, list or tuple into {kind: {key: item}}, so that _decode can restore it.

    Each tensor is cut to its first `samples` entries, unless that is None.
    """
    if isinstance(value, Mapping):
        return {"dict": {key: _encode(item, samples) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: {index: _encode(item, samples) for index, item in enumerate(value)}}
    return torch.atleast_1d(value)[:samples] if torch.is_tensor(value) else value


def _decode(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Restores the containers that _encode replaced, and passes each array through `convert`."""
    if not isinstance(value, dict):
        return convert(value) if isinstance(value, np.ndarray) else value
    kind, inside = next((kind, inside) for kind, inside in value.items() if inside is not None)
    items = {key: _decode(item, convert) for key, item in inside.items() if item is not None}
    if kind == "dict":
        return items
    ordered = [items[index] for index in sorted(items, key=int)]
    return ordered if kind == "list" else tuple(ordered)


def _concatenate(batches: list[Any]) -> Any:
    """Joins batches as Trainer does, padding with -100, but by halves, which copies far less."""
    if len(batches) == 1:
        return batches[0]
    half = len(batches) // 2
    return nested_concat(
        _concatenate(batches[:half]), _concatenate(batches[half:]), padding_index=_PADDING
    )


class Outputs:
    """The batches of all ranks, in the order that one process would have made them."""

    def __init__(self, table: Table, args: TrainingArguments) -> None:
        self._table, self._args = table, args
        self._joined: dict[str, Any] = {}

    def joined(self, name: str) -> Any:
        """The named output of all batches, concatenated, or None if no batch has it.

        Without eval_do_concat_batches it is a list of batches. It is fetched only once.
        """
        if name not in self._joined:
            batches = self._batches(name)
            joins = batches and self._args.eval_do_concat_batches
            self._joined[name] = _concatenate(batches) if joins else batches or None
        return self._joined[name]

    def score(self, compute_metrics: Any, prefix: str) -> dict[str, Any]:
        """Runs any compute_metrics, and returns its metrics and the mean loss, as PREFIX_name."""
        metrics: dict[str, Any] = {}
        if compute_metrics and "predictions" in self._table and "label_ids" in self._table:
            run = self._score_by_batch if self._args.batch_eval_metrics else self._score_at_once
            metrics = denumpify_detensorize(run(compute_metrics) or {})
        if batches := self._batches("losses"):
            losses = np.concatenate(batches)
            if self._args.logging_nan_inf_filter and (finite := np.isfinite(losses)).any():
                losses = losses[finite]
            metrics[f"{prefix}_loss"] = losses.mean().item()
        return {f"{prefix}_{key.removeprefix(f'{prefix}_')}": v for key, v in metrics.items()}

    @functools.cached_property
    def _prediction_members(self) -> list[str]:
        """The names of the members of EvalPrediction that compute_metrics is to get."""
        asked_for = {"loss": "losses", "inputs": "inputs"}
        extra = [name for key, name in asked_for.items() if key in self._args.include_for_metrics]
        return ["predictions", "label_ids", *extra]

    def _score_at_once(self, compute_metrics: Any) -> Any:
        """Calls compute_metrics once, on the outputs of all batches."""
        return compute_metrics(
            EvalPrediction(**{n: self.joined(n) for n in self._prediction_members})
        )

    def _score_by_batch(self, compute_metrics: Any) -> Any:
        """Calls compute_metrics on each batch, for `batch_eval_metrics`. Returns the last value."""
        to_tensor = functools.partial(torch.tensor, device=self._args.device)
        for count, row in enumerate(self._table, 1):
            batch = {name: _decode(row.get(name), to_tensor) for name in self._prediction_members}
            is_last = count == len(self._table)
            metrics = compute_metrics(EvalPrediction(**batch), compute_result=is_last)
        return metrics

    def _batches(self, name: str) -> list[Any]:
        """Fetches an output, such as "losses", in NumPy form: an item for each batch with it."""
        column = self._table[name] if name in self._table else ()  # noqa: SIM401
        return [_decode(batch, np.asarray) for batch in column if batch is not None]
