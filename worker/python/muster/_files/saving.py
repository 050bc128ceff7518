"""Writes a result's rows to a file, which appears whole or not at all."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

from muster._base import spare_descriptors
from muster._base.errors import Error, Invalid, Unsupported
from muster._base.fields import Field
from muster._base.optional import is_installed
from muster._files import owners
from muster._native import FILE_FORMATS, DraftFile, ResultHandle


def check_format(given: str | os.PathLike[str]) -> Path:
    """Returns a path to save to as an absolute one, after checking the format of its suffix.

    Raises Invalid for a bad path or suffix, and Unsupported if the format needs a missing pyarrow.
    """
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str) or "://" in text or "\0" in text:
        raise Invalid(f"cannot save to {text!r}; give the path of a file")
    try:
        path = Path(os.path.expanduser(text)).absolute()
    except FileNotFoundError:
        raise Invalid(
            f"cannot save to {text!r}: the working directory is gone; give an absolute path"
        ) from None
    if path.suffix.lower() not in FILE_FORMATS:
        suffixes = ", ".join(FILE_FORMATS)
        raise Invalid(f"cannot tell a format from {path.name!r}; end it in {suffixes}")
    _, needs_pyarrow = FILE_FORMATS[path.suffix.lower()]
    if needs_pyarrow and not is_installed("pyarrow"):
        raise Unsupported(f"saving {path.suffix} needs pyarrow: pip install pyarrow")
    return path


def check_writable(given: str | os.PathLike[str]) -> Path:
    """Returns a path to save to as an absolute one, or raises Invalid if it cannot be written.

    It calls check_format, makes the directory, and writes and renames a hidden file there.
    """
    path = check_format(given)
    try:
        with spare_descriptors.lent(), contextlib.closing(DraftFile(path)) as draft:
            draft.check()
    except Error as error:
        raise Invalid(f"cannot save to {str(path)!r}: {error}") from None
    return path


def import_writer(path: Path) -> None:
    """Imports what `save` needs for this path, so that a thread can save during a fork or exit."""
    file_format, needs_pyarrow = FILE_FORMATS[path.suffix.lower()]
    if needs_pyarrow:
        importlib.import_module("muster._files.arrow")
    if file_format == "parquet":
        importlib.import_module("pyarrow.parquet")


def save(
    result: ResultHandle,
    root: Field,
    path: Path,
    *,
    formula_guard: bool = True,
    owner: str | None = None,
    stands_for: Path | None = None,
) -> None:
    """Writes all of a result's columns, which `root` lists, to a path that has been checked.

    The suffix gives the format. The file is replaced whole or, if this raises Error, not at all.
    With an `owner`, a file there that another owner saved is renamed, and not replaced. The file
    is no more readable than the path that it `stands_for` and, in another directory, is private.
    """
    file_format, needs_pyarrow = FILE_FORMATS[path.suffix.lower()]
    with (
        spare_descriptors.lent(),
        _naming_in_errors(path),
        contextlib.closing(DraftFile(path)) as draft,
    ):
        with contextlib.suppress(Error):  # a draft that cannot take its name still keeps the rows
            draft.check()
        if stands_for:
            is_beside = stands_for.parent == path.parent and not path.is_symlink()
            draft.restrict(os.fsencode(stands_for.name) if is_beside else None)
        descriptor, can_seek = draft.create()
        if needs_pyarrow:
            from muster._files import arrow  # imports pyarrow

            schema, batches = arrow.read_batches(result, root, file_format)
            with open(descriptor, "wb", closefd=False) as file:
                arrow.write_file(file, file_format, schema, batches)
        else:
            result.write(file_format, formula_guard, descriptor, can_seek, "the file")
        draft.sync()
        with owners.replacing(path, owner) as old_name:
            draft.publish(os.fsencode(old_name))


@contextlib.contextmanager
def _naming_in_errors(path: Path) -> Iterator[None]:
    """Puts the path before the message of an Error in the block, and makes an OSError an Error."""
    try:
        yield
    except Error as error:
        error.args = (f"cannot save to {str(path)!r}: {error}",)
        raise
    except OSError as error:
        raise Error(f"cannot save to {str(path)!r}: {error.strerror or error}") from error
