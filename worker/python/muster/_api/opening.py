"""`muster.open`: checks the options, and joins the dataset."""

import contextlib
import os
from collections.abc import Sequence
from typing import Literal

from muster._api.dataset import MAX_ROWS, Dataset, DatasetSpec
from muster._base import deadlines, spare_descriptors
from muster._base.arguments import check_integer, check_key, check_mask, check_name
from muster._base.errors import Error, Invalid
from muster._base.resource_limits import explaining_limits
from muster._evaluator.evaluator import Work
from muster._evaluator.owed_files import OwedFile
from muster._files import saving
from muster._files.owners import OwnedPath
from muster._native import CONFLICT_POLICIES, DatasetHandle
from muster._results.metric_forms import Metrics, split_metrics
from muster._session import abrupt_ends
from muster._session import current as current_session
from muster._session.ranks import check_place

_ON_CONFLICT = {
    None: CONFLICT_POLICIES["AUTO"],
    "warn": CONFLICT_POLICIES["WARN"],
    "error": CONFLICT_POLICIES["ERROR"],
}


def _prepare_to_save(work: Work) -> bool:
    """Returns whether `work` has a file to save. Raises Invalid if that cannot be written."""
    if work.save:
        saving.import_writer(saving.check_writable(work.save))
    return work.save is not None


def open(
    name: str,
    metrics: Metrics | None = None,
    *,
    step: int | None = None,
    key: str | Sequence[str] | None = (),
    mask: str | None = "",
    expected_rows: int | None = None,
    ranks: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    resume: bool = False,
    on_conflict: Literal["warn", "error"] | None = None,
    save: str | os.PathLike[str] | None = None,
    formula_guard: bool = True,
    join_timeout: float = 600,
    metric_timeout: float = 3600,
) -> Dataset:
    """Joins a dataset as one of its ranks, and returns the Dataset to push rows to.

    The first call connects to an aggregator, or starts one. It waits for no other rank.

    Args:
        name: With `step`, what the ranks know the dataset by.
        metrics: By name, expressions such as "auroc(score, label)" or functions of the Table.
        step: By default, this rank's nth open of the name is step n, from 0.
        key: The column or columns that identify a row. The default, (), means "id" if that is
            pushed. None keeps every row.
        mask: A bool column that drops the rows where it is false, and is not in the result. None
            says that there is none, which a dataset with a bool column named "keep" has to say.
        expected_rows: Any other count of distinct rows makes the dataset incomplete.
        ranks: How many ranks open it: by default, all.
        rank: Which rank this is, for a program with no launcher, such as a process pool.
        world_size: With `rank`, how many there are. See `muster.serve`.
        resume: Begin with the rows of the last run of this name and step, which must be given.
            `present_ids` says which those are.
        on_conflict: What to do about rows with one key that differ. By default they are an error,
            unless they differ by rounding, a sampler repeated them, or one was resumed. With
            "warn" or "error", a difference in any bit is that.
        save: A file to write when all ranks have finished, as Table.save does. If the pass
            fails, the rows that arrived go to NAME.partial.SUFFIX, which the error names.
        formula_guard: As for Table.save.
        join_timeout: The seconds that a rank may take to connect.
        metric_timeout: The seconds that each Python metric may run for.
    """
    check_name(name, "dataset")
    if on_conflict not in _ON_CONFLICT:
        raise Invalid(f"on_conflict must be 'warn', 'error' or None, not {on_conflict!r}")
    step = -1 if step is None else check_integer(step, "step", 0, 2**63 - 1)
    if expected_rows is not None:
        expected_rows = check_integer(expected_rows, "expected_rows", 0, MAX_ROWS)
    join_timeout = deadlines.check_timeout(join_timeout, "join_timeout")
    key_names, mask = check_key(key), check_mask(mask)
    expressions, functions = split_metrics(metrics)
    work = Work(max(deadlines.check_timeout(metric_timeout, "metric_timeout"), 0.001))
    work.save = None if save is None else saving.check_format(save)
    owner = save.owner if isinstance(save, OwnedPath) else name

    place = check_place(rank, world_size)
    with explaining_limits("connect"):
        session = current_session(place, needs_own_rank=ranks != 1, ranks=ranks)
    if ranks is None:
        ranks = session.world_size
    ranks = check_integer(ranks, "ranks", 1, session.world_size)
    if work.save:
        abrupt_ends.guard()
    # Rank 0 does the work if it writes, and otherwise the first to open. Only the seal tells which.
    may_work = session.rank == 0 or ranks < session.world_size
    can_save = may_work and _prepare_to_save(work)

    if work.save or functions:
        with explaining_limits("keep descriptors for saving and scoring"):
            spare_descriptors.keep()

    join_timeout_ms = max(deadlines.milliseconds(join_timeout), 1)
    handle = DatasetHandle.open(
        session.worker,
        name,
        expressions,
        key_names,
        step,
        ranks,
        _ON_CONFLICT[on_conflict],
        join_timeout_ms,
        resume,
        mask,
    )
    session.max_ranks = max(session.max_ranks, ranks)
    session.max_join_timeout = max(session.max_join_timeout, join_timeout)
    # The rank that had the work has gone, or was done before this one came late or ran again.
    if handle.inherits_promises and not may_work:
        with contextlib.suppress(Error):  # it may not reach the file; the result will say so
            can_save = _prepare_to_save(work)
    has_work = session.rank == 0 or (may_work and handle.opened_first) or handle.inherits_promises
    identity = name, handle.step, handle.generation
    is_own = has_work and can_save
    file = OwedFile(session.saver, identity, work.save, owner, bool(formula_guard), is_own)
    work.functions, work.file = functions, file if is_own else None
    own_work = work if has_work and work.promises else None
    if work.save or ranks > 1:
        file.add()
    partial = file.partial_file(handle)
    work.partial = partial if work.save else None
    spec = DatasetSpec(name, key_names, mask or None, ranks, bool(resume), functions, own_work)
    dataset = Dataset(handle, session, spec, partial, file)
    with contextlib.ExitStack() as on_failure:
        on_failure.push(dataset)  # aborts it
        if expected_rows is not None:
            dataset.expect(expected_rows)
        for metric_name in own_work.promises if own_work else ():
            handle.promise(metric_name)
        if is_own and ranks > 1:
            with explaining_limits("start the thread for a partial file"):
                partial.stand_by()
            session.standing_by.add(partial)
        on_failure.pop_all()
    return dataset
