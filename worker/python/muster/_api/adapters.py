"""The calls that adapters for training frameworks need beside `open`."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from muster._api.dataset import Dataset
from muster._api.opening import open
from muster._base import deadlines
from muster._files import owners, saving
from muster._results.metric_forms import Function, Metrics, split_metrics
from muster._session import current as current_session


class Options(NamedTuple):
    """What check_options returns."""

    metrics: dict[str, str | Function]  # by name
    save: Path | None  # absolute
    timeout: float | None


def check_options(
    metrics: Metrics | None = None,
    save: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Options:
    """Checks an adapter's options as `open` and `result` would, and returns them normalised.

    It makes no connection and no file.
    """
    expressions, functions = split_metrics(metrics)
    if save is not None:
        owners.share_with_children()
    return Options(
        {**dict(expressions), **functions},
        None if save is None else saving.check_format(save),
        None if timeout is None else deadlines.check_timeout(timeout),
    )


def prepare(save: str | os.PathLike[str] | None = None) -> None:
    """Connects to an aggregator ahead of the first open, and checks that `save` can be written.

    Call it where all ranks are present, before training, and give `save` on rank 0 alone.
    """
    current_session()
    if save is not None:
        saving.check_writable(save)


def open_among(ranks: int, name: str, *, stage: str | None = None, **options: Any) -> Dataset:
    """Calls `muster.open` for a trainer with that many ranks, and returns the Dataset.

    A trainer of one rank may run in each process of a larger job. Its dataset is then NAME/rank_N.
    Passes replace each other's `save` file only if they have one `stage`: by default, the name.
    """
    session = current_session()
    own = f"/rank_{session.rank}" if ranks == 1 < session.world_size else ""
    name += own
    if stage and options.get("save") is not None:
        options["save"] = owners.OwnedPath(options["save"], stage + own)
    return open(name, ranks=ranks, **options)
