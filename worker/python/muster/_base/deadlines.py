"""Timeouts, and long waits that report what they are waiting for."""

import math
import numbers
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from muster._base.errors import Invalid, Timeout
from muster._base.messages import log
from muster._native import MAX_DURATION_MS, parse_duration

T = TypeVar("T")

MAX_SECONDS = MAX_DURATION_MS / 1000
_FIRST_REPORT_SECONDS = 5.0
_MAX_REPORT_INTERVAL_SECONDS = 120.0


def seconds_from_environment(variable: str, default: float) -> float:
    """The duration in an environment variable, such as "10m", or the default if it is blank."""
    text = os.environ.get(variable, "").strip()
    return parse_duration(text, variable) if text else default


def check_timeout(timeout: float | None, parameter: str = "timeout") -> float:
    """Returns a user's timeout in seconds, capped at MAX_SECONDS, or raises Invalid.

    None means MUSTER_TIMEOUT, or ten minutes. `parameter` names it in the error.
    """
    if timeout is None:
        return seconds_from_environment("MUSTER_TIMEOUT", 600)
    if not isinstance(timeout, numbers.Real) or not timeout >= 0:
        raise Invalid(f"{parameter} must be a number of seconds, not {timeout!r}")
    return min(float(timeout), MAX_SECONDS)


def exit_timeout() -> float:
    """The seconds that each wait at the process's exit may take: MUSTER_EXIT_TIMEOUT, or a day."""
    return seconds_from_environment("MUSTER_EXIT_TIMEOUT", 24 * 3600)


def milliseconds(seconds: float) -> int:
    """Converts seconds to whole milliseconds, rounding up."""
    return math.ceil(seconds * 1000)


def call_within(seconds: float, call: Callable[[], T]) -> T:
    """Returns `call()`, or raises Timeout. For a request that would try to reconnect for longer."""
    outcome: Future[T] = Future()

    def run() -> None:
        """Makes the call, and keeps its value or exception."""
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="muster request", daemon=True)
    try:
        thread.start()
        thread.join(seconds)
    except RuntimeError:  # Python 3.12 starts no thread at exit
        run()
    if not outcome.done():
        raise Timeout("the aggregator was not answering")
    return outcome.result()


def report_intervals(timeout: float) -> Iterator[float]:
    """Yields growing numbers of seconds to wait for until `timeout` has passed, and then a 0.

    The caller reports its progress between them.
    """
    deadline, interval = time.monotonic() + timeout, _FIRST_REPORT_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, interval)
        interval = min(2 * interval, _MAX_REPORT_INTERVAL_SECONDS)
    yield 0


def wait_with_reports(wait: Callable[[int], T], timeout: float) -> T:
    """Calls `wait(milliseconds)` until it raises no Timeout, and returns its value.

    Between calls it prints what is being waited for. Raises Timeout after `timeout` seconds.
    """
    waiting_for = None
    for interval in report_intervals(timeout):
        if waiting_for and interval:
            log(waiting_for)
        try:
            return wait(milliseconds(interval))
        except Timeout as error:
            waiting_for = str(error)
    raise Timeout(f"gave up after {timeout:g} s: {waiting_for}")
