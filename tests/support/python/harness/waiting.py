"""Waiting for a condition, with the one deadline of all Python tests."""

import time

# Only a hang reaches it, even on a loaded machine and under a sanitizer.
DEADLINE_SECONDS = 300


def wait_until(condition, explain=lambda: "a condition"):
    """Returns the first true value of `condition()`. On a timeout, `explain()` says what for."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < DEADLINE_SECONDS, f"gave up waiting for {explain()}"
        time.sleep(min(0.005 + waited / 20, 0.1))
    return value


def wait_until_equal(get, expected):
    """Waits until `get()` equals `expected`."""
    wait_until(lambda: get() == expected, lambda: f"{expected!r}, and now found {get()!r}")
