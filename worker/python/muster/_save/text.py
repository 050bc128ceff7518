"""JSON Lines and CSV. In both, bytes are written in base64."""

import base64
import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

from muster._blocks import to_python
from muster._errors import Invalid
from muster._types import Type

if TYPE_CHECKING:
    from muster._table import Table

# A spreadsheet runs a cell that begins like this, quoted or not, unless it is a plain number.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_base64).encode


def write_json_lines(table: "Table", file: BinaryIO) -> None:
    for record in table._each(table._root, to_python):
        file.write(_to_json(record).encode() + b"\n")


def _text_cell(text: str) -> str:
    """Always quoted, which tells an empty text from a missing one."""
    guard = "'" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else ""
    return '"' + guard + text.replace('"', '""') + '"'


def _cell(value: Any, as_json: bool) -> str:
    if value is None:
        return ""
    if as_json or isinstance(value, list | dict):
        return _text_cell(_to_json(value))
    if isinstance(value, str | bytes):
        return _text_cell(value if isinstance(value, str) else _base64(value))
    return repr(value)


def write_csv(table: "Table", file: BinaryIO) -> None:
    def write_line(cells: Iterable[str]) -> None:
        # Readers skip a blank line, which a lone missing cell would make.
        file.write((",".join(cells) or '""').encode() + b"\n")

    columns = table._leaves()
    if len({column.path for column in columns}) < len(columns):
        raise Invalid("two columns would share a name in CSV; rename one, or save Parquet")
    if columns:
        write_line(_text_cell(column.path) for column in columns)
    for block in table._blocks(table._root):
        cells = [
            [_cell(value, column.type is Type.JSON) for value in block.values(column, to_python)]
            for column in columns
        ]
        for row in zip(*cells, strict=True):
            write_line(row)
