"""Runs compute_metrics: on rank 0 alone if that will do, and otherwise on every rank."""

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from accelerate.utils import (
    broadcast,
    broadcast_object_list,
    get_data_structure,
    initialize_tensors,
    recursively_apply,
    send_to_device,
)
from transformers.trainer_utils import EvalPrediction, denumpify_detensorize

from muster import Dataset, Table
from muster.huggingface._outputs import Outputs, prediction_members
from muster.huggingface._patching import overriding
from muster.huggingface._steps import Step

# What rank 0 publishes. The second has the metrics under "values", or none if each rank must score.
_LOSS, _METRICS = "loss", "compute_metrics"


def promise_scores(out: Dataset) -> None:
    """On rank 0, before evaluating: makes every rank's result wait for the loss and metrics."""
    out.promise(_LOSS)
    out.promise(_METRICS)


def score(trainer: Any, out: Dataset, on_every_rank: bool) -> tuple[Outputs | None, dict[str, Any]]:
    """Waits for all ranks' rows. Returns the outputs if this rank has read them, and the metrics.

    Rank 0 runs compute_metrics in its own process, since that often holds the trainer or a logger.
    The others run it too if `on_every_rank` is set, or as soon as it uses torch.distributed.
    """
    if trainer.args.process_index == 0:
        return _score_on_rank_0(trainer, out, on_every_rank)
    result = out.result(trainer.muster_timeout)
    if "values" in result[_METRICS]:
        return None, result[_METRICS]["values"]
    outputs = Outputs(result.table(), trainer.args)
    return outputs, _compute(trainer, outputs)


def published_loss(out: Dataset, timeout: float | None) -> float | None:
    """Returns the mean loss that rank 0 computed over all samples, or None if there is none.

    It waits up to `timeout` seconds for the dataset's result.
    """
    loss: float | None = out.result(timeout)[_LOSS].get("loss")
    return loss


def _score_on_rank_0(
    trainer: Any, out: Dataset, on_every_rank: bool
) -> tuple[Outputs, dict[str, Any]]:
    """Waits for all ranks' rows, runs compute_metrics, and returns the outputs and the metrics.

    It sends the other ranks the loss, and the metrics or their error, through the aggregator. If
    `on_every_rank` is set or compute_metrics uses torch.distributed, it sends an empty value in
    place of the metrics, which has the other ranks run compute_metrics too.
    """
    timeout, fetched, unpublished = trainer.muster_timeout, [], {_METRICS}

    def mean_loss(table: Table) -> dict[str, float]:
        """Returns {"loss": the mean loss} of all ranks' rows, which it keeps for later."""
        fetched.append(Outputs(table, trainer.args))
        return fetched[0].loss()

    def publish_once(function: Callable[[Table], Any]) -> None:
        """Sends all ranks the function's value or error as the metrics, on the first call only."""
        if unpublished:
            out.publish(unpublished.pop(), function, timeout)

    call_other_ranks = functools.partial(publish_once, lambda _: {})
    try:
        out.publish(_LOSS, mean_loss, timeout)
        if on_every_rank:
            call_other_ranks()
        with _before_distributed_calls(call_other_ranks):
            metrics = _compute(trainer, fetched[0])
    except BaseException as error:
        if fetched:
            publish_once(functools.partial(_raise, error))
        raise
    publish_once(lambda _: {"values": metrics})
    # The table refers to mean_loss, and so to `fetched`. That cycle would hold the pass's rows.
    return fetched.pop(), metrics


def _raise(error: BaseException, _: Table) -> None:
    """Raises the error, for `publish` to pass on to the other ranks."""
    raise error


def _before_distributed_calls(notify: Callable[[], None]) -> Any:
    """A block in which every function of torch.distributed that uses a group first calls `notify`.

    They all call one of two helpers, so it does not matter how they were imported.
    """
    module = dist.distributed_c10d

    def notify_and_call(function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `notify`, and then returns the function's value."""
        notify()
        return function(*arguments)

    names = "_get_default_group", "_rank_not_in_group"
    helpers = {name: functools.partial(notify_and_call, getattr(module, name)) for name in names}
    return overriding(module, **helpers)


def _compute(trainer: Any, outputs: Outputs) -> dict[str, Any]:
    """What compute_metrics returns for all batches at once, or nothing if it is not to be run."""
    if not trainer.compute_metrics or trainer.args.batch_eval_metrics or not outputs.has_labels():
        return {}
    members = {name: outputs.joined(name) for name in prediction_members(trainer.args)}
    return dict(denumpify_detensorize(trainer.compute_metrics(EvalPrediction(**members)) or {}))


class BatchScorer:
    """Runs compute_metrics on every rank for each batch, as `batch_eval_metrics` asks.

    The outputs are broadcast and never stored, so memory does not grow with the dataset.
    """

    def __init__(self, trainer: Any) -> None:
        """Notes which outputs the trainer's compute_metrics takes."""
        self._trainer, self._members = trainer, prediction_members(trainer.args)
        self._own: dict[str, Any] = {}
        self.metrics: dict[str, Any] = {}  # what the last call returned

    def keep(self, outputs: dict[str, Any]) -> None:
        """Keeps this rank's outputs of the current step, to be broadcast for compute_metrics."""
        self._own = {name: outputs[name] for name in self._members}

    def score_step(self, step: Step, is_last: bool) -> None:
        """Calls compute_metrics on each of a step's batches, in order. It is a collective.

        With `is_last`, the last call asks for the result, which is stored in `metrics`.
        """
        own, self._own = self._own, {}
        for rank in step.reporters:
            batch = self._broadcast(own, rank)
            if batch.get("predictions") is not None and batch.get("label_ids") is not None:
                is_end = is_last and rank == step.reporters[-1]
                value = self._trainer.compute_metrics(
                    EvalPrediction(**batch), compute_result=is_end
                )
                if is_end:
                    self.metrics = denumpify_detensorize(value or {})

    def _broadcast(self, outputs: dict[str, Any], rank: int) -> Any:
        """Broadcasts `rank`'s outputs to all ranks, and returns them on this rank's device."""
        args = self._trainer.args
        if args.process_index != rank:
            outputs = initialize_tensors(broadcast_object_list([None], rank)[0])
        else:
            broadcast_object_list([get_data_structure(outputs)], rank)
        on_device = send_to_device(outputs, args.device)
        return recursively_apply(lambda tensor: broadcast(tensor.contiguous(), rank), on_device)
