"""Writes a result's rows to a file, which appears whole or not at all."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from muster._base.errors import Error, Invalid, Unsupported
from muster._base.fields import Field
from muster._base.optional import is_installed
from muster._native import ResultHandle

_PYARROW_FORMATS = ("parquet", "arrow")
_FORMATS = {
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".safetensors": "safetensors",
}


def check_format(given: str | os.PathLike[str]) -> Path:
    """Checks that a path names a format that can be written. Returns the absolute path."""
    if not isinstance(given, str | os.PathLike) or "://" in str(given) or "\0" in str(given):
        raise Invalid(f"cannot save to {given!r}; give the path of a file")
    path = Path(given).expanduser().absolute()
    file_format = _FORMATS.get(path.suffix.lower())
    if file_format is None:
        raise Invalid(f"cannot tell a format from {path.name!r}; end it in {', '.join(_FORMATS)}")
    if file_format in _PYARROW_FORMATS and not is_installed("pyarrow"):
        raise Unsupported(f"saving {path.suffix} needs pyarrow: pip install pyarrow")
    return path


def check_writable(given: str | os.PathLike[str]) -> Path:
    """As check_format, and also checks that this process can create the file."""
    path = check_format(given)
    try:
        if path.is_dir():
            raise Invalid(f"cannot save to {str(path)!r}, which is a directory")
        with _draft(path.resolve()):
            return path
    except OSError as error:
        cure = "; make its directory first" if isinstance(error, FileNotFoundError) else ""
        raise Invalid(f"cannot save to {str(path)!r}: {error.strerror}{cure}") from error


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[tuple[BinaryIO, Callable[[], None]]]:
    """A file, and the function that puts it at `path`.

    Where the filesystem allows, it has no name until then, so even SIGKILL leaves nothing behind.
    """
    name = path.with_name(f".muster-{os.urandom(8).hex()}")
    try:
        descriptor, nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), True
    except OSError:
        descriptor, nameless = os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666), False

    def publish() -> None:
        file.flush()
        os.fsync(descriptor)
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(descriptor, path.stat().st_mode & 0o777)
        if nameless:
            # Given a directory descriptor, Python calls linkat, which can follow the link.
            os.link(f"/proc/self/fd/{descriptor}", name, src_dir_fd=descriptor)
        name.replace(path)

    try:
        with open(descriptor, "wb") as file:
            yield file, publish
    finally:
        name.unlink(missing_ok=True)


def save(result: ResultHandle, root: Field, path: Path) -> None:
    """Writes all of a result's columns, which `root` lists, to a path that has been checked."""
    file_format = _FORMATS[path.suffix.lower()]
    try:
        with _draft(path.resolve()) as (file, publish):
            if file_format in _PYARROW_FORMATS:
                from muster._files import arrow  # imports pyarrow

                arrow.write_file(file, file_format, *arrow.read_batches(result, root, file_format))
            else:
                result.write(file_format, file.fileno(), repr(str(path)))
            publish()
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise Error(f"cannot save to {str(path)!r}: {error.strerror or error}") from error
