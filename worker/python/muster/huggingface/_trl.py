"""Makes the averages that TRL's trainers log, such as DPO's rewards, those of one process.

TRL gathers in each step, notes a mean, and logs the mean of those means, which thus depends on the
count of ranks. Here each batch's means are taken alone, and travel in its row.
"""

import collections
import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from muster import Table
from muster.huggingface._patching import overriding

COLUMN = "trl_means"

# The trainers whose steps need nothing of another rank's batch. GRPO's, for one, do.
_MODULES = {f"trl.trainer.{name}_trainer" for name in ("dpo", "kto", "reward", "sft")}


def _notes_means(trainer: Any) -> bool:
    """Whether this is a DPO, KTO, reward or SFT trainer of TRL's that has `_metrics["eval"]`."""
    is_known = any(base.__module__ in _MODULES for base in type(trainer).__mro__)
    return is_known and "eval" in getattr(trainer, "_metrics", ())


@contextlib.contextmanager
def taking_means(trainer: Any, row: dict[str, Any]) -> Iterator[None]:
    """Around one step of a TRL trainer: puts the batch's means, such as rewards, into `row`.

    In the block TRL neither gathers from other ranks nor records those means itself. For any other
    trainer it does nothing.
    """
    if not _notes_means(trainer):
        yield
        return
    accelerator, means = trainer.accelerator, collections.defaultdict[str, list[float]](list)
    names = "gather", "gather_for_metrics"
    gathers = {name: _skipped_by_trl(getattr(accelerator, name)) for name in names}
    with (
        overriding(accelerator, **gathers),
        overriding(trainer, _metrics=trainer._metrics | {"eval": means}),
    ):
        yield
    row[COLUMN] = json.dumps(means, default=float)


def _skipped_by_trl(gather: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a gather so that TRL's own calls get their value back, as in one process."""

    def gather_unless_trl(*values: Any, **named: Any) -> Any:
        """Gathers, or returns the first argument if TRL is the caller."""
        is_trl = sys._getframe(1).f_globals.get("__name__") in _MODULES
        return values[0] if is_trl else gather(*values, **named)

    return gather_unless_trl


def restore_means(trainer: Any, table: Table) -> None:
    """Gives a TRL trainer the per-batch means, such as rewards, that all ranks have pushed.

    They go into its `_metrics["eval"]` in the batches' order, for its `log` to average.
    """
    for means in table[COLUMN] if COLUMN in table else ():  # noqa: SIM401
        for name, values in json.loads(means or "{}").items():
            trainer._metrics["eval"][name] += values
