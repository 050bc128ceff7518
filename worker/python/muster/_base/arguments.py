"""Checks the arguments that users give, and raises Invalid for a wrong one."""

import numbers
import re
from typing import Any, TypeGuard

from muster._base.errors import Invalid

_CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def is_name(name: object) -> TypeGuard[str]:
    """Whether it is Unicode text with no control characters, as every name must be."""
    return isinstance(name, str) and not _CONTROL_OR_SURROGATE.search(name)


def check_name(name: object, owner: str) -> None:
    """Raises Invalid unless the name is text with no control characters.

    `owner` is the kind of thing that it names, such as "dataset", for the message.
    """
    if not is_name(name):
        raise Invalid(f"a {owner}'s name must be text with no control characters, not {name!r}")


def check_integer(value: Any, parameter: str, lowest: int, highest: int) -> int:
    """Returns the value, which may be a 0-d array or tensor, as an int.

    Raises Invalid, naming the parameter, unless it is a whole number from `lowest` to `highest`.
    """
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, numbers.Integral) or not lowest <= int(number) <= highest:
        raise Invalid(
            f"{parameter} must be a whole number from {lowest} to {highest}, not {value!r}"
        )
    return int(number)


def check_mask(mask: Any) -> str | None:
    """Converts the `mask` argument of muster.open, a bool column's name, to libworker's form.

    The two swap their empty values: None (no mask) becomes "", and "" (not given) becomes None.
    Raises Invalid for anything but a name or None.
    """
    if mask is None:
        return ""
    if not is_name(mask):
        raise Invalid(f"mask must be a bool column's name, or None, not {mask!r}")
    return mask or None


def check_key(key: Any) -> tuple[str, ...] | None:
    """Returns the `key` argument of muster.open as a tuple of column names, or None for no key.

    Raises Invalid unless it is a name, a list or tuple of names, or None.
    """
    if key is None:
        return None
    names = tuple(key) if isinstance(key, list | tuple) else (key,)
    if not all(map(is_name, names)):
        raise Invalid(f"key must be a column's name, a list of names, or None, not {key!r}")
    return names
