"""Promised metrics, whose values a rank publishes. Journals store the names and notes made here."""

from typing import TYPE_CHECKING

from muster._native import STATUSES

if TYPE_CHECKING:
    from muster._native import MetricSummary

# `save=` is promised as a metric of this name, so that a result waits for the file.
SAVE_METRIC = "muster:save"

# The status of a metric that has not been published yet.
PENDING = STATUSES["INCOMPLETE"]


def failure_note(name: str, reason: object) -> str:
    """The error text that readers of a result get for a Python metric that failed."""
    return f"metric {name!r} failed: {reason}"


def why_save_failed(metric: "MetricSummary") -> str:
    """Returns why the file of `muster.open(save=...)` was not written, as text for the user.

    Saving runs as a hidden metric, whose summary is `metric`. Its name is left out of the text.
    """
    if metric["status"] == STATUSES["DISCONNECTED"]:
        return f"rank {metric['promised_by']}, which had it, has gone"
    return metric["note"].removeprefix(failure_note(SAVE_METRIC, ""))
