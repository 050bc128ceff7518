"""The names that a callback's metrics are logged under, which must not name the other stage."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from muster import Invalid

# For each stage, the words that name the other one, and its own word.
_WORDS = {"test": ("validation|valid|val", "test"), "validate": ("test", "val")}


def name_in_stage(name: str, stage: str) -> str:
    """The name with any word for the other stage replaced, so "val_loss" in a test is "test_loss".

    That word must begin or end the name, or a part of it between slashes.
    """
    if stage not in _WORDS:
        return name
    other, own = _WORDS[stage]
    pattern = rf"(?<![^/])(?:{other})(?![^\W_])|(?<![^\W_])(?:{other})(?![^/])"
    return re.sub(pattern, own, name, flags=re.IGNORECASE)


def value_in_stage(value: Any, stage: str) -> Any:
    """A metric's value, as a new dict if all its keys name the other stage beside something else.

    A MetricCollection with prefix="val_" gives such keys. Any others may be data, such as splits.
    """
    keys = list(map(str, value)) if isinstance(value, dict) else []
    if not keys or any(name_in_stage(key, stage) in (key, _WORDS[stage][1]) for key in keys):
        return value
    renamed = {name_in_stage(str(key), stage): item for key, item in value.items()}
    return renamed if len(renamed) == len(value) else value


def serves_both(stages: Sequence[str]) -> bool:
    """Whether a callback collects both validation and test, and so renames its metrics."""
    return "validate" in stages and "test" in stages


def logged_names(names: Collection[str], stages: Sequence[str], stage: str) -> dict[str, str]:
    """Maps the metrics of a callback that collects `stages` to their names in one of those.

    A callback for only one of validation and test keeps the names that it was given.
    """
    return {name: name_in_stage(name, stage) if serves_both(stages) else name for name in names}


def without_repeats(own: dict[str, str], of_all: list[dict[str, str]]) -> dict[str, str]:
    """Leaves out of `own` each metric whose name in this stage was given to another metric.

    `of_all` has the `logged_names` of all the trainer's callbacks. Raises Invalid if two metrics
    still have one name, under which Lightning would log their mean.
    """
    given = {name for names in of_all for name, logged in names.items() if name == logged}
    pairs = [pair for names in of_all for pair in names.items()]
    kept = [logged for name, logged in pairs if name == logged or logged not in given]
    for logged in own.values():
        if kept.count(logged) > 1:
            raise Invalid(f"two metrics would be logged as {logged!r}; give one another name")
    return {name: logged for name, logged in own.items() if name == logged or logged not in given}
