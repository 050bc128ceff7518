"""Passes the metrics' values to Lightning's loggers, and to whatever monitors them."""

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from muster import Invalid, MetricError, Result
from muster.adapter import escape, warn
from muster.lightning._loops import loop_of
from muster.lightning._names import value_in_stage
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

    collected: Any = trainer._results
    others = {each.meta.name for each in collected.values() if not each.has_reset}
    values = _values_to_log(trainer, ended, results, others)
    # Lightning keeps old values, so a slice that has no rows now would be monitored at its last.
    for key in _monitors(trainer).keys() & trainer.callback_metrics.keys() - others - values.keys():
        if any(_is_of(key, name) for name in ended.logged_names.values()):
            values[key] = math.nan
    for key, value in values.items():
        # A Python float would be rounded to float32, and a small gain lost.
        exact = torch.tensor(value, dtype=torch.float64, device=module.device)
        # Every rank has the same value. With both flags, Lightning neither syncs nor advises to.
        module.log(
            key, exact, batch_size=1, add_dataloader_idx=False, sync_dist=True, rank_zero_only=True
        )
        ended.logged_keys.append(key)
    if any(escape(key) != key for key in values):
        loop = loop_of(trainer, ended.stage)
        loop._print_results = functools.partial(_print_escaped, type(loop)._print_results)
    ended.reports.extend({} for _ in ended.suffixes[len(ended.reports) :])  # loaders with no batch
    if ended.has_renamed:
        from muster.lightning._renamed import RenamedMetrics  # needs Lightning's PyYAML

        ended.reports[:] = map(RenamedMetrics, ended.reports)
        trainer._logger_connector._callback_metrics = RenamedMetrics(trainer.callback_metrics)


def _print_escaped(print_table: Any, reports: list[dict[str, Any]], stage: str) -> None:
    """Has Lightning print the table of `validate` or `test`, with the slices' labels escaped."""
    print_table([{escape(key): value for key, value in each.items()} for each in reports], stage)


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


def check_monitors(trainer: "Trainer", names: dict[str, str], waits: bool) -> None:
    """Raises Invalid if a callback or scheduler monitors a metric that comes late, or is renamed.

    `names` maps the metrics' names to those that validation logs them under.
    """
    for key, watcher in _monitors(trainer).items():
        for name, logged in names.items():
            if not waits and (_is_of(key, name) or _is_of(key, logged)):
                raise Invalid(
                    f"{type(watcher).__name__} monitors {key!r}, but with wait=False its value "
                    "comes late and would be credited to the wrong weights; give that metric an "
                    "Aggregate that waits"
                )
            if name != logged and _is_of(key, name):
                raise Invalid(
                    f"{type(watcher).__name__} monitors {key!r}, but validation logs {name!r} as "
                    f"{logged!r}; monitor that, or give the Aggregate stages='validate'"
                )


def _monitors(trainer: "Trainer") -> dict[str, Any]:
    """Maps each key that is monitored to a callback or scheduler that monitors it."""
    watchers: list[tuple[Any, Any]] = [(callback, callback) for callback in callbacks(trainer)]
    watchers += [(config.scheduler, config) for config in trainer.lr_scheduler_configs]
    keys = ((getattr(settings, "monitor", None), watcher) for watcher, settings in watchers)
    return {key: watcher for key, watcher in keys if isinstance(key, str)}


def _is_of(key: str, name: str) -> bool:
    """Whether a logged key is that metric's value, or one of its parts or slices."""
    return f"{key}/".startswith(f"{name}/")


def callbacks(trainer: "Trainer") -> list["Callback"]:
    """The trainer's callbacks, an attribute that Lightning's types leave out."""
    return trainer.callbacks  # type: ignore[attr-defined,no-any-return]


def _values_to_log(
    trainer: "Trainer", ended: Pass, results: list[Result], others: Collection[str] = ()
) -> dict[str, float]:
    """Returns the numbers to log for an evaluation's results: values, parts and slices, by key.

    With several loaders, each key ends in "/dataloader_idx_N". `others` are keys that something
    else has logged, which no part, slice or renamed metric may take. A failed metric raises
    MetricError, and rank 0 warns of a NaN that is a metric's whole value or is monitored. In the
    sanity check, a failed metric is left out with a warning, and NaNs get none.
    """
    values, monitored = {}, _monitors(trainer)
    warns = trainer.is_global_zero and not ended.is_sanity_check
    for suffix, result in zip(ended.suffixes, results, strict=True):
        foreign = {key.removesuffix(suffix) for key in others}
        taken = foreign | set(ended.logged_names.values())
        for name, logged in ended.logged_names.items():
            given = result.metrics[name]
            in_stage = value_in_stage(given.value, ended.stage) if ended.renames else given.value
            metric = dataclasses.replace(given, name=logged, value=in_stage)
            ended.has_renamed |= name != logged or in_stage is not given.value
            if metric.error is not None:
                _report_failure(trainer, ended, metric.error)
            elif name == logged or logged not in foreign:
                for key, value in metric.flatten(taken).items():
                    taken.add(key)
                    values[key + suffix] = value
                    if warns and math.isnan(value) and (key == logged or key + suffix in monitored):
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
    for callback in callbacks(trainer) if trainer.state.fn == "fit" else ():
        if getattr(callback, "monitor", None) == key and getattr(callback, "check_finite", False):
            message += (
                f". {type(callback).__name__} will end training because of it; with "
                "check_finite=False it would count as no improvement"
            )
    warn(message)
