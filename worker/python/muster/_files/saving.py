"""Writes a result's rows to a file, which appears whole or not at all."""

import contextlib
import importlib
import os
from pathlib import Path

from muster._base.errors import Error, Invalid, Unsupported
from muster._base.fields import Field
from muster._base.optional import is_installed
from muster._native import FILE_FORMATS, DraftFile, ResultHandle


def check_format(given: str | os.PathLike[str]) -> Path:
    """Returns a path to save to as an absolute one, after checking the format of its suffix.

    Raises Invalid for a bad path or suffix, and Unsupported if the format needs a missing pyarrow.
    """
    if not isinstance(given, str | os.PathLike) or "://" in str(given) or "\0" in str(given):
        raise Invalid(f"cannot save to {given!r}; give the path of a file")
    path = Path(given).expanduser().absolute()
    if path.suffix.lower() not in FILE_FORMATS:
        suffixes = ", ".join(FILE_FORMATS)
        raise Invalid(f"cannot tell a format from {path.name!r}; end it in {suffixes}")
    _, needs_pyarrow = FILE_FORMATS[path.suffix.lower()]
    if needs_pyarrow and not is_installed("pyarrow"):
        raise Unsupported(f"saving {path.suffix} needs pyarrow: pip install pyarrow")
    return path


def check_writable(given: str | os.PathLike[str]) -> Path:
    """Returns a path to save to as an absolute one, or raises Invalid if it cannot be written.

    It calls check_format, and then creates and removes a hidden file beside the path.
    """
    path = check_format(given)
    try:
        if path.is_dir():
            raise Invalid(f"cannot save to {str(path)!r}, which is a directory")
        DraftFile(path).close()
    except OSError as error:
        cure = "; make its directory first" if isinstance(error, FileNotFoundError) else ""
        raise Invalid(f"cannot save to {str(path)!r}: {error.strerror}{cure}") from error
    return path


def import_writer(path: Path) -> None:
    """Imports what `save` needs for this path, so that a thread can save during a fork or exit."""
    file_format, needs_pyarrow = FILE_FORMATS[path.suffix.lower()]
    if needs_pyarrow:
        importlib.import_module("muster._files.arrow")
    if file_format == "parquet":
        importlib.import_module("pyarrow.parquet")


def save(result: ResultHandle, root: Field, path: Path) -> None:
    """Writes all of a result's columns, which `root` lists, to a path that has been checked.

    The suffix gives the format. The file is replaced whole or, if this raises Error, not at all.
    """
    file_format, needs_pyarrow = FILE_FORMATS[path.suffix.lower()]
    try:
        with contextlib.closing(DraftFile(path)) as draft:
            if needs_pyarrow:
                from muster._files import arrow  # imports pyarrow

                schema, batches = arrow.read_batches(result, root, file_format)
                with open(draft.fileno(), "wb", closefd=False) as file:
                    arrow.write_file(file, file_format, schema, batches)
            else:
                result.write(file_format, draft.fileno(), repr(str(path)))
            draft.publish()
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise Error(f"cannot save to {str(path)!r}: {error.strerror or error}") from error
