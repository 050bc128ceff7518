"""The `save=` files that this process has yet to see written, or has failed to write.

The list decides the exit status, and what is printed however the process ends. A child process
also leaves a note of each of its files, so that its parent can take over.
"""

import contextlib
import json
import os
import secrets
import shutil
import stat
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from muster._base.errors import Disconnected, Error
from muster._base.messages import format_line, log, to_c_string
from muster._convert import metric_values
from muster._evaluator.process import MAX_FAILURE_CHARACTERS
from muster._evaluator.publishing import publish_failure, publish_value
from muster._files import owners
from muster._files.partial import PartialFile
from muster._native import DatasetHandle, ResultHandle, WorkerHandle, set_unsaved
from muster._results.promised import SAVE_METRIC, failure_note
from muster._results.table import Table

# A rank does not learn that another has written a file, so it remembers only this many.
_MAX_OTHERS_FILES = 256

# An attribute of an exception: the `order` of each file whose pass it has ended.
_MARK = "_muster_unsaved"

# The fields of an OwedFile that a child's note has.
_NOTED = ("dataset", "path", "owner", "formula_guard", "order", "problem", "found", "writer")


@dataclass(eq=False)
class Saver:
    """What the files of one connection to an aggregator share."""

    worker: WorkerHandle | None  # None once it has closed
    rank: int | None = None  # None in a parent that has taken over its children's files
    notes: Path | None = None  # the folder in which the parent looks for unsaved files
    leaves_to_parent: bool = False  # which finishes and reports what this process has not saved
    partial_file_lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(eq=False)
class OwedFile:
    """The file of one pass, from `open` until it is written or its loss has been reported."""

    saver: Saver
    dataset: tuple[str, int, int]  # name, step and generation
    path: Path | None  # None on a rank without `save=`, since another rank may have it
    owner: str  # passes of one owner replace each other's files: see muster._files.owners
    formula_guard: bool
    is_own: bool  # this process is to write it, and not only to wait for it before a failing exit
    is_finished: bool = False  # on this rank
    order: int = field(default_factory=time.monotonic_ns)  # among the passes that save to `path`
    problem: str | None = None  # why it was not saved
    found: list[int] | None = None  # the inode and time of an older file at `path`
    writer: int = field(default_factory=os.getpid)  # the process that opened the pass
    was_raised: bool = False  # the program has got `problem` as an exception
    _was_tried: bool = False
    _was_warned_of: bool = False

    @property
    def is_pending(self) -> bool:
        """Whether it may yet be written."""
        return self in _state.files and self.problem is None

    @property
    def is_owed(self) -> bool:
        """Whether this process is to write it, and has not."""
        return self.is_own and self in _state.files

    @property
    def why_unsaved(self) -> str:
        """Its problem, or else what is true if the process ends now."""
        name, step, _ = self.dataset
        return self.problem or f'the process ended before it had written "{name}" (step {step})'

    @property
    def message(self) -> str:
        """The line that reports it as lost."""
        return f"did not save {str(self.path)!r}: {self.why_unsaved}"

    def attach(self) -> DatasetHandle:
        """A new handle on its dataset. After a missed lease, that logs in again."""
        if self.saver.worker is None:
            raise Disconnected(self.why_unsaved)
        return DatasetHandle.attach(self.saver.worker, *self.dataset)

    def partial_file(self, dataset: DatasetHandle) -> PartialFile:
        """What saves the rows if the pass fails. `dataset` is any handle of it."""
        lock = self.saver.partial_file_lock
        return PartialFile(dataset, self.attach, self.path, self.formula_guard, lock)

    def follows_pending_file(self) -> bool:
        """Whether another owner's file is to have this path first, and be renamed for this one."""
        return any(
            file.is_own and file.is_finished and file.is_pending and file.owner != self.owner
            for file in listed()
            if file.path == self.path and file.order < self.order
        )

    def _is_outdated(self) -> bool:
        """Whether a newer pass of the same owner has been saved to the path."""
        return _state.newest.get((self.path, self.owner), -1) > self.order

    def add(self) -> None:
        """Puts it on the list."""
        with contextlib.suppress(OSError):
            if self.saver.notes and self.is_own:
                self.saver.notes.mkdir(0o700)
        with _state.lock:
            self.found = _identify(self.path)
            _state.files[self] = None
            others = [file for file in _state.files if not file.is_own]
            if len(others) > _MAX_OTHERS_FILES:
                del _state.files[others[0]]
            self._record()

    def finish(self) -> None:
        """Notes that this rank has finished the pass."""
        with _state.lock:
            self.is_finished, self.order = True, time.monotonic_ns()
            self._record()

    def leave_to_other_rank(self) -> None:
        """Notes that the aggregator has chosen another rank to write it."""
        with _state.lock:
            self.is_own = False
            self._record()

    def fail(self, problem: str) -> None:
        """Notes why it was not saved. It is reported at exit, unless its path is written later."""
        with _state.lock:
            self.problem, self.found = problem, _identify(self.path)
            if not self.is_own or self._is_outdated():
                _state.files.pop(self, None)
            self._record()

    def warn(self) -> None:
        """Prints its problem, once, so that a long run need not end for its user to learn of it."""
        if self.problem and not self._was_warned_of:
            self._was_warned_of = True
            log(f"{str(self.path)!r} is unsaved: {self.problem}")

    def note_raised(self, error: BaseException) -> None:
        """Notes that the program has got the pass's error. If it goes on, the exit is a success."""
        with _state.lock:
            self.was_raised = True
            vars(error).setdefault(_MARK, []).append(self.order)
            if self.is_pending:
                self.fail(str(error))
            self._record()

    def remove(self) -> None:
        """Takes it off the list."""
        with _state.lock:
            _state.files.pop(self, None)
            self._record()

    def write(self, result: ResultHandle, partial: PartialFile) -> None:
        """Writes a complete pass's file and tells the aggregator, unless another thread has.

        A newer pass's file at the same path is left in place. A failure is noted and printed.
        """
        with _state.write_lock:
            if self._was_tried:
                return
            failure = self._replace_file(result)
            self._was_tried = True
            if failure is None:
                partial.remove()
            else:
                self.fail(failure := partial.explain(failure))
                self.warn()
            with contextlib.suppress(Error):  # the file is there, whatever became of the aggregator
                if failure is None:
                    publish_value(result, SAVE_METRIC, metric_values.dumps(None))
                else:
                    note = failure_note(SAVE_METRIC, failure[-MAX_FAILURE_CHARACTERS:])
                    publish_failure(result, SAVE_METRIC, note)
            if failure is None:
                self.remove()

    def _replace_file(self, result: ResultHandle) -> str | None:
        """Writes the rows, unless a newer pass has the path. Returns None, or why it failed."""
        assert self.path
        if self._is_outdated():
            return None
        try:
            Table(result, result.summary())._save(self.path, self.formula_guard, self.owner)
        except Exception as error:
            return str(error) if isinstance(error, Error) else repr(error)
        with _state.lock:
            _state.newest[self.path, self.owner] = self.order
            for file in [file for file in _state.files if file.path == self.path]:
                file.found = _identify(self.path)
                if file.problem and file._is_outdated():
                    del _state.files[file]
                file._record()
        return None

    def was_replaced(self) -> bool:
        """Whether another process, or `Table.save`, has written its path since.

        Another dataset's rows do not count, since they would have moved this one's aside.
        """
        if not self.path or _identify(self.path) in (None, self.found):
            return False
        return owners.owner_of(self.path) in (None, self.owner)

    def _record(self) -> None:
        """Brings up to date the note for the parent, and what is printed if the process dies."""
        _tell_native()
        if not self.saver.notes or not self.path:
            return
        note = self.saver.notes / f"{os.getpid()}-{id(self)}.json"
        with contextlib.suppress(OSError):  # this process still reports it
            if not _is_own_folder(self.saver.notes):
                return
            if self in _state.files and self.is_own and not self.was_raised:
                facts = {name: getattr(self, name) for name in _NOTED}
                note.with_suffix(".new").write_text(json.dumps(facts, default=str))
                note.with_suffix(".new").replace(note)
            else:
                note.unlink()


class _State:
    """The list of one process."""

    def __init__(self) -> None:
        """Begins with no files."""
        self.lock = threading.RLock()
        # One file is written at a time. A signal's handler may call os._exit in the midst of one.
        self.write_lock = threading.RLock()
        self.files: dict[OwedFile, None] = {}  # in the order in which they were opened
        self.newest: dict[tuple[Path | None, str], int] = {}  # saved `order`, by path and owner


_state = _State()


def _identify(path: Path | None) -> list[int] | None:
    """The inode and modification time of the file at `path`, or None if there is none."""
    with contextlib.suppress(OSError):
        if path and path.is_file():
            status = path.stat()
            return [status.st_ino, status.st_mtime_ns]
    return None


def _is_own_folder(path: Path) -> bool:
    """Whether the path is a folder of this user's, and no link. Raises OSError if it is missing."""
    status = path.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def _tell_native() -> None:
    """Gives the C code, which outlasts Python, the lines that name the unsaved files."""
    with _state.lock:
        lines = "".join(format_line(file.message) for file in lost())
        set_unsaved(any(file.path for file in _state.files), to_c_string(lines))


def listed(savers: Collection[Saver] | None = None) -> list[OwedFile]:
    """The files of those connections, or of all."""
    with _state.lock:
        return [file for file in _state.files if savers is None or file.saver in savers]


def note_uncaught(error: BaseException | None) -> None:
    """Counts a file as lost after all, if `error` told of that and nothing has caught it."""
    errors = () if error is None else (error, error.__context__)
    marks = [mark for each in errors if each is not None for mark in vars(each).get(_MARK, ())]
    for file in listed() if marks else ():
        if file.order in marks:
            file.was_raised = False
            file._record()


def lost(savers: Collection[Saver] | None = None, *, with_raised: bool = False) -> list[OwedFile]:
    """This process's files that are not saved. `with_raised` adds those that the program knows."""
    return [
        file
        for file in listed(savers)
        if file.is_own and not file.saver.leaves_to_parent and (with_raised or not file.was_raised)
        if file.problem is None or not file.was_replaced()
    ]


def warn_of_earlier(later: OwedFile) -> None:
    """Prints the failures of earlier passes, which the program has not asked about or made good."""
    for file in lost():
        if file.order < later.order:
            file.warn()


def report(savers: Collection[Saver] | None = None, *, with_raised: bool = False) -> bool:
    """Prints the `lost` files and empties the list. Returns whether there were none."""
    messages = dict.fromkeys(file.message for file in lost(savers, with_raised=with_raised))
    for message in messages:
        log(message)
    forget(savers)
    return not messages


def end(savers: Collection[Saver]) -> None:
    """Notes that those connections have closed, so that their pending files will not be written."""
    for file in listed(savers):
        if file.is_pending and not file.saver.leaves_to_parent:
            file.fail(file.why_unsaved)
    for saver in savers:
        saver.worker = None  # which would keep a `muster.serve` block's aggregator running


def forget(savers: Collection[Saver] | None) -> None:
    """Empties the list of those connections' files, or of all. The parent's notes stay."""
    with _state.lock:
        for file in listed(savers):
            file.saver.notes = None
            del _state.files[file]
        _tell_native()


def adopt(notes: Path, saver: Saver) -> None:
    """Puts on the list the files of which children have left notes in a folder, and removes it."""
    adopted = []
    with contextlib.suppress(OSError):  # there is none
        if not _is_own_folder(notes):
            return
        # So that no child changes it now. Another user could take a name that is known beforehand.
        taken = notes.rename(notes.with_suffix(f".{secrets.token_hex(8)}"))
        for note in taken.glob("*.json"):
            facts = json.loads(note.read_text())
            facts |= {"dataset": tuple(facts["dataset"]), "path": Path(facts["path"])}
            adopted.append(OwedFile(saver, is_own=True, is_finished=True, **facts))
        shutil.rmtree(taken)
    with _state.lock:
        _state.files |= dict.fromkeys(sorted(adopted, key=lambda file: file.order))
        _tell_native()


def _reset_after_fork() -> None:
    """In a forked child: begins with no files."""
    global _state
    _state = _State()
    _tell_native()


os.register_at_fork(after_in_child=_reset_after_fork)
