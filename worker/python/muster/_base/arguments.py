"""Checks the arguments that users give, and raises Invalid for a wrong one."""

import numbers
from typing import Any

from muster._base.errors import Invalid


def check_name(name: object, owner: str) -> None:
    """Raises Invalid unless the name is printable text.

    `owner` is the kind of thing that it names, such as "dataset", for the message.
    """
    if not isinstance(name, str) or not name.isprintable():
        raise Invalid(f"a {owner}'s name must be printable text, not {name!r}")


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
    Raises Invalid for anything but printable text or None.
    """
    if mask is None:
        return ""
    if not isinstance(mask, str) or not mask.isprintable():
        raise Invalid(f"mask must be a bool column's name, or None, not {mask!r}")
    return mask or None


def check_key(key: Any) -> tuple[str, ...] | None:
    """Returns the `key` argument of muster.open as a tuple of column names, or None for no key.

    Raises Invalid unless it is a name, a list or tuple of names, or None.
    """
    if key is None:
        return None
    names = tuple(key) if isinstance(key, list | tuple) else (key,)
    if not all(isinstance(name, str) and name.isprintable() for name in names):
        raise Invalid(f"key must be a column's name, a list of names, or None, not {key!r}")
    return names
