"""Reads the timestamps, dates, times, durations and decimals that a column's elements stand for.

A logical type is a format string of Arrow's C data interface, as muster/types.h lists them.
"""

import contextlib
import datetime
import decimal
import zoneinfo
from typing import Any

import numpy as np

from muster._base.column_types import Array, Type
from muster._base.optional import is_installed

TIMESTAMP, DATE, TIME, DURATION, DECIMAL = "ts", "td", "tt", "tD", "d:"  # how the types begin

# By the letter that follows the kind of time.
NUMPY_UNITS = {"D": "D", "s": "s", "m": "ms", "u": "us", "n": "ns"}
NANOSECONDS = {"D": 86400 * 10**9, "s": 10**9, "m": 10**6, "u": 10**3, "n": 1}

EPOCH = datetime.datetime(1970, 1, 1)


def stored_type(logical: str) -> Type:
    """The type of the elements that hold a logical type's values."""
    if logical.startswith(DECIMAL):
        return Type.TEXT
    return Type.I32 if logical in ("tdD", "tts", "ttm") else Type.I64


def time_zone(logical: str) -> datetime.tzinfo | None:
    """A timestamp's time zone. None if it has none, or the type is no timestamp."""
    name = logical[4:] if logical.startswith(TIMESTAMP) else ""
    if name.startswith(("+", "-")):
        return datetime.datetime.strptime(name.ljust(5, "0"), "%z").tzinfo
    if name == "UTC":
        return datetime.timezone.utc
    return zoneinfo.ZoneInfo(name) if name else None


def numpy_dtype(logical: str) -> str | None:
    """The NumPy dtype that holds a logical type's values but for any zone, or None if none does."""
    kind = {TIMESTAMP: "datetime64", DATE: "datetime64", DURATION: "timedelta64"}.get(logical[:2])
    return kind and f"{kind}[{NUMPY_UNITS[logical[2]]}]"


def fits_numpy(logical: str) -> bool:
    """Whether a NumPy array can say all that a logical type does."""
    return numpy_dtype(logical) is not None and not logical[4:]


def _to_time(ticks: int, logical: str, zone: datetime.tzinfo | None) -> Any:
    """A count of a logical type's units as a datetime, date, time or timedelta.

    What those cannot hold, such as nanoseconds, is given in the type of pandas or else of NumPy.
    """
    kind, unit = logical[:2], NUMPY_UNITS[logical[2]]
    microseconds, nanoseconds = divmod(ticks * NANOSECONDS[logical[2]], 1000)
    if nanoseconds and kind != TIME and is_installed("pandas"):
        import pandas

        return pandas.Timedelta(ticks) if kind == DURATION else pandas.Timestamp(ticks, tz=zone)
    if not nanoseconds:
        with contextlib.suppress(OverflowError):
            elapsed = datetime.timedelta(microseconds=microseconds)
            if kind == DURATION:
                return elapsed
            moment = EPOCH + elapsed
            if kind == DATE:
                return moment.date()
            if zone:
                return moment.replace(tzinfo=datetime.timezone.utc).astimezone(zone)
            if kind == TIMESTAMP:
                return moment
            if elapsed.days == 0:
                return moment.time()
    return np.array(ticks).astype(numpy_dtype(logical) or f"timedelta64[{unit}]")[()]


def to_values(stored: Array | list[Any], logical: str) -> list[Any]:
    """Converts a logical type's flat elements, which are integers or text, to Python's values."""
    if logical.startswith(DECIMAL):
        scale = int(logical.split(",")[1])
        parts = ((text or "0").partition(".") for text in stored)  # a missing one is empty
        return [decimal.Decimal(f"{whole}.{rest.ljust(scale, '0')}") for whole, _, rest in parts]
    zone = time_zone(logical)
    return [_to_time(ticks, logical, zone) for ticks in np.asarray(stored).tolist()]
