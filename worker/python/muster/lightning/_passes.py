"""One run of an evaluation loop, as a dataset for each of its loaders."""

import contextlib
import functools
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from muster._api.dataset import Dataset
from muster._api.trainers import open_among
from muster._base.column_types import Array
from muster._base.errors import Error, Incomplete, Invalid, MusterWarning, warn
from muster._convert.cells import simplify
from muster._results.result import Result
from muster._samples.torch_loaders import Samples, why_ids_are_unknown

STAGES = ("validate", "test", "predict")
_LIGHTNINGS_NAME = {"validate": "val", "test": "test", "predict": "predict"}


@dataclass
class Options:
    """What is the same for all of a callback's passes."""

    metrics: dict[str, Any]
    save: str | None
    expect: bool
    for_open: dict[str, Any]
    said: set[str] = field(default_factory=set)

    def say_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            warn(message)

    def path(self, trainer: Any, stage: str, loader: int = 0, loaders: int = 1) -> Path | None:
        if self.save is None:
            return None
        known = {"stage": stage, "epoch": trainer.current_epoch, "step": trainer.global_step}
        try:
            path = Path(self.save.format(loader=loader, **known))
        except (KeyError, IndexError, ValueError) as error:
            raise Invalid(
                f"cannot fill in {self.save!r}; it may hold {{stage}}, {{epoch}}, {{step}} and "
                "{loader}, and other braces must be doubled"
            ) from error
        shares_its_name = loaders > 1 and "{loader" not in self.save
        return path.with_stem(f"{path.stem}-{loader}") if shares_its_name else path


def loop_of(trainer: Any, stage: str) -> Any:
    if trainer.state.fn == "fit":
        return trainer.fit_loop.epoch_loop.val_loop
    return getattr(trainer, f"{stage}_loop")


class Pass:
    def __init__(self, trainer: Any, stage: str, options: Options) -> None:
        self.stage = stage
        self.is_sanity_check: bool = trainer.sanity_checking
        self.epoch: int = trainer.current_epoch
        self.logger_step: int = trainer.fit_loop.epoch_loop._batches_that_stepped

        loop, name = loop_of(trainer, stage), _LIGHTNINGS_NAME[stage]
        combined = loop._combined_loader
        # In its other modes, each step gets a batch of every loader at once.
        loaders = combined.flattened if combined._mode == "sequential" else [combined]
        self.suffixes = [f"/dataloader_idx_{i}" * (len(loaders) > 1) for i in range(len(loaders))]
        # What `validate` and `test` will print and return: a dict for each loader.
        self.reports: list[dict[str, Any]] = getattr(loop, "_logged_outputs", [])
        self.logged_keys: list[str] = []
        limit = getattr(trainer, f"limit_{name}_batches")
        # All ranks must agree on this, so it goes by the settings and not by a shard's length.
        cut_short = self.is_sanity_check or isinstance(limit, int) or limit < 1 or loop.restarting
        self._expects_all = options.expect and not cut_short

        self._feeds: list[_Feed] = []
        for index, loader in enumerate(loaders):
            path = options.path(trainer, stage, index, len(loaders))
            out = open_among(
                trainer.world_size,
                ("sanity" if self.is_sanity_check else name) + self.suffixes[index],
                metrics=options.metrics,
                step=trainer.global_step,
                save=None if self.is_sanity_check else path,
                **options.for_open,
            )
            self._feeds.append(_Feed(out, loader, trainer.world_size, options))

    def push(self, outputs: Any, batch_index: int, loader_index: int) -> None:
        if outputs is None:
            return
        with contextlib.suppress(TypeError):
            outputs = simplify(outputs)
        if not isinstance(outputs, Mapping):
            step = "validation" if self.stage == "validate" else self.stage
            raise Invalid(
                f"{step}_step must return a dict of columns, such as {{'score': ..., 'label': ...}}"
                f"; or leave {self.stage!r} out of Aggregate's stages="
            )
        self._feeds[loader_index].push(outputs, batch_index)

    def finish(self) -> None:
        for feed in self._feeds:
            feed.finish(self._expects_all)

    def abort(self, error: BaseException) -> None:
        for feed in self._feeds:
            with contextlib.suppress(Error):
                feed.out.abort(f"{type(error).__name__}: {error}")

    def done(self) -> bool:
        return all(feed.out.done() for feed in self._feeds)

    def results(self, timeout: float | None) -> list[Result]:
        return [feed.result(timeout) for feed in self._feeds]


class _Feed:
    """One loader's dataset. Where a step returns no ids, it adds those of the sampler."""

    def __init__(self, out: Dataset, loader: Any, ranks: int, options: Options) -> None:
        self.out, self._loader, self._ranks, self._options = out, loader, ranks, options
        self._samples_in_all: int | None = None

    def push(self, columns: Mapping[str, Any], batch_index: int) -> None:
        if "id" in columns or "id" not in self.out._key or self._ids is None:
            self.out.push(columns)
            return
        if "keep" in columns:
            self._samples_in_all = None
        try:
            self.out.push({"id": self._ids[batch_index], **columns})
        except Invalid as error:
            if not re.match(r'column "id" has \d+ rows', str(error)):
                raise
            raise Invalid(
                f"the batch has {len(self._ids[batch_index])} samples but the step returned "
                "another number of rows, so the sampler cannot say which is which; return an "
                "'id' for each row, or give Aggregate key=None to keep them all"
            ) from error

    @functools.cached_property
    def _ids(self) -> list[Array] | None:
        """Lightning has begun to draw from the sampler before any hook runs, so it is replayed."""
        if (unknown := why_ids_are_unknown(self._loader)) is None:
            samples = Samples(self._loader, self._ranks)
            unknown = samples.why_not_replayable()
        if unknown is None and samples.same_on_every_rank:
            unknown = "the loader is not shared out, so an index may mean any rank's sample"
        if unknown is None:
            self._samples_in_all = samples.total
            return samples.replay()
        if self._ranks > 1:
            self._options.say_once(
                f"duplicates cannot be removed, because {unknown}; return an 'id' from the step, "
                "or give Aggregate key=None if no sample is repeated"
            )
        return None

    def finish(self, expects_all: bool) -> None:
        if expects_all and self._samples_in_all is not None and self.out._key == ("id",):
            self.out._expect(self._samples_in_all)
        self.out.finish()

    def result(self, timeout: float | None) -> Result:
        try:
            with warnings.catch_warnings():
                # This has been said once already, with its cause.
                warnings.filterwarnings("ignore", '.*no "id" column was pushed', MusterWarning)
                return self.out.result(timeout)
        except Incomplete as error:
            if error.missing_ids and not error.missing_ranks:
                error.args = (f"{error}; to drop samples on purpose, give Aggregate expect=False",)
            raise
