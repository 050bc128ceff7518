"""A step's outputs as a row, and the rows as what Trainer would have gathered.

A row is a whole batch, because not all that a model returns has an entry for each sample.
"""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainingArguments
from transformers.trainer_pt_utils import nested_concat

from muster import Invalid, Table

_PADDING = -100
# Older releases apply logging_nan_inf_filter only to the training loss.
_FILTERS_LOSSES = (
    "logging_nan_inf_filter" in inspect.unwrap(Trainer.evaluation_loop).__code__.co_names
)


def prediction_members(args: TrainingArguments) -> list[str]:
    """The names of the members of EvalPrediction that compute_metrics is to get."""
    asked_for = {"loss": "losses", "inputs": "inputs"}
    extra = [name for key, name in asked_for.items() if key in args.include_for_metrics]
    return ["predictions", "label_ids", *extra]


def collect(
    trainer: Trainer, samples: int, loss: Any, logits: Any, labels: Any, inputs: Any
) -> dict[str, Any]:
    """A step's outputs as Trainer would keep them, by the names of EvalPrediction's members.

    The logits are preprocessed, and the loss is repeated for each of the `samples`; or, as
    Seq2SeqTrainer has it, for each sample of a full batch.
    """
    if logits is not None and trainer.preprocess_logits_for_metrics is not None:
        logits = trainer.preprocess_logits_for_metrics(logits, labels)
    if inputs is not None and not trainer.args.batch_eval_metrics:
        inputs = inputs[getattr(trainer.model, "main_input_name", "input_ids")]
    if trainer.gather_function == trainer.accelerator.gather:  # which cuts no short batch to size
        samples = trainer.args.eval_batch_size
    losses = None if loss is None else loss.repeat(samples)
    return {"predictions": logits, "label_ids": labels, "losses": losses, "inputs": inputs}


def to_row(batch: dict[str, Any]) -> dict[str, Any]:
    """A batch's outputs as a record for push_row: for each, its arrays and its layout in JSON."""
    row = {}
    for name, value in batch.items():
        if value is not None:
            arrays: dict[str, Any] = {}
            row[name] = {"layout": json.dumps(_take_apart(value, arrays, "at")), **arrays}
    return row


def _take_apart(value: Any, arrays: dict[str, Any], place: str) -> Any:
    """Moves the arrays of a model's output into `arrays`, by names that begin with `place`.

    Returns its layout: None for None, and otherwise a pair of its kind and what that holds.
    """
    if value is None:
        return None
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        inside = [(k, _take_apart(v, arrays, f"{place}_{n}")) for n, (k, v) in enumerate(items)]
        kind = (
            "dict" if isinstance(value, Mapping) else "list" if isinstance(value, list) else "tuple"
        )
        return kind, inside
    is_scalar = torch.is_tensor(value) and not value.ndim
    arrays[place] = value[None] if is_scalar else value  # a table would give a Python number
    return "scalar" if is_scalar else "array", place


def _put_together(layout: Any, arrays: dict[str, Any]) -> Any:
    """Restores a model's output from its layout and its arrays."""
    if layout is None:
        return None
    kind, inside = layout
    if kind in ("array", "scalar"):
        return arrays[inside] if kind == "array" else arrays[inside].reshape(())
    items = {key: _put_together(item, arrays) for key, item in inside}
    return items if kind == "dict" else (list if kind == "list" else tuple)(items.values())


def _concatenate(batches: list[Any]) -> Any:
    """Joins batches as Trainer does, padding with -100, but by halves, which copies far less.

    An output that is None in all of them stays None. Raises Invalid if only some have it.
    """
    first = batches[0]
    if len(batches) == 1 or all(batch is None for batch in batches):
        return first
    if len({None if batch is None else _members(batch) for batch in batches}) > 1:
        raise Invalid(
            "the model returned an output for some batches and None or nothing for others, so it "
            "cannot be joined; return it for all, name it in ignore_keys, or set "
            "eval_do_concat_batches=False"
        )
    if isinstance(first, dict):
        return {key: _concatenate([batch[key] for batch in batches]) for key in first}
    if isinstance(first, list | tuple):
        return type(first)(_concatenate(list(parts)) for parts in zip(*batches, strict=True))
    half = len(batches) // 2
    return nested_concat(
        _concatenate(batches[:half]), _concatenate(batches[half:]), padding_index=_PADDING
    )


def _members(output: Any) -> frozenset[Any]:
    """The keys of a dict, or the indices of a list or tuple. An array has none."""
    if isinstance(output, list | tuple):
        return frozenset(range(len(output)))
    return frozenset(output if isinstance(output, dict) else ())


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
        filters = _FILTERS_LOSSES and self._args.logging_nan_inf_filter
        if filters and (finite := np.isfinite(losses)).any():
            losses = losses[finite]
        return {"loss": losses.mean().item()}

    def _batches(self, name: str) -> list[Any]:
        """Fetches an output, such as "losses", in NumPy form: an item for each batch with it."""
        column = self._table[name] if name in self._table else ()  # noqa: SIM401
        return [_put_together(json.loads(b["layout"]), b) for b in column if b is not None]
