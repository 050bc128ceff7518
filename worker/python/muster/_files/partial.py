"""The file for the rows of a pass that has `save=` and ends in an error: NAME.partial.EXT."""

import contextlib
import itertools
import os
import re
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from muster._base import deadlines, spare_descriptors
from muster._base.errors import Denied, Disconnected, Error, NotFound
from muster._base.fields import field_tree
from muster._base.messages import to_c_string
from muster._files import saving
from muster._native import CLAIMS, MAX_DURATION_MS, DatasetHandle, ResultHandle

# How long the aggregator may take to store this rank's rows and answer, with and without `save=`.
# It may have died, and the rank has an error to raise.
_ANSWER_MS = 10_000
_ANSWER_WITHOUT_PATH_MS = 1000
_LOGIN_SECONDS = 3.0

_MAX_FAILURE_CHARACTERS = 1000
_ANY_COLUMNS_SUFFIX = ".jsonl"
_MAX_STEM_BYTES = 220  # which leaves room for the mark in a name of 255


class PartialFile:
    """One rank's part in saving a failed dataset's rows. The aggregator has one rank write them.

    The ranks share a *note*: a sentence that says which file has the rows, or why none has.
    """

    def __init__(
        self,
        dataset: DatasetHandle,
        attach: Callable[[], DatasetHandle],
        path: Path | None,
        formula_guard: bool,
        lock: threading.Lock,
    ) -> None:
        """`attach` makes a new handle on the dataset. `path` is this rank's `save=`, if any.

        `lock` is held while a file is written or removed.
        """
        self._dataset, self._attach, self._path, self._lock = dataset, attach, path, lock
        self._formula_guard = formula_guard
        self._has_given_up = False
        self.note: str | None = None  # what `save` last returned

    def stand_by(self) -> None:
        """Starts a thread that writes the file whenever the dataset fails or another rank asks.

        So it is written on this rank's host, even while the rank is stuck in a collective. The
        thread ends when the dataset has closed.
        """

        def serve() -> None:
            """Writes the file for each claim that the aggregator grants."""
            with contextlib.suppress(Error):
                while True:
                    self._write(self._dataset.claim_partial(CLAIMS["STANDBY"], MAX_DURATION_MS))

        # A rank that fails before the thread has run must learn that there will be a file to await.
        with contextlib.suppress(Error):  # a claim with no time to wait only tells the aggregator
            self._dataset.claim_partial(CLAIMS["STANDBY"], 0)
        threading.Thread(target=serve, name="muster partial file", daemon=True).start()

    def save(self) -> str:
        """Waits until some rank has written the rows that have arrived, and returns the note.

        That is "" if there are no rows, or no rank has `save=`. It raises no Error, and after a
        Ctrl-C or a failure in one call, later ones return at once.
        """
        if self._has_given_up:
            return self.note or ""
        claim = CLAIMS["OFFER" if self._path else "ASK"]
        try:
            self._check_connection()
            with contextlib.suppress(NotFound):
                rows = deadlines.wait_with_reports(
                    lambda timeout_ms: self._dataset.claim_partial(claim, timeout_ms),
                    deadlines.check_timeout(None),
                )
                self._write(rows)
            self.note = self._read_note()
        except Error as error:
            self._has_given_up = True
            if self._path and not self.note and isinstance(error, Denied):
                self.note = (
                    "the rows that arrived are on the aggregator, for `muster export --partial` "
                    "with a new token"
                )
            elif self._path and not self.note:
                self.note = f"the rows that arrived were not saved: {error}"
        except KeyboardInterrupt:
            self._has_given_up = True
            raise
        return self.note or ""

    def explain(self, problem: object) -> str:
        """Calls `save`, and returns the text of `problem` followed by the note."""
        return "; ".join(filter(None, (str(problem), self.save())))

    def remove(self) -> None:
        """After the whole file has been saved: removes this pass's partial file, and no other's."""
        assert self._path
        with contextlib.suppress(Error, OSError), self._lock:
            note = self._read_note()
            for first in _first_names(self._path) if note else ():
                if path := _find_named(first, note):
                    path.unlink(missing_ok=True)

    def _check_connection(self) -> None:
        """Replaces a handle that a missed lease has ended. Raises soon if there is no answer."""
        dataset = self._dataset
        try:
            self._read_note()
        except Disconnected:
            if not self._path:
                raise
            with self._lock:
                if self._dataset is dataset:
                    self._dataset = deadlines.call_within(_LOGIN_SECONDS, self._attach)

    def _read_note(self) -> str:
        """The latest note, once this rank's rows are stored."""
        return self._dataset.note_partial(_ANSWER_MS if self._path else _ANSWER_WITHOUT_PATH_MS)

    def _write(self, rows: ResultHandle) -> None:
        """Writes the rows of a claim, and ends the claim with a note."""
        with self._lock, spare_descriptors.lent():
            note = None
            try:
                note = self._write_anywhere(rows, self._read_note())
            finally:
                self._dataset.note_partial(_ANSWER_MS, rows, note)

    def _write_anywhere(self, rows: ResultHandle, earlier_note: str) -> str:
        """Writes rows to the first file that can take them, and returns the new note."""
        assert self._path
        summary = rows.summary()
        count = summary["rows"]
        if not count:
            return earlier_note
        root, failures = field_tree(summary["fields"]), []
        for first in _first_names(self._path):
            own = _find_named(first, earlier_note)
            path = own or first.with_stem(f"{first.stem}-{secrets.token_hex(6)}")
            try:
                saving.import_writer(path)
                saving.check_writable(path)
                saving.save(
                    rows, root, path, formula_guard=self._formula_guard, stands_for=self._path
                )
            except Exception as error:  # pyarrow has classes of its own
                failures.append(error)
                continue
            path = own or _rename_to_free_name(path, first)
            what = f"the {count} rows that arrived are" if count > 1 else "the row that arrived is"
            return f"{what} in {str(path)!r}"
        why = to_c_string(str(failures[0])[:_MAX_FAILURE_CHARACTERS]).decode()
        return earlier_note or f"the rows that arrived were not saved: {why}"


def _first_names(whole: Path) -> Iterator[Path]:
    """Yields where the rows for the file `whole` may go, the best first.

    Its format may not hold their columns, and its disk may be full or gone.
    """
    stem = os.fsdecode(os.fsencode(whole.stem)[:_MAX_STEM_BYTES])
    suffixes = dict.fromkeys((whole.suffix, _ANY_COLUMNS_SUFFIX))
    yield from (whole.parent / f"{stem}.partial{suffix}" for suffix in suffixes)
    with contextlib.suppress(FileNotFoundError):  # there is no temporary directory
        yield from (Path(tempfile.gettempdir(), f"{stem}.partial{suffix}") for suffix in suffixes)


def _find_named(first: Path, note: str) -> Path | None:
    """The file that `note` names, if that is `first`, "STEM-2.EXT" or the like."""
    endings = re.findall(r"\.partial(-[0-9a-f]{1,12})\.", note)
    paths = (first.with_stem(first.stem + ending) for ending in ("", *endings))
    return next((path for path in paths if f" in {str(path)!r}" in note), None)


def _rename_to_free_name(written: Path, first: Path) -> Path:
    """Renames a file to the first free one of `first`, "STEM-2.EXT" and so on, and returns that.

    Any other file there may have another run's only rows, and another process may be choosing a
    name at this moment. If the rename fails, it returns `written`.
    """
    later = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    for path in itertools.chain([first], later):
        try:
            path.touch(0o600, exist_ok=False)  # which only one process can do
        except FileExistsError:
            continue
        except OSError:
            break
        try:
            written.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                path.unlink()
            break
        with contextlib.suppress(OSError):  # the rows are synced, under one name or the other
            directory = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
        return path
    return written
