"""Writes a table to a file, which appears whole or not at all."""

import contextlib
import importlib.util
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from muster._base.errors import Error, Invalid, Unsupported
from muster._files import arrow

if TYPE_CHECKING:
    from muster._results.table import Table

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
    """What can be checked on any host. Returns the absolute path."""
    if not isinstance(given, str | os.PathLike) or "://" in str(given) or "\0" in str(given):
        raise Invalid(f"cannot save to {given!r}; give the path of a file")
    path = Path(given).expanduser().absolute()
    kind = _FORMATS.get(path.suffix.lower())
    if kind is None:
        raise Invalid(f"cannot tell a format from {path.name!r}; end it in {', '.join(_FORMATS)}")
    if kind in arrow.FORMATS and not importlib.util.find_spec("pyarrow"):
        raise Unsupported(f"saving {path.suffix} needs pyarrow: pip install pyarrow")
    return path


def check_path(given: str | os.PathLike[str]) -> Path:
    """Also checks that the file can be made here."""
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
    name = path.with_name(f".muster-{secrets.token_hex(8)}")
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


def save(table: "Table", path: Path) -> None:
    kind = _FORMATS[path.suffix.lower()]
    try:
        with _draft(path.resolve()) as (file, publish):
            if kind in arrow.FORMATS:
                arrow.write(file, kind, *arrow.read(table, table._root, kind))
            else:
                table._result.write(kind, file.fileno(), repr(str(path)))
            publish()
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise Error(f"cannot save to {str(path)!r}: {error.strerror or error}") from error
