"""The names that a callback's metrics are logged under, which must not name the other stage."""

import re
from collections.abc import Collection, Sequence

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


def logged_names(names: Collection[str], stages: Sequence[str], stage: str) -> dict[str, str]:
    """Maps the metrics of a callback that collects `stages` to their names in one of those.

    A callback for only one of validation and test keeps the names that it was given.
    """
    serves_both = "validate" in stages and "test" in stages
    return {name: name_in_stage(name, stage) if serves_both else name for name in names}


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
