"""A step's outputs as a row, and the rows as what Trainer would have gathered.

A row is a whole batch, because not all that a model returns has an entry for each sample.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainingArguments
from transformers.trainer_pt_utils import nested_concat

from muster import Table

_PADDING = -100


def prediction_members(args: TrainingArguments) -> list[str]:
    """The names of the members of EvalPrediction that compute_metrics is to get."""
    asked_for = {"loss": "losses", "inputs": "inputs"}
    extra = [name for key, name in asked_for.items() if key in args.include_for_metrics]
    return ["predictions", "label_ids", *extra]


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


def to_row(batch: dict[str, Any]) -> dict[str, Any]:
    """A batch's outputs as a record for push_row."""
    return {name: _encode(value) for name, value in batch.items() if value is not None}


def _encode(value: Any) -> Any:
    """Makes each dict, list or tuple in a model's output into {kind: {key: item}}, for pushing.

    A 0-d tensor becomes 1-d.
    """
    if isinstance(value, Mapping):
        return {"dict": {key: _encode(item) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: {index: _encode(item) for index, item in enumerate(value)}}
    return torch.atleast_1d(value) if torch.is_tensor(value) else value


def _decode(value: Any) -> Any:
    """Restores the dicts, lists and tuples of a model's output from {kind: {key: item}} form."""
    if not isinstance(value, dict):
        return value
    kind, inside = next((kind, inside) for kind, inside in value.items() if inside is not None)
    items = {key: _decode(item) for key, item in inside.items() if item is not None}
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
        """Refers to a table that has a row for each batch. It fetches no rows."""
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

    def has_labels(self) -> bool:
        """Whether the batches have both predictions and labels."""
        return "predictions" in self._table and "label_ids" in self._table

    def loss(self) -> dict[str, float]:
        """Returns {"loss": the mean loss over all samples}, or {} if no batch has a loss.

        With logging_nan_inf_filter, losses that are not finite are left out, unless none is finite.
        """
        if not (batches := self._batches("losses")):
            return {}
        losses = np.concatenate(batches)
        if self._args.logging_nan_inf_filter and (finite := np.isfinite(losses)).any():
            losses = losses[finite]
        return {"loss": losses.mean().item()}

    def _batches(self, name: str) -> list[Any]:
        """Fetches an output, such as "losses", in NumPy form: an item for each batch with it."""
        column = self._table[name] if name in self._table else ()  # noqa: SIM401
        return [_decode(batch) for batch in column if batch is not None]
