"""Converts the times and decimals of Python, NumPy and pandas to FlatArrays of a logical type."""

import datetime
import decimal
from typing import Any

import numpy as np

from muster._base.column_types import Array, Type
from muster._base.logical_types import (
    DATE,
    DECIMAL,
    DURATION,
    EPOCH,
    NUMPY_UNITS,
    TIME,
    TIMESTAMP,
    stored_type,
)
from muster._convert.flat_array import FlatArray, change_unit

MAX_DECIMAL_DIGITS = 76
_DIGITS_IN_128_BITS = 38
_MICROSECOND = datetime.timedelta(microseconds=1)
_LETTERS = {unit: letter for letter, unit in NUMPY_UNITS.items()}

LogicalScalar = datetime.date | datetime.time | datetime.timedelta | decimal.Decimal


def decimal_type(precision: int, scale: int, bits: int = 128) -> str:
    """The logical type for decimals of that precision and scale, which may be negative.

    Raises TypeError if it needs more digits than Arrow has.
    """
    digits = max(precision - scale, 0) + max(scale, 0)
    if digits > MAX_DECIMAL_DIGITS:
        raise TypeError(f"a decimal has more than {MAX_DECIMAL_DIGITS} digits; push it as text")
    if digits > precision or bits == 128:
        bits = 128 if digits <= _DIGITS_IN_128_BITS else 256
    return f"{DECIMAL}{digits},{max(scale, 0)}" + ("" if bits == 128 else f",{bits}")


def decimal_text(unscaled: int, scale: int) -> bytes:
    """The shortest text, with no exponent, of `unscaled` / 10 ** `scale`."""
    if scale <= 0:
        return b"%d" % (unscaled * 10**-scale)
    whole, fraction = divmod(abs(unscaled), 10**scale)
    text = b"%s%d.%0*d" % (b"-" * (unscaled < 0), whole, scale, fraction)
    return text.rstrip(b"0").rstrip(b".")


def _from_decimal(value: decimal.Decimal) -> FlatArray:
    """Converts a decimal, to a type with just its digits. Raises TypeError unless it is finite."""
    negative, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        raise TypeError(f"a decimal is {value}; push None for it, or convert the column to floats")
    logical = decimal_type(len(digits), -exponent)
    unscaled = int("-" * negative + "".join(map(str, digits)))
    return FlatArray(Type.TEXT, (), [decimal_text(unscaled, -exponent)], logical=logical)


def zone_name(zone: datetime.tzinfo | None, moment: datetime.datetime | None = None) -> str:
    """Arrow's name for a time zone: its own, or else its offset at `moment`, or else UTC.

    It is "" for no zone.
    """
    if zone is None:
        return ""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's; pytz's
        return str(name)
    minutes, rest = divmod(int((zone.utcoffset(moment) or _MICROSECOND).total_seconds()), 60)
    if rest or not minutes:
        return "UTC"
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def from_numpy_times(array: Array, zone: str = "") -> FlatArray:
    """Converts datetime64 or timedelta64, in which NaT is missing. Instants in a `zone` are in UTC.

    Raises TypeError if the values are no whole numbers of one of Arrow's units.
    """
    is_instant = array.dtype.kind == "M"
    unit = np.datetime_data(array.dtype)[0]
    flat = array.ravel()
    present = ~np.isnat(flat)
    if is_instant and unit in ("Y", "M", "W", "D"):
        logical = DATE + "D"
    elif unit in ("Y", "M", "generic") and present.any():
        raise TypeError(f"{array.dtype} has no fixed length; convert it to days or a finer unit")
    else:
        letter = "n" if unit in ("ps", "fs", "as") else _LETTERS.get(unit, "s").replace("D", "s")
        logical = f"{TIMESTAMP}{letter}:{zone}" if is_instant else DURATION + letter
    stored = stored_type(logical)
    ticks = np.zeros(len(flat), stored.dtype)
    ticks[present] = change_unit(flat[present], NUMPY_UNITS[logical[2]], stored)
    return FlatArray(stored, array.shape, ticks, logical=logical, valid=present)


def from_logical_scalar(value: Any) -> FlatArray:
    """Converts a datetime, date, time, timedelta or Decimal to a FlatArray of no dimensions.

    Raises TypeError for a time of day that has a zone.
    """
    if isinstance(value, decimal.Decimal):
        return _from_decimal(value)
    is_aware = isinstance(value, datetime.datetime) and value.utcoffset() is not None
    zone = zone_name(value.tzinfo, value) if is_aware else ""
    if hasattr(value, "to_numpy"):  # pandas' subclasses have units of their own
        return from_numpy_times(np.asarray(value.to_numpy()), zone)
    if isinstance(value, datetime.datetime):
        elapsed = value - EPOCH.replace(tzinfo=datetime.timezone.utc if is_aware else None)
        logical, ticks = f"{TIMESTAMP}u:{zone}", elapsed // _MICROSECOND
    elif isinstance(value, datetime.date):
        logical, ticks = DATE + "D", (value - EPOCH.date()).days
    elif isinstance(value, datetime.timedelta):
        logical, ticks = DURATION + "u", value // _MICROSECOND
    elif value.tzinfo is None:
        elapsed = datetime.datetime.combine(EPOCH, value) - EPOCH
        logical, ticks = TIME + "u", elapsed // _MICROSECOND
    else:
        raise TypeError("a time of day has a zone; push a datetime, or take the zone off")
    stored = stored_type(logical)
    return FlatArray(stored, (), np.array([ticks], stored.dtype), logical=logical)
