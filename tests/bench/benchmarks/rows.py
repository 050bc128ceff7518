"""What a benchmark yields, and how its two sides are compared."""

import enum
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


class Failure(Exception):
    """A benchmark could not be measured, or got a wrong answer."""


def check(what: str, answer: float, expected: float, tolerance: float = 0) -> None:
    if not abs(answer - expected) <= tolerance:
        raise Failure(f"wrong answer: {what} is {answer!r}, and should be {expected!r}")


class Ratio(enum.Enum):
    LESS = "peer / muster"
    TIMES = "muster / peer"
    MORE = "muster - peer"

    def of(self, ours: float, theirs: float) -> float:
        if self is Ratio.MORE:
            return ours - theirs
        over, under = (theirs, ours) if self is Ratio.LESS else (ours, theirs)
        return over / under if under else math.inf


@dataclass(frozen=True)
class Goal:
    """How the sides are compared, and the target, if there is one."""

    ratio: Ratio
    at_least: float | None = None
    at_most: float | None = None


def less(times: float | None = None) -> Goal:
    """The goal that Muster's value is `times` smaller than the peer's."""
    return Goal(Ratio.LESS, at_least=times)


@dataclass(frozen=True)
class Row:
    """Each side has a value for each pass. The first pass is no part of the steady state."""

    work: str
    peer: str
    unit: str  # "s", "B", "B/s", or "" for a count
    ours: list[float]
    theirs: list[float]
    goal: Goal

    def first_ratio(self) -> float:
        return self.goal.ratio.of(self.ours[0], self.theirs[0])

    def steady_ratio(self) -> float:
        return self.goal.ratio.of(steady(self.ours), steady(self.theirs))

    def met(self) -> bool | None:
        """Whether the target is met, or None if there is no target."""
        if self.goal.at_least is not None:
            return self.steady_ratio() >= self.goal.at_least
        if self.goal.at_most is not None:
            return self.steady_ratio() <= self.goal.at_most
        return None


@dataclass(frozen=True)
class Gap:
    """What was not measured, and why."""

    work: str
    reason: str
    failed: bool = False


Rows = Iterator[Row | Gap]


def steady(values: list[float]) -> float:
    """The median of the passes after the first."""
    return statistics.median(values[1:])


def interleave(passes: int, *sides: Callable[[], T]) -> list[list[T]]:
    """Runs a pass of each side in turn, in an order that alternates. Gives each side's values."""
    values: list[list[T]] = [[] for _ in sides]
    turns = list(zip(sides, values, strict=True))
    for _ in range(passes):
        for side, own in turns:
            own.append(side())
        turns.reverse()
    return values


def to_json(row: Row | Gap) -> dict[str, Any]:
    if isinstance(row, Gap):
        return {"work": row.work, "failed" if row.failed else "skipped": row.reason}

    def side(values: list[float]) -> dict[str, Any]:
        return {"first": values[0], "median": steady(values), "steady": values[1:]}

    return {
        "work": row.work,
        "against": row.peer,
        "unit": row.unit,
        "muster": side(row.ours),
        "peer": side(row.theirs),
        "ratio": {
            "of": row.goal.ratio.value,
            "first": row.first_ratio(),
            "steady": row.steady_ratio(),
        },
        "target": {"at_least": row.goal.at_least, "at_most": row.goal.at_most},
        "met": row.met(),
    }


def from_json(given: dict[str, Any]) -> Row | Gap:
    if "ratio" not in given:
        return Gap(given["work"], given.get("failed") or given["skipped"], "failed" in given)
    ours, theirs = ([given[side]["first"], *given[side]["steady"]] for side in ("muster", "peer"))
    goal = Goal(Ratio(given["ratio"]["of"]), **given["target"])
    return Row(given["work"], given["against"], given["unit"], ours, theirs, goal)
