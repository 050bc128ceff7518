"""Getting values to Lightning's loggers, and to whatever monitors them."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from muster._base.errors import Invalid, MetricError, require, warn
from muster._results.result import Result
from muster.lightning._passes import Pass


def log_now(trainer: Any, module: Any, ended: Pass, results: list[Result]) -> None:
    torch = require("torch", "muster.lightning")
    for key, value in _values(trainer, ended, results).items():
        # Every rank has the same value, so Lightning's advice to sync it would only add a wait.
        advice = f"It is recommended to use `self.log({key!r}, ..., sync_dist=True)`"
        warnings.filterwarnings("ignore", re.escape(advice))
        # A Python float would be rounded to float32, and a small gain lost.
        exact = torch.tensor(value, dtype=torch.float64, device=module.device)
        module.log(key, exact, batch_size=1, add_dataloader_idx=False)
        ended.logged_keys.append(key)
    ended.reports.extend({} for _ in ended.suffixes[len(ended.reports) :])  # loaders with no batch


def keep_loaders_apart(ended: Pass) -> None:
    """Lightning copies what is logged at the end of a pass into every loader's report.

    It prints them without the suffixes, so each column would show the last loader's value.
    """
    for report, suffix in zip(ended.reports, ended.suffixes, strict=False):
        for key in ended.logged_keys:
            if not key.endswith(suffix):
                report.pop(key, None)


def log_late(trainer: Any, ended: Pass, results: list[Result]) -> None:
    """Goes straight to the loggers, since `log` would file the values under the present step."""
    values = _values(trainer, ended, results)
    for logger in trainer.loggers if values and not ended.is_sanity_check else ():
        logger.log_metrics({**values, "epoch": ended.epoch}, step=ended.logger_step)
        logger.save()


def refuse_monitors(trainer: Any, names: Iterable[str]) -> None:
    watchers = [(callback, callback) for callback in trainer.callbacks]
    watchers += [(config.scheduler, config) for config in trainer.lr_scheduler_configs]
    for watcher, settings in watchers:
        key = getattr(settings, "monitor", None)
        if isinstance(key, str) and any(f"{key}/".startswith(f"{name}/") for name in names):
            raise Invalid(
                f"{type(watcher).__name__} monitors {key!r}, but with wait=False its value comes "
                "late and would be credited to the wrong weights; give that metric an Aggregate "
                "that waits"
            )


def _values(trainer: Any, ended: Pass, results: list[Result]) -> dict[str, float]:
    values = {}
    for suffix, result in zip(ended.suffixes, results, strict=True):
        for name, metric in result.metrics.items():
            if metric.error is not None:
                _report_failure(trainer, ended, metric.error)
                continue
            for key, value in _scalars(name, metric.value):
                values[key + suffix] = value
                if math.isnan(value) and trainer.is_global_zero and not ended.is_sanity_check:
                    _explain_nan(trainer, key + suffix, result.step, metric.note)
    return values


def _scalars(key: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping):
        for part, inner in value.items():
            yield from _scalars(f"{key}/{part}", inner)
    elif isinstance(value, int | float):
        yield key, float(value)


def _report_failure(trainer: Any, ended: Pass, error: str) -> None:
    if not ended.is_sanity_check:
        raise MetricError(error)
    if trainer.is_global_zero:
        warn(f"in the sanity check, which may have too few rows for it, {error}")


def _explain_nan(trainer: Any, key: str, step: int, note: str) -> None:
    message = f"{key!r} is undefined at step {step}, and is logged as NaN"
    message += f": {note}" if note else ""
    for callback in trainer.callbacks if trainer.state.fn == "fit" else ():
        if getattr(callback, "monitor", None) == key and getattr(callback, "check_finite", False):
            message += (
                f". {type(callback).__name__} will end training because of it; with "
                "check_finite=False it would count as no improvement"
            )
    warn(message)
