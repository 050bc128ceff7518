"""One run of an evaluation loop, as a dataset for each of its loaders."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster import Dataset, Error, Invalid, MetricError, Result
from muster.adapter import BatchSamples, CombinedSamples, as_columns, count_rows, open_among
from muster.lightning._loaders import RecordedLoader, recorded_loaders
from muster.lightning._loops import loop_of, short_name
from muster.lightning._row_order import OrderCheck

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_SAMPLERS_DISAGREE = (
    "the loader's sampler has other samples on each rank, and only a part of each "
    "rank's is taken, so some would be left out. If it is sharded already, give the Trainer "
    "use_distributed_sampler=False; if it draws at random, give it a generator with one seed on "
    "all ranks. To leave samples out on purpose, pass expect=False"
)
_BATCHES_COMPARED_ON_GPU = 16  # at the start of a pass. Each comparison waits for the GPU.


def _describe(error: BaseException) -> str:
    """The error's type and message, as the reason for an abort."""
    return f"{type(error).__name__}: {error}"


@dataclass
class Options:
    """What is the same for all of a callback's passes."""

    metrics: dict[str, Any]
    save: str | None
    expect: bool
    renames: bool  # whether what names the other stage is logged under this one's name
    open_options: dict[str, Any]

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
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            raise Invalid(
                f"cannot fill in {self.save!r}; it may hold {{stage}}, {{epoch}}, {{step}} and "
                "{loader}, and other braces must be doubled"
            ) from error
        shares_its_name = loaders > 1 and path == Path(self.save.format(loader=loader + 1, **known))
        return path.with_stem(f"{path.stem}-{loader}") if shares_its_name else path

    def open(self, trainer: "Trainer", name: str, save: Path | None) -> Dataset:
        """Opens the dataset of that name for the trainer's ranks, at its present step."""
        options = {"metrics": self.metrics, "save": save, **self.open_options}
        stage = getattr(trainer.state.fn, "value", None)  # which tells fit from validate
        step = trainer.global_step
        return open_among(trainer.world_size, name, stage=stage, step=step, **options)

    def open_and_abort(self, trainer: "Trainer", name: str, error: BaseException) -> None:
        """After this rank has failed to open a dataset: tries a simpler open, and aborts it.

        That leaves out the file and the Python metrics, and any Error is ignored. The other ranks
        may have opened the dataset; they would wait, and take this rank's next evaluation for this
        one.
        """
        expressions = {key: text for key, text in self.metrics.items() if isinstance(text, str)}
        with contextlib.suppress(Error):
            replace(self, metrics=expressions).open(trainer, name, None).abort(_describe(error))


class Pass:
    """One run of an evaluation loop, with a dataset for each of its loaders."""

    def __init__(
        self, trainer: "Trainer", stage: str, options: Options, logged_names: dict[str, str]
    ) -> None:
        """Opens a dataset for each loader of the stage's loop, and notes the epoch and step.

        Loaders that are read side by side share one. If an open fails, it aborts them all.
        `logged_names` maps the metrics that are to be logged to their names in this stage.
        """
        self.stage, self.logged_names = stage, logged_names
        self.renames = options.renames
        self.has_renamed = False  # whether a value has been logged under a new name
        self.is_sanity_check: bool = trainer.sanity_checking
        self.epoch: int = trainer.current_epoch
        self.logger_step: int = trainer.fit_loop.epoch_loop._batches_that_stepped

        loop = loop_of(trainer, stage)
        loaders = recorded_loaders(loop)
        if options.expect and any(loader.ranks_disagree for loader in loaders):
            raise Invalid(_SAMPLERS_DISAGREE)
        # In its other modes, each step gets a batch of every loader at once.
        is_sequential = loop._combined_loader._mode == "sequential"
        groups = [[loader] for loader in loaders] if is_sequential else [loaders]
        self.suffixes = [f"/dataloader_idx_{i}" * (len(groups) > 1) for i in range(len(groups))]
        # What `validate` and `test` will print and return: a dict for each loader.
        self.reports: list[dict[str, Any]] = getattr(loop, "_logged_outputs", [])
        self.logged_keys: list[str] = []

        name = "sanity" if self.is_sanity_check else short_name(stage)
        names = [name + suffix for suffix in self.suffixes]
        self._datasets: list[_LoaderDataset] = []
        try:
            for index, group in enumerate(groups):
                path = options.path(trainer, stage, index, len(groups))
                out = options.open(trainer, names[index], None if self.is_sanity_check else path)
                self._datasets.append(_LoaderDataset(out, group, options.expect, stage))
        except BaseException as error:
            self.abort(error)
            for unopened in names[len(self._datasets) :]:
                options.open_and_abort(trainer, unopened, error)
            raise

    def push(self, outputs: Any, batch: Any, batch_index: int, loader_index: int) -> None:
        """Pushes what a step returned, if anything, to its loader's dataset.

        Raises Invalid if that is not a dict of columns.
        """
        try:
            columns = None if outputs is None else as_columns(outputs)
        except Invalid as error:
            step = "validation" if self.stage == "validate" else self.stage
            raise Invalid(
                f"{step}_step must return a dict of columns, such as {{'score': ..., 'label': ...}}"
                f"; or leave {self.stage!r} out of Aggregate's stages="
            ) from error
        if loader_index > 0:  # so that the workers of the one before do not linger
            self._datasets[loader_index - 1].end_loaders()
        try:
            self._datasets[loader_index].push(columns, batch, batch_index)
        except MetricError:
            if self.stage != "predict":  # whose rows may well lack the metrics' labels
                raise

    def finish(self) -> None:
        """Tells the aggregator that this rank has no more rows for any loader."""
        for dataset in self._datasets:
            dataset.end_loaders()
            dataset.out.finish()

    def abort(self, error: BaseException) -> None:
        """Aborts every loader's dataset with the error, so that the other ranks stop waiting."""
        for dataset in self._datasets:
            with contextlib.suppress(Error):
                dataset.out.abort(_describe(error))

    def done(self) -> bool:
        """Whether `results` would return without waiting."""
        return all(dataset.out.done() for dataset in self._datasets)

    def results(self, timeout: float | None) -> list[Result]:
        """Waits for each loader's result."""
        return [dataset.out.result(timeout) for dataset in self._datasets]

    def partial_results(self) -> list[Result]:
        """The rows that each loader's dataset has so far, or no results if they cannot be read."""
        try:
            return [dataset.out.peek() for dataset in self._datasets]
        except Error:
            return []


class _LoaderDataset:
    """The dataset of one loader, or of several of which each step gets a batch at once."""

    def __init__(
        self, out: Dataset, loaders: list[RecordedLoader], expect: bool, stage: str
    ) -> None:
        """Prepares to push steps' outputs to `out`, with the sample ids of the loaders' batches.

        With `expect`, a missing sample is an error, unless a batch limit may end a loader early.
        `stage` is "validate", "test" or "predict".
        """
        self.out, self._loaders = out, loaders
        self._order = OrderCheck(trusts_names=stage != "predict")
        self._batches = 0  # of each loader, that the steps so far have had
        parts = [loader.samples for loader in loaders]
        self._combined = CombinedSamples(parts) if len(parts) > 1 else None
        expect = expect and not any(loader.is_cut_short for loader in loaders)
        out.track(self._combined or parts[0], expect=expect)

    def push(self, columns: dict[str, Any] | None, batch: Any, batch_index: int) -> None:
        """Pushes a step's columns, if it has any, as the rows of the batches up to that index.

        A step that takes `dataloader_iter` may have drawn any number of batches. Raises Invalid if
        the rows are seen to be in another order than `batch` has, and so would get the wrong ids.
        """
        first = self._batches
        self._batches = min(batch_index + 1, max(len(each.drawn) for each in self._loaders))
        indices = range(first, self._batches)
        rows = count_rows(columns) if columns and self._combined and len(indices) == 1 else None
        known = [self._samples_of_batch(index, rows) for index in indices]
        self.out.begin_batch(*known)
        if columns is not None:
            if len(known) == 1:
                self._check_order(columns, batch, known[0])
            self.out.push(columns)

    def _check_order(self, columns: dict[str, Any], batch: Any, known: BatchSamples) -> None:
        """Raises Invalid if a step's `columns` have their rows in another order than its `batch`.

        It checks only if the rows will get the sample ids or padding marks in `known` by position.
        """
        key, has_padding = self.out.key, known.padding is not None
        goes_by_position = "id" in key and "id" not in columns if key else has_padding
        if not goes_by_position or known.ids is None or known.why_unknown:
            return
        reads_gpu = has_padding or self._batches <= _BATCHES_COMPARED_ON_GPU
        if name := self._order.reordered_output(batch, columns, len(known.ids), reads_gpu):
            raise Invalid(
                f'the step returned "{name}" in another order than its batch has, so its rows '
                "would be taken for other samples; put them back in the batch's order, or return "
                'an "id" for each row and key the rows by it'
            )

    def _samples_of_batch(self, index: int, rows: int | None) -> BatchSamples:
        """The sample ids and padding of batch number `index`.

        With several loaders, `rows`, the count that the step returned, decides whose batch that is.
        """
        if self._combined is None:
            return self._loaders[0].drawn[index]
        batches = [each.drawn[index] if index < len(each.drawn) else None for each in self._loaders]
        return self._combined.step(batches, rows)

    def end_loaders(self) -> None:
        """Has each loader check, once, whether it had batches that Lightning did not read."""
        for loader in self._loaders:
            loader.end()
