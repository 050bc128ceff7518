"""One run of an evaluation loop, as a dataset for each of its loaders."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster import Dataset, Error, Incomplete, Invalid, Result
from muster.adapter import Samples, as_columns, open_among, warn

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

STAGES = ("validate", "test", "predict")
_LIGHTNING_PREFIXES = {"validate": "val", "test": "test", "predict": "predict"}


@dataclass
class Options:
    """What is the same for all of a callback's passes."""

    metrics: dict[str, Any]
    save: str | None
    expect: bool
    open_options: dict[str, Any]
    warned: set[str] = field(default_factory=set)

    def warn_once(self, message: str) -> None:
        if message not in self.warned:
            self.warned.add(message)
            warn(message)

    def path(
        self, trainer: "Trainer", stage: str, loader: int = 0, loaders: int = 1
    ) -> Path | None:
        """The file for one loader's rows: `save` with its placeholders filled in, or None if unset.

        With several loaders and no {loader}, the stem gains "-N". Raises Invalid for a bad
        placeholder.
        """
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


def loop_of(trainer: "Trainer", stage: str) -> Any:
    """The loop that runs a stage. During `fit`, validation has one of its own."""
    if trainer.state.fn == "fit":
        return trainer.fit_loop.epoch_loop.val_loop
    return getattr(trainer, f"{stage}_loop")


class Pass:
    """Opens a dataset for each loader of the loop that is about to run."""

    def __init__(self, trainer: "Trainer", stage: str, options: Options) -> None:
        """Opens a dataset for each of the stage's loaders, and notes the present epoch and step."""
        self.stage = stage
        self.is_sanity_check: bool = trainer.sanity_checking
        self.epoch: int = trainer.current_epoch
        self.logger_step: int = trainer.fit_loop.epoch_loop._batches_that_stepped

        loop, name = loop_of(trainer, stage), _LIGHTNING_PREFIXES[stage]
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

        self._datasets: list[_LoaderDataset] = []
        for index, loader in enumerate(loaders):
            path = options.path(trainer, stage, index, len(loaders))
            out = open_among(
                trainer.world_size,
                ("sanity" if self.is_sanity_check else name) + self.suffixes[index],
                metrics=options.metrics,
                step=trainer.global_step,
                save=None if self.is_sanity_check else path,
                **options.open_options,
            )
            self._datasets.append(_LoaderDataset(out, loader, trainer.world_size, options))

    def push(self, outputs: Any, batch_index: int, loader_index: int) -> None:
        """Pushes what a step returned, if anything, to its loader's dataset.

        Raises Invalid if that is not a dict of columns.
        """
        if outputs is None:
            return
        try:
            columns = as_columns(outputs)
        except Invalid as error:
            step = "validation" if self.stage == "validate" else self.stage
            raise Invalid(
                f"{step}_step must return a dict of columns, such as {{'score': ..., 'label': ...}}"
                f"; or leave {self.stage!r} out of Aggregate's stages="
            ) from error
        self._datasets[loader_index].push(columns, batch_index)

    def finish(self) -> None:
        """Finishes each loader's dataset. Unless the pass was cut short, a row per sample is due.

        With expect=False, no count of rows is expected.
        """
        for dataset in self._datasets:
            dataset.finish(self._expects_all)

    def abort(self, error: BaseException) -> None:
        """Aborts every loader's dataset with the error, so that the other ranks stop waiting."""
        for dataset in self._datasets:
            with contextlib.suppress(Error):
                dataset.out.abort(f"{type(error).__name__}: {error}")

    def done(self) -> bool:
        """Whether `results` would return without waiting."""
        return all(dataset.out.done() for dataset in self._datasets)

    def results(self, timeout: float | None) -> list[Result]:
        """Waits for each loader's result."""
        return [dataset.result(timeout) for dataset in self._datasets]


class _LoaderDataset:
    """One loader's dataset. Where a step returns no ids, it adds those of the sampler."""

    def __init__(self, out: Dataset, loader: Any, ranks: int, options: Options) -> None:
        self.out, self._loader, self._ranks, self._options = out, loader, ranks, options
        self._expected_rows: int | None = None
        self._drops_rows = False

    def push(self, columns: Mapping[str, Any], batch_index: int) -> None:
        """Pushes one step's columns, with the sampler's ids if they have none.

        When it adds ids, it notes the sampler's total, and whether "keep" drops rows, for `finish`.
        """
        needs_ids = "id" in self.out.key and "id" not in columns
        ids = self._samples.batch(batch_index).ids if needs_ids else None
        if ids is None:
            self.out.push(columns)
            return
        self._expected_rows = self._samples.total
        self._drops_rows |= "keep" in columns
        try:
            self.out.push({"id": ids, **columns})
        except Invalid as error:
            if not error.column_lengths:
                raise
            raise Invalid(
                f"the batch has {len(ids)} samples but the step returned another number of rows, "
                "so the sampler cannot say which is which; return an 'id' for each row, or give "
                "Aggregate key=None to keep them all"
            ) from error

    @functools.cached_property
    def _samples(self) -> Samples:
        """The loader's sample ids, by a replay of its sampler. Warns once if they are unknown.

        It has to be a replay, since Lightning begins to draw from the sampler before any hook runs.
        """
        samples = Samples.replay(self._loader, self._ranks)
        if samples.why_unknown and self._ranks > 1:
            self._options.warn_once(
                f"duplicates cannot be removed, because {samples.why_unknown}; return an 'id' from "
                "the step, or give Aggregate key=None if no sample is repeated"
            )
        return samples

    def finish(self, expects_all: bool) -> None:
        """Tells the aggregator that this rank has no more rows for the loader.

        With `expects_all`, it first has the dataset expect a row for each sample, if the sampler's
        ids are the key and no rows were dropped on purpose.
        """
        one_row_each = expects_all and self.out.key == ("id",) and not self._drops_rows
        if one_row_each and self._expected_rows is not None:
            self.out.expect(self._expected_rows)
        self.out.finish()

    def result(self, timeout: float | None) -> Result:
        """Waits for the dataset's result. An error of missing rows also suggests expect=False."""
        try:
            return self.out.result(timeout)
        except Incomplete as error:
            if error.missing_ids and not error.missing_ranks:
                error.args = (f"{error}; to drop samples on purpose, give Aggregate expect=False",)
            raise
