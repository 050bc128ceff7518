"""Reads and writes JSON that holds times and decimals, as the typed values of muster/types.h."""

import json
import re
from typing import Any

from muster._base.column_types import Type
from muster._base.logical_types import DECIMAL, to_values

_SPACED = json.JSONEncoder(ensure_ascii=False)
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_MARK = b"\x1e"  # no valid JSON has this byte, even in a string
_TIME_TYPE = "ts[smun]:[!-~]{0,43}|td[Dm]|t[tD][smun]"  # of at most MAX_LOGICAL_TYPE_BYTES
_DECIMAL_TYPE = "d:[0-9]{1,2},[0-9]{1,2}(?:,[0-9]{2,3})?"
_TYPED_VALUE = re.compile(f"\x1e({_TIME_TYPE}|{_DECIMAL_TYPE}) (-?[0-9]+(?:[.][0-9]+)?)\x1e")


class TypedValue:
    """A time or decimal to be written, which a JSONEncoder refuses."""

    def __init__(self, logical: str, stored: int | str) -> None:
        """Takes a logical type, and the element that a column of that type would store.

        Raises ValueError for a time zone that no column could have.
        """
        self.text = f"\x1e{logical} {stored}\x1e"
        if not _TYPED_VALUE.fullmatch(self.text):
            raise ValueError(f"{logical[4:]!r:.80} is no time zone's name; convert the time to UTC")


def _dump_typed(value: Any, style: json.JSONEncoder) -> str:
    """Writes a value as the encoder `style` would, and its TypedValues too."""
    comma, colon = style.item_separator, style.key_separator
    if isinstance(value, TypedValue):
        return value.text
    if isinstance(value, list):
        return "[" + comma.join([_dump_typed(item, style) for item in value]) + "]"
    if isinstance(value, dict):
        pairs = [
            style.encode(key) + colon + _dump_typed(item, style) for key, item in value.items()
        ]
        return "{" + comma.join(pairs) + "}"
    return style.encode(value)


def dumps(value: Any, spaces: bool = True) -> bytes:
    """One element of a column of JSON, from JSON's own values and TypedValues. Keys are text."""
    style = _SPACED if spaces else _COMPACT
    try:
        return style.encode(value).encode()
    except TypeError:
        return _dump_typed(value, style).encode()


def _loads(element: bytes) -> Any:
    """One element of a column of JSON as Python's values. Raises ValueError if it is malformed."""
    if _MARK not in element:
        return json.loads(element)
    text = element.decode()
    values = (
        to_values([stored if logical.startswith(DECIMAL) else int(stored)], logical)[0]
        for logical, stored in _TYPED_VALUE.findall(text)
    )
    # Each typed value passes through the parser as a number that the text does not have.
    number = "0E0"
    while number in text:
        number += "0" * len(number)
    return json.loads(
        _TYPED_VALUE.sub(f"\n{number}\n", text),
        parse_float=lambda digits: next(values) if digits == number else float(digits),
    )


def decode_strings(strings: list[bytes], column_type: Type) -> list[Any]:
    """Converts the stored elements of a column of text, bytes or JSON to Python's values."""
    if column_type is Type.BYTES:
        return strings
    if column_type is Type.JSON:
        return [_loads(string or b"null") for string in strings]  # a missing one is empty
    return [string.decode() for string in strings]
