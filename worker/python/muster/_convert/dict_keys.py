"""The rules by which a dict's keys name columns. A dict whose keys are data is refused."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from muster._base.arguments import is_name
from muster._base.column_types import escape_key
from muster._base.errors import Invalid
from muster._native import MAX_COLUMNS, MAX_NAME_BYTES, MAX_NESTING

# Each key costs a cell in every row, so keys that few rows have take time and memory as the square
# of the rows. Past this many cells in one push, one in _MAX_CELLS_PER_VALUE must have a value.
_MAX_SPARSE_CELLS = 1 << 20
_MAX_CELLS_PER_VALUE = 64

_WRAP = "if the keys are data, wrap each row's dict in muster.Json"
_AS_PAIRS = (
    "if the keys are data, push each row's dict as muster.Json(list(d.items())), or its keys and "
    "its values as two lists"
)


def _is_integer(key: object) -> bool:
    """Whether a key is an integer, Python's or NumPy's, and not a bool."""
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _column_name(parent: str, key: Any) -> str:
    """The full name of the column for a key of the dict `parent`, which is "" at the top.

    Raises Invalid if the key cannot be a name.
    """
    if isinstance(key, str) or _is_integer(key):
        part = escape_key(str.__str__(key) if isinstance(key, str) else str(int(key)))
        name = f"{parent}.{part}" if parent else part
        if not part or not is_name(part):
            rule, cure = "be text that is not empty and has no control characters", _WRAP
        elif len(name.encode()) > MAX_NAME_BYTES:
            rule, cure = f"have at most {MAX_NAME_BYTES} bytes in all", _WRAP
        else:
            return name
    else:
        rule, cure = "be text or an integer", _AS_PAIRS
    place = f' in "{parent}"' if parent else ""
    raise Invalid(f"the key {key!r:.80}{place} names a column, so it must {rule}; {cure}")


def column_names(parent: str, dicts: list[dict[Any, Any]], depth: int, used: int) -> dict[Any, str]:
    """Maps each key of some rows' dicts to the full name of its column.

    `parent` is the dicts' own column, or "" at the top, where `depth` is 1. The push has `used`
    columns so far. Raises Invalid if the keys cannot be columns, or are too many.
    """
    keys = dict.fromkeys(key for row in dicts for key in row)
    if keys and depth > MAX_NESTING:
        raise Invalid(f'column "{parent}" is nested more than {MAX_NESTING} deep')
    owner = f'column "{parent}"' if parent else "the push"
    if used + len(keys) > MAX_COLUMNS:
        raise Invalid(
            f"{owner} has {len(keys)} distinct keys, and each is a column, of which a dataset may "
            f"have {MAX_COLUMNS} in all; {_WRAP}"
        )
    if len(keys) * len(dicts) > max(_MAX_SPARSE_CELLS, _MAX_CELLS_PER_VALUE * sum(map(len, dicts))):
        raise Invalid(
            f"{owner} has {len(keys)} distinct keys in {len(dicts)} rows, and each is a column "
            f"that almost every row lacks; {_WRAP}, and otherwise push fewer rows at a time"
        )
    names = {key: _column_name(parent, key) for key in keys}
    if len(set(names.values())) < len(names):
        raise Invalid(f"{owner} has an integer key and a text key that read alike; {_AS_PAIRS}")
    return names


def json_keys(keys: Iterable[Any]) -> list[str]:
    """A dict's keys as the text that they are in JSON.

    Raises TypeError if one has no such text, as a tuple has not, or two have the same.
    """
    texts = []
    for given in keys:
        key = given.item() if isinstance(given, np.generic) else given
        if not isinstance(key, str | int | float | None):
            raise TypeError(f"JSON cannot have the key {key!r:.80}; {_AS_PAIRS}")
        texts.append(str.__str__(key) if isinstance(key, str) else json.dumps(key))
    if len(set(texts)) < len(texts):
        raise TypeError(f"two keys of a dict are the same text in JSON; {_AS_PAIRS}")
    return texts
