"""The messages that a rank sends to its evaluator, over a private socket.

The first is a Setup. The evaluator answers each Task twice: True when it starts, and then None or
why the task failed. A message of None tells it to exit.
"""

from typing import NamedTuple


class Setup(NamedTuple):
    """How to reach the aggregator, and what to import while waiting for the first task."""

    address: str | None
    token: str | None
    search_path: list[str]  # the rank's sys.path
    preload: list[bytes]  # pickled functions whose imports can be done ahead of time


class Task(NamedTuple):
    """One metric to compute and publish."""

    dataset: tuple[str, int, int]  # name, step and generation
    metric_name: str
    pickled_function: bytes
    timeout: float
    directory: str
    search_path: list[str]
