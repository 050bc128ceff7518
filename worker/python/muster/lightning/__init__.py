"""Whole-dataset metrics for Lightning, from the dict of columns that each step returns.

Trainer(callbacks=[muster.lightning.Aggregate({"val_auc": "auroc(score, label)"})])
"""

import collections
import contextlib
import importlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import cloudpickle

from muster import Error, Invalid, Result
from muster.adapter import Metrics, check_options, needs_package, prepare
from muster.lightning import _empty_ranks, _loaders, _logs, _names
from muster.lightning._loops import STAGES
from muster.lightning._passes import Options, Pass

__all__ = ["Aggregate"]

# Lightning is published under two names, and both may be installed.
_MODULE_OF_PACKAGE = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}


def _check_package(package: str) -> None:
    """Raises Unsupported if `package`, "lightning" or "pytorch_lightning", is absent or too old."""
    with needs_package(package, "muster.lightning"):
        importlib.import_module(_MODULE_OF_PACKAGE[package])


def _callback_classes() -> list[type]:
    """The Callback classes of `lightning` and `pytorch_lightning`, whichever are installed.

    A trainer accepts only its own package's. Raises Unsupported if neither is installed, or if the
    only one is too old.
    """
    classes = {}
    for package, module in _MODULE_OF_PACKAGE.items():
        with contextlib.suppress(ImportError):
            classes[package] = importlib.import_module(module).Callback
    if len(classes) < 2:  # of two, `setup` checks the one that the trainer is from
        _check_package(next(iter(classes), "lightning"))
    return list(classes.values())


def _as_template(given: str | os.PathLike[str], absolute: Path) -> str:
    """The absolute form of `save`, in which only braces of the part that was given are fields."""
    typed = Path(given).parts[os.fspath(given).startswith("~") :]
    directory = Path(*absolute.parts[: len(absolute.parts) - len(typed)])
    return str(Path(str(directory).replace("{", "{{").replace("}", "}}"), *typed))


@contextlib.contextmanager
def _ending_at_second_ctrl_c(exception: BaseException) -> Iterator[None]:
    """If `exception` is a Ctrl-C, lets another end the block. Lightning has had them ignored."""
    if not isinstance(exception, KeyboardInterrupt):
        yield
        return
    lightnings_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, lightnings_handler)


if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Callback
    from lightning.pytorch import LightningModule, Trainer
else:

    class _Callback(*_callback_classes()):
        """Derives from the Callback of every installed name of Lightning."""


class Aggregate(_Callback):
    """Collects what the steps return, from all ranks, and logs each metric on every rank.

    Args:
        metrics: As for `muster.open`. Each is logged under its name, in which a test makes
            "val" into "test", and a validation does the reverse.
        save: A file for the rows. It may hold {stage}, {epoch}, {step} and {loader}. If it
            has another stage's rows, those move to NAME-STAGE.SUFFIX.
        wait: With False, `fit` goes on training while validation is scored.
        stages: Which of "validate", "test" and "predict" to collect.
        key, mask, on_conflict, formula_guard, metric_timeout: As for `muster.open`.
        expect: Whether a sample that the sampler has and no step returned is an error.
        timeout: The seconds to wait for other ranks and the metrics, as for `Dataset.result`.
    """

    def __init__(
        self,
        metrics: Metrics | None = None,
        save: str | os.PathLike[str] | None = None,
        *,
        wait: bool = True,
        stages: str | Sequence[str] = STAGES,
        key: str | Sequence[str] | None = (),
        mask: str | None = "",
        on_conflict: Literal["warn", "error"] | None = None,
        formula_guard: bool = True,
        expect: bool = True,
        timeout: float | None = None,
        metric_timeout: float = 3600,
    ) -> None:
        """Checks the callback's options, and makes no connection."""
        self._stages = (stages,) if isinstance(stages, str) else tuple(stages)
        if not set(self._stages) <= set(STAGES):
            raise Invalid(f"stages must be among {STAGES}, not {stages!r}")
        checked = check_options(metrics, save, timeout)
        self._options = Options(
            metrics=checked.metrics,
            save=None if save is None or checked.save is None else _as_template(save, checked.save),
            expect=expect,
            renames=_names.serves_both(self._stages),
            open_options={
                "key": key,
                "mask": mask,
                "on_conflict": on_conflict,
                "formula_guard": formula_guard,
                "metric_timeout": metric_timeout,
            },
        )
        self._wait = wait
        self._timeout = checked.timeout
        self._reset_passes()

    def _reset_passes(self) -> None:
        """Empties `results`, and forgets the running, logged and queued passes."""
        self.results: list[Result] = []  # of the latest pass: one for each loader
        self._running: Pass | None = None
        self._logged: Pass | None = None
        self._unscored: collections.deque[Pass] = collections.deque()

    @property
    def result(self) -> Result | None:
        """The latest result, or None. Of several loaders it is the last's; see `results`."""
        return self.results[-1] if self.results else None

    @property
    def state_key(self) -> str:
        """Lightning's name for this callback, which tells several Aggregates apart."""
        return f"Aggregate{[*self._options.metrics, self._options.save, *self._stages]}"

    def __getstate__(self) -> bytes:
        """Pickles the callback for ddp_spawn, by cloudpickle since a metric may be a lambda.

        Results and passes in progress are left out, since their connection cannot be pickled.
        """
        local = "results", "_running", "_logged", "_unscored"
        return bytes(cloudpickle.dumps({k: v for k, v in vars(self).items() if k not in local}))

    def __setstate__(self, state: bytes) -> None:
        """Loads a pickled callback, which has no results or passes."""
        self.__dict__.update(cloudpickle.loads(state))
        self._reset_passes()

    def setup(self, trainer: "Trainer", pl_module: "LightningModule", stage: str) -> None:
        """If the stage is one to collect, connects to the aggregator and checks the `save` path.

        It also patches the stage's loop to record which samples each batch holds, and to run its
        hooks on a rank with no batches.
        """
        _check_package(type(trainer.validate_loop).__module__.partition(".")[0])
        stage = "validate" if stage == "fit" else getattr(stage, "value", stage)
        if stage not in self._stages:
            return
        self._names_to_log(trainer, stage)  # to refuse a repeated name now
        # All ranks are here, and a bad path should show now, not after an epoch of training.
        prepare(self._options.path(trainer, stage) if trainer.is_global_zero else None)
        _empty_ranks.keep_hooks_running(trainer, stage)
        _loaders.record_batches(trainer, stage, self._timeout)

    def _names_in(self, stage: str) -> dict[str, str]:
        """Maps each metric that is computed and logged in the stage to its name there."""
        is_logged = stage in self._stages and stage != "predict"
        return _names.logged_names(self._options.metrics if is_logged else (), self._stages, stage)

    def _names_to_log(self, trainer: "Trainer", stage: str) -> dict[str, str]:
        """Maps each metric to its name in the stage, unless a callback has another of that name.

        Raises Invalid if two metrics have the same claim to a name.
        """
        aggregates = [each for each in _logs.callbacks(trainer) if isinstance(each, Aggregate)]
        of_all = [Aggregate._names_in(each, stage) for each in aggregates]
        return _names.without_repeats(self._names_in(stage), of_all)

    def on_fit_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Raises Invalid if a callback or scheduler monitors a metric that it would never get."""
        _logs.check_monitors(trainer, self._names_in("validate"), self._wait)

    def on_validation_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Opens a dataset for each validation loader, if "validate" is among `stages`.

        It first has DDP broadcast its buffers, which a rank with no batches would otherwise miss.
        """
        if "validate" in self._stages:
            _empty_ranks.sync_buffers_now(trainer)
        self._begin_pass(trainer, "validate")

    def on_test_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Opens a dataset for each test loader, if "test" is among `stages`."""
        self._begin_pass(trainer, "test")

    def on_predict_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Opens a dataset for each prediction loader, if "predict" is among `stages`."""
        self._begin_pass(trainer, "predict")

    def _begin_pass(self, trainer: "Trainer", stage: str) -> None:
        """Opens a dataset for each loader of the coming loop, if `stage` is among `stages`."""
        if stage in self._stages:
            self._running = Pass(trainer, stage, self._options, self._names_to_log(trainer, stage))

    def _push_outputs(
        self,
        trainer: "Trainer",
        pl_module: "LightningModule",
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """The hook at the end of each batch: pushes what the step returned."""
        if self._running:
            self._running.push(outputs, batch, batch_idx, dataloader_idx)

    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _push_outputs

    def _end_pass(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """The hook at an evaluation epoch's end: finishes its datasets, and waits for the results.

        It stores them in `results` and, except in prediction, logs the metrics. With wait=False
        during `fit`, it queues them to be logged later instead.
        """
        if (ended := self._running) is None:
            return
        ended.finish()
        self._running = None
        if not self._wait and trainer.state.fn == "fit":
            self._unscored.append(ended)
            return
        self._wait_for_results(ended)
        if ended.stage != "predict":
            _logs.log_now(trainer, pl_module, ended, self.results)
            self._logged = ended

    # The last hooks that may log, and they come before ModelCheckpoint and EarlyStopping look.
    on_validation_epoch_end = on_test_epoch_end = on_predict_epoch_end = _end_pass

    def _wait_for_results(self, ended: Pass) -> None:
        """Waits for the results of an ended evaluation loop, and stores them in `results`.

        If the wait raises, it stores the partial results before passing the error on.
        """
        try:
            self.results = ended.results(self._timeout)
        except Error:
            self.results = ended.partial_results()
            raise

    def on_validation_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Leaves each loader only its own metrics, in the dicts that Lightning prints."""
        if self._logged:
            _logs.separate_loader_reports(self._logged)
        self._logged = None

    on_test_end = on_validation_end

    def on_train_batch_end(self, trainer: "Trainer", *_: Any, **__: Any) -> None:
        """Logs, in order, the passes that wait=False queued and whose results are ready."""
        while self._unscored and self._unscored[0].done():
            self._log_oldest(trainer)

    def on_fit_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Waits for each pass that wait=False queued, and logs its metrics."""
        while self._unscored:
            self._log_oldest(trainer)

    def _log_oldest(self, trainer: "Trainer") -> None:
        """With wait=False: waits for the oldest unlogged validation's results, and logs them.

        It also stores them in `results`.
        """
        oldest = self._unscored.popleft()
        self._wait_for_results(oldest)
        _logs.log_late(trainer, oldest, self.results)

    def on_exception(
        self, trainer: "Trainer", pl_module: "LightningModule", exception: BaseException
    ) -> None:
        """Aborts the running pass, so that other ranks stop waiting, and drops the queued ones.

        With `save`, that waits until the rows that arrived are in a partial file.
        """
        if self._running:
            with _ending_at_second_ctrl_c(exception):
                self._running.abort(exception)
        self._running = None
        self._unscored.clear()
