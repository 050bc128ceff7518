"""A step's outputs as a row, and the rows as what Trainer would have gathered.

A row is a whole batch, because not all that a model returns has an entry for each sample.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from muster._base.errors import require
from muster._results.table import Table

_torch = require("torch", "muster.huggingface")
_nested = require("transformers.trainer_pt_utils", "muster.huggingface")
_utils = require("transformers.trainer_utils", "muster.huggingface")

_PADDING = -100


def count_samples(inputs: Any, args: Any) -> int:
    return int(_nested.find_batch_size(inputs) or args.eval_batch_size)


def collect(
    trainer: Any, samples: int, loss: Any, logits: Any, labels: Any, inputs: Any
) -> dict[str, Any]:
    """What Trainer would keep of a step, by the names that EvalPrediction has for it."""
    if logits is not None and trainer.preprocess_logits_for_metrics is not None:
        logits = trainer.preprocess_logits_for_metrics(logits, labels)
    if inputs is not None and not trainer.args.batch_eval_metrics:
        inputs = inputs[getattr(trainer.model, "main_input_name", "input_ids")]
    losses = None if loss is None else loss.repeat(samples)
    return {"predictions": logits, "label_ids": labels, "losses": losses, "inputs": inputs}


def to_row(batch: dict[str, Any], samples: int | None) -> dict[str, Any]:
    """`samples` cuts the batch short."""
    return {name: _encode(value, samples) for name, value in batch.items() if value is not None}


def _encode(value: Any, samples: int | None) -> Any:
    """Each container becomes a dict, inside another that names its kind."""
    if isinstance(value, Mapping):
        return {"dict": {key: _encode(item, samples) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: {index: _encode(item, samples) for index, item in enumerate(value)}}
    return _torch.atleast_1d(value)[:samples] if _torch.is_tensor(value) else value


def _decode(value: Any, convert: Callable[[Any], Any]) -> Any:
    if not isinstance(value, dict):
        return convert(value) if isinstance(value, np.ndarray) else value
    kind, inside = next((kind, inside) for kind, inside in value.items() if inside is not None)
    items = {key: _decode(item, convert) for key, item in inside.items() if item is not None}
    if kind == "dict":
        return items
    ordered = [items[index] for index in sorted(items, key=int)]
    return ordered if kind == "list" else tuple(ordered)


def _concatenate(batches: list[Any]) -> Any:
    """By halves, since adding one batch at a time would copy the first ones over and over."""
    if len(batches) == 1:
        return batches[0]
    half = len(batches) // 2
    return _nested.nested_concat(
        _concatenate(batches[:half]), _concatenate(batches[half:]), padding_index=_PADDING
    )


class Outputs:
    """The batches of all ranks, in the order that one process would have made them."""

    def __init__(self, table: Table, args: Any) -> None:
        self._table, self._args = table, args
        self._joined: dict[str, Any] = {}

    def joined(self, name: str) -> Any:
        if name not in self._joined:
            batches = self._batches(name)
            joins = batches and self._args.eval_do_concat_batches
            self._joined[name] = _concatenate(batches) if joins else batches or None
        return self._joined[name]

    def score(self, compute_metrics: Any, prefix: str) -> dict[str, Any]:
        """The metrics and the loss, named as Trainer names them."""
        metrics: dict[str, Any] = {}
        if compute_metrics and "predictions" in self._table and "label_ids" in self._table:
            run = self._score_by_batch if self._args.batch_eval_metrics else self._score_at_once
            metrics = _utils.denumpify_detensorize(run(compute_metrics) or {})
        if batches := self._batches("losses"):
            losses = np.concatenate(batches)
            if self._args.logging_nan_inf_filter and (finite := np.isfinite(losses)).any():
                losses = losses[finite]
            metrics[f"{prefix}_loss"] = losses.mean().item()
        return {f"{prefix}_{key.removeprefix(f'{prefix}_')}": v for key, v in metrics.items()}

    @functools.cached_property
    def _wanted(self) -> list[str]:
        asked_for = {"loss": "losses", "inputs": "inputs"}
        extra = [name for key, name in asked_for.items() if key in self._args.include_for_metrics]
        return ["predictions", "label_ids", *extra]

    def _score_at_once(self, compute_metrics: Any) -> Any:
        return compute_metrics(_utils.EvalPrediction(**{n: self.joined(n) for n in self._wanted}))

    def _score_by_batch(self, compute_metrics: Any) -> Any:
        to_tensor = functools.partial(_torch.tensor, device=self._args.device)
        for count, row in enumerate(self._table, 1):
            batch = {name: _decode(row.get(name), to_tensor) for name in self._wanted}
            is_last = count == len(self._table)
            metrics = compute_metrics(_utils.EvalPrediction(**batch), compute_result=is_last)
        return metrics

    def _batches(self, name: str) -> list[Any]:
        column = self._table[name] if name in self._table else ()  # noqa: SIM401
        return [_decode(batch, np.asarray) for batch in column if batch is not None]
