"""Deadlines, and saying what a long wait is for."""

import math
import numbers
import os
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from muster import _native
from muster._base.errors import Invalid, Timeout, tell

T = TypeVar("T")

YEAR = 365 * 24 * 3600.0
FIRST_REPORT = 5.0
LONGEST_SILENCE = 120.0


def from_environment(variable: str, default: float) -> float:
    text = os.environ.get(variable, "").strip()
    return _native.parse_duration(text, variable) if text else default


def seconds(timeout: float | None, what: str = "timeout") -> float:
    if timeout is None:
        return from_environment("MUSTER_TIMEOUT", 600)
    if not isinstance(timeout, numbers.Real) or not timeout >= 0:
        raise Invalid(f"{what} must be a number of seconds, not {timeout!r}")
    return min(float(timeout), YEAR)


def exit_timeout() -> float:
    return from_environment("MUSTER_EXIT_TIMEOUT", 24 * 3600)


def milliseconds(duration: float) -> int:
    return math.ceil(duration * 1000)


def stretches(timeout: float) -> Iterator[float]:
    """Divides a wait into ever longer parts, with a report due after each. The last is 0."""
    deadline, stretch = time.monotonic() + timeout, FIRST_REPORT
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, stretch)
        stretch = min(2 * stretch, LONGEST_SILENCE)
    yield 0


def patiently(wait: Callable[[int], T], timeout: float) -> T:
    """Calls `wait` with a part of the timeout at a time, and prints each Timeout but the last."""
    waiting_for = None
    for stretch in stretches(timeout):
        if waiting_for and stretch:
            tell(waiting_for)
        try:
            return wait(milliseconds(stretch))
        except Timeout as error:
            waiting_for = str(error)
    raise Timeout(f"gave up after {timeout:g} s: {waiting_for}")
