"""Passes the metrics' values to Lightning's loggers, and to whatever monitors them."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from muster import Invalid, MetricError, Result
from muster.adapter import warn
from muster.lightning._passes import Pass

if TYPE_CHECKING:
    from lightning.pytorch import Callback, LightningModule, Trainer


def log_now(
    trainer: "Trainer", module: "LightningModule", ended: Pass, results: list[Result]
) -> None:
    """Logs an evaluation's metrics by `module.log`, so checkpoints and early stopping see them.

    It records their keys in `ended`. For a loader that had no batch, it adds an empty dict to the
    list that `validate` and `test` return.
    """
    import torch

    for key, value in _values_to_log(trainer, ended, results).items():
        # A Python float would be rounded to float32, and a small gain lost.
        exact = torch.tensor(value, dtype=torch.float64, device=module.device)
        # Every rank has the same value. With both flags, Lightning neither syncs nor advises to.
        module.log(
            key, exact, batch_size=1, add_dataloader_idx=False, sync_dist=True, rank_zero_only=True
        )
        ended.logged_keys.append(key)
    ended.reports.extend({} for _ in ended.suffixes[len(ended.reports) :])  # loaders with no batch


def separate_loader_reports(ended: Pass) -> None:
    """Leaves each loader only its own metrics, in the dicts that `validate` and `test` return.

    Lightning copies what is logged at the end of a loop into every loader's dict, and prints them
    without their "/dataloader_idx_N", so each column would show the last loader's value.
    """
    for report, suffix in zip(ended.reports, ended.suffixes, strict=False):
        for key in ended.logged_keys:
            if not key.endswith(suffix):
                report.pop(key, None)


def log_late(trainer: "Trainer", ended: Pass, results: list[Result]) -> None:
    """Writes an earlier pass's metrics straight to the loggers, at that pass's step and epoch.

    `module.log` would use the present step. A sanity check is not logged.
    """
    values = _values_to_log(trainer, ended, results)
    for logger in trainer.loggers if values and not ended.is_sanity_check else ():
        logger.log_metrics({**values, "epoch": ended.epoch}, step=ended.logger_step)
        logger.save()


def refuse_monitors(trainer: "Trainer", names: Iterable[str]) -> None:
    """Raises Invalid if a callback or a scheduler monitors any of these metrics."""
    watchers: list[tuple[Any, Any]] = [(callback, callback) for callback in _callbacks(trainer)]
    watchers += [(config.scheduler, config) for config in trainer.lr_scheduler_configs]
    for watcher, settings in watchers:
        key = getattr(settings, "monitor", None)
        if isinstance(key, str) and any(f"{key}/".startswith(f"{name}/") for name in names):
            raise Invalid(
                f"{type(watcher).__name__} monitors {key!r}, but with wait=False its value comes "
                "late and would be credited to the wrong weights; give that metric an Aggregate "
                "that waits"
            )


def _callbacks(trainer: "Trainer") -> list["Callback"]:
    """The trainer's callbacks, an attribute that Lightning's types leave out."""
    return trainer.callbacks  # type: ignore[attr-defined,no-any-return]


def _values_to_log(trainer: "Trainer", ended: Pass, results: list[Result]) -> dict[str, float]:
    """Returns the numbers to log for an evaluation's results, by their metrics' names.

    With several loaders, each name ends in "/dataloader_idx_N". A failed metric raises MetricError,
    and rank 0 warns of NaNs. In the sanity check, a failed metric is left out with a warning, and
    NaNs get none.
    """
    values = {}
    for suffix, result in zip(ended.suffixes, results, strict=True):
        for metric in result.metrics.values():
            if metric.error is not None:
                _report_failure(trainer, ended, metric.error)
                continue
            for key, value in metric.flatten().items():
                values[key + suffix] = value
                if math.isnan(value) and trainer.is_global_zero and not ended.is_sanity_check:
                    _warn_of_nan(trainer, key + suffix, result.step, metric.note)
    return values


def _report_failure(trainer: "Trainer", ended: Pass, error: str) -> None:
    """Raises a metric's error as a MetricError or, in the sanity check, only warns on rank 0."""
    if not ended.is_sanity_check:
        raise MetricError(error)
    if trainer.is_global_zero:
        message = f"in the sanity check, which may have too few rows for it, {error}"
        warn(message)


def _warn_of_nan(trainer: "Trainer", key: str, step: int, note: str) -> None:
    """Warns that a value is NaN, and of any callback that will stop training because of that."""
    message = f"{key!r} is undefined at step {step}, and is logged as NaN"
    message += f": {note}" if note else ""
    for callback in _callbacks(trainer) if trainer.state.fn == "fit" else ():
        if getattr(callback, "monitor", None) == key and getattr(callback, "check_finite", False):
            message += (
                f". {type(callback).__name__} will end training because of it; with "
                "check_finite=False it would count as no improvement"
            )
    warn(message)
