"""COCO's average precision and recall of boxes, by pycocotools."""

import contextlib
import io
import json
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from muster._base.column_types import Array
from muster._base.errors import Invalid
from muster._base.optional import needs_package
from muster._results.table import Table

Record = dict[str, Any]

# In the order of COCOeval.stats.
_STATISTICS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
)
_BOX_FORMATS = ("xyxy", "xywh", "cxcywh")


def coco_map(
    annotations: str | os.PathLike[str] | None = None,
    *,
    boxes: str = "boxes",
    scores: str = "scores",
    labels: str = "labels",
    image: str = "id",
    true_boxes: str = "true_boxes",
    true_labels: str = "true_labels",
    true_crowd: str | None = None,
    true_area: str | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy",
) -> Callable[[Table], dict[str, float]]:
    """Makes a metric that gives COCO's twelve figures, for a table with a row for each image.

    Args:
        annotations: A COCO file of the truth, in which the column `image` holds each row's id.
            Without one, the truth is in the `true_` columns.
        boxes, scores, labels: The columns of an image's detections: (n, 4), (n,) and (n,).
        true_boxes, true_labels: Likewise, of its objects.
        true_crowd, true_area: By default no object is a crowd, and each has the area of its box.
        box_format: That of the columns, in pixels.
    """
    with needs_package("pycocotools", "muster.metrics.coco_map"):
        import pycocotools.coco  # noqa: F401
    if box_format not in _BOX_FORMATS:
        raise Invalid(f"box_format must be one of {_BOX_FORMATS}, not {box_format!r}")
    path = None if annotations is None else os.path.abspath(annotations)
    if path and not os.path.isfile(path):
        raise Invalid(f"there is no file of annotations at {path}")
    detected = {"category_id": labels, "score": scores}
    actual = {"category_id": true_labels, "iscrowd": true_crowd, "area": true_area}

    def coco_map(table: Table) -> dict[str, float]:
        """COCO's twelve average precisions and recalls, by name. NaN where undefined."""
        if not len(table):
            return dict.fromkeys(_STATISTICS, math.nan)
        if path:
            images = np.asarray(table[image]).tolist()
            truth = _read_truth(path, images)
        else:
            images = list(range(len(table)))
            truth = _coco_dataset(
                images, list(_box_records(table, images, true_boxes, actual, box_format))
            )
        detections = _coco_dataset(
            images, list(_box_records(table, images, boxes, detected, box_format))
        )
        return _evaluate(truth, detections, images)

    return coco_map


def _read_truth(path: str, images: list[Any]) -> Record:
    """Returns a COCO file's contents. Raises Invalid if one of `images` is absent or repeated."""
    with open(path, "rb") as file:
        truth: Record = json.load(file)
    if len(set(images)) < len(images):
        raise Invalid("two rows are of the same image; make its id the dataset's key")
    if unknown := set(images) - {image["id"] for image in truth["images"]}:
        raise Invalid(f"{path} has no image {min(unknown)!r}; push each image's own id")
    return truth


def _float_rows(table: Table, column: str) -> Iterator[Array]:
    """Yields a column's value in each row as an f64 array. Raises Invalid if NaN or missing."""
    for row, cell in enumerate(table[column]):
        values = np.asarray(cell, np.float64)
        if np.isnan(values).any():
            raise Invalid(f"in row {row}, column {column!r} is NaN or missing")
        yield values


def _to_xywh(boxes: Array, box_format: str) -> Array:
    """Converts (n, 4) boxes from `box_format` to COCO's left, top, width and height."""
    start, rest = boxes[:, :2], boxes[:, 2:]
    if box_format == "xyxy":
        return np.hstack([start, rest - start])
    return np.hstack([start - rest / 2, rest]) if box_format == "cxcywh" else boxes


def _box_records(
    table: Table, images: list[Any], boxes: str, columns: dict[str, Any], box_format: str
) -> Iterator[Record]:
    """Yields COCO's annotation record for each box in the column `boxes`, row by row.

    `images` has each row's image id. `columns` maps other members, such as "score", to their
    columns or to None. Raises Invalid if a row's shapes do not match.
    """
    cells = {member: _float_rows(table, column) for member, column in columns.items() if column}
    for row, (image, corners) in enumerate(zip(images, _float_rows(table, boxes), strict=True)):
        if corners.size and corners.shape[1:] != (4,):
            raise Invalid(f"in row {row}, column {boxes!r} has shape {corners.shape}, not (n, 4)")
        records = [
            {"image_id": image, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            for box in _to_xywh(corners.reshape(-1, 4), box_format).tolist()
        ]
        for member, column in cells.items():
            values = next(column).ravel().tolist()
            if len(values) != len(records):
                raise Invalid(
                    f"in row {row}, column {columns[member]!r} has {len(values)} values for "
                    f"{len(records)} boxes"
                )
            for record, value in zip(records, values, strict=True):
                record[member] = value
        yield from records


def _coco_dataset(images: list[Any], objects: list[Record]) -> Record:
    """Images and their boxes, in the form of a COCO file."""
    return {
        "images": [{"id": image} for image in images],
        "categories": [{"id": label} for label in sorted({o["category_id"] for o in objects})],
        # pycocotools takes an id of 0 to mean no match.
        "annotations": [record | {"id": number} for number, record in enumerate(objects, 1)],
    }


def _coco_index(dataset: Record) -> Any:
    """Returns a pycocotools COCO object, with its index built, for a dict in COCO's file format.

    This serves for detections too, since COCO.loadRes fails if there are none.
    """
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = dataset
    coco.createIndex()
    return coco


def _evaluate(truth: Record, detections: Record, images: list[Any]) -> dict[str, float]:
    """Scores the detections on those images against the truth, by COCOeval, printing nothing.

    Returns COCO's twelve average precisions and recalls by name, with NaN where undefined.
    """
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_coco_index(truth), _coco_index(detections), "bbox")
        evaluation.params.imgIds = images
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    # COCOeval gives -1 where there is no object of a size.
    values = [math.nan if value < 0 else float(value) for value in evaluation.stats]
    return dict(zip(_STATISTICS, values, strict=True))
