"""Reads and checks a COCO file of annotations."""

import dataclasses
import json
import math
import re
from typing import Any

import numpy as np

from muster._base.column_types import Array
from muster._base.errors import Invalid

Id = int | str
_Record = dict[str, Any]


@dataclasses.dataclass
class Truth:
    """Images, categories, and the objects in them. Each array has an entry for each object."""

    images: dict[Id, int]  # numbers the ids from 0
    categories: dict[Id, int]  # likewise
    image: Array  # the number of the object's image
    category: Array
    box: Array  # left, top, width and height
    area: Array
    crowd: Array
    image_size: Array | None = None  # width and height by an image's number, if all are known


def to_id(value: object) -> Id:
    """Returns an id in one form for 7, 7.0 and "7". Raises ValueError if it is no id."""
    if isinstance(value, str):
        whole = re.fullmatch(r"\s*(-?\d+)(\.0*)?\s*", value)
        return int(whole[1]) if whole else value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise ValueError(f"{value!r:.60} is neither a whole number nor text")


def read_truth(path: str) -> Truth:
    """Reads a COCO file. Raises Invalid, naming the record, if it is faulty or ambiguous."""
    try:
        with open(path, "rb") as file:
            contents = json.load(file)
    except OSError as error:
        raise Invalid(f"there is no file of annotations at {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path} is not JSON in UTF-8: {error}") from None
    try:
        return _truth(contents)
    except ValueError as error:
        raise Invalid(f"in {path}, {error}") from None


def _truth(contents: object) -> Truth:
    """Converts a file's JSON. Annotations' ids are not kept, so they may be 0, absent or reused."""
    images, categories = _number_ids(contents, "images"), _number_ids(contents, "categories")
    objects: dict[tuple[str, tuple[float, ...]], int] = {}  # each one's place in the file
    for place, record in enumerate(_records(contents, "annotations")):
        try:
            values = (
                _listed(record, "image_id", images, "images"),
                _listed(record, "category_id", categories, "categories"),
                *_box_and_area(record),
                _crowd(record),
            )
            first = objects.setdefault((repr(record.get("id", [place])), values), place)
            if first != place:
                raise ValueError(f"it repeats annotations[{first}], id and all; remove one")
        except ValueError as error:
            raise ValueError(f"annotations[{place}]: {error}") from None
    rows = np.array([values for _, values in objects], np.float64).reshape(-1, 8)
    image, category = rows[:, :2].T.astype(np.int64)
    box, area, crowd = rows[:, 2:6], rows[:, 6], rows[:, 7] != 0
    return Truth(images, categories, image, category, box, area, crowd, _sizes(contents, images))


def _sizes(contents: object, images: dict[Id, int]) -> Array | None:
    """Returns the width and height of each image by its number, or None unless all have them."""
    sizes = np.zeros((len(images), 2))
    try:
        for record in _records(contents, "images"):
            size = [_number(record.get(side), side) for side in ("width", "height")]
            sizes[images[_id(record, "id")]] = size
    except ValueError:
        return None
    return sizes if (sizes > 0).all() else None


def _records(contents: object, name: str) -> list[_Record]:
    """Returns one of the file's lists, or raises ValueError."""
    records = contents.get(name) if isinstance(contents, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError(
            f'there is no list of objects named "{name}"; a COCO file of the truth has "images", '
            '"categories" and "annotations"'
        )
    return records


def _number_ids(contents: object, name: str) -> dict[Id, int]:
    """Numbers the ids of the images or categories in ascending order, by which COCO breaks ties."""
    records: dict[Id, _Record] = {}
    for place, record in enumerate(_records(contents, name)):
        try:
            key = _id(record, "id")
            if records.setdefault(key, record) != record:
                raise ValueError(f"the id {key!r} is repeated; give each of the {name} its own")
        except ValueError as error:
            raise ValueError(f"{name}[{place}]: {error}") from None
    ordered = sorted(records, key=lambda key: (isinstance(key, str), key))
    return {key: number for number, key in enumerate(ordered)}


def _id(record: _Record, member: str) -> Id:
    """Returns the id in a record's member, or raises ValueError."""
    if record.get(member) is None:
        raise ValueError(f'"{member}" is missing')
    return to_id(record[member])


def _listed(record: _Record, member: str, numbers: dict[Id, int], name: str) -> int:
    """Returns the number of an annotation's image or category, which the list `name` must have."""
    key = _id(record, member)
    if key not in numbers:
        raise ValueError(
            f'"{name}" lacks its {member}, {key!r}; add that, or remove the annotation'
        )
    return numbers[key]


def _number(value: Any, member: str) -> float:
    """Returns a finite number, which may be in quotes. Raises ValueError, naming the member."""
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f'"{member}" has {value!r:.60}, which is not a finite number')


def _box_and_area(record: _Record) -> tuple[float, ...]:
    """Returns an annotation's left, top, width, height and area."""
    box, area = record.get("bbox"), record.get("area")
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(f'"bbox" is {box!r:.60}, not a list of left, top, width and height')
    left, top, width, height = (_number(value, "bbox") for value in box)
    if record.get("segmentation"):
        if area is None:
            raise ValueError('"area" is missing; give that of its segmentation, or of its box')
        area = _number(area, "area")
    else:
        # A labelling tool that computes no areas leaves them out, or writes 0.
        area = _number(area or 0, "area") or width * height
    if min(width, height, area) < 0:
        raise ValueError(f"its width, height or area is negative: {width}, {height}, {area}")
    return left, top, width, height, area


def _crowd(record: _Record) -> float:
    """Returns 1 for a crowd, and 0 for one object, which an annotation is unless it says so."""
    crowd = _number(record.get("iscrowd") or 0, "iscrowd")
    if crowd not in (0, 1):
        raise ValueError(f'"iscrowd" is {crowd}, not 0 or 1')
    return crowd
