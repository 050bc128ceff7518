"""COCO's average precision and recall of boxes, by hotcoco."""

import math
import os
from collections.abc import Callable
from typing import Literal

import numpy as np

from muster._base.column_types import Array
from muster._base.errors import Invalid
from muster._base.optional import needs_package
from muster._results.table import Table
from muster.metrics._coco_file import Id, Truth, read_truth, to_id
from muster.metrics._coco_units import BOX_FORMATS, are_normalised, find_mismatch, to_xywh

# In the order of COCOeval.stats.
_STATISTICS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
)


def coco_map(
    annotations: str | os.PathLike[str] | None = None,
    *,
    subset: bool = False,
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
            It is read and checked by this call. Without one, the truth is in the `true_` columns.
        subset: Score only the images that were pushed. By default all of the file's must be.
        boxes, scores, labels: The columns of an image's detections: (n, 4), (n,) and (n,).
        true_boxes, true_labels: Likewise, of its objects.
        true_crowd, true_area: By default no object is a crowd, and each has the area of its box.
        box_format: That of the columns, in pixels.
    """
    with needs_package("hotcoco", "muster.metrics.coco_map"):
        import hotcoco  # noqa: F401
    if box_format not in BOX_FORMATS:
        raise Invalid(f"box_format must be one of {BOX_FORMATS}, not {box_format!r}")
    path = "" if annotations is None else os.path.abspath(annotations)
    in_file = read_truth(path) if path else None

    def coco_map(table: Table) -> dict[str, float]:
        """COCO's twelve average precisions and recalls, by name. NaN where undefined."""
        if not len(table):
            return dict.fromkeys(_STATISTICS, math.nan)
        found = _Boxes(table, boxes, box_format)
        found_ids, found_places = found.labels(labels)
        if in_file:
            truth, images = in_file, _pushed_images(table, image, in_file, path, subset)
            if unknown := [label for label in found_ids if label not in truth.categories]:
                raise Invalid(
                    f"column {labels!r} has {_examples(unknown)}, which the categories of {path} "
                    f"lack: they are {_examples(list(truth.categories))}. Map the model's classes "
                    "to those ids, and drop the detections of any other class"
                )
        else:
            objects = _Boxes(table, true_boxes, box_format)
            truth = _pushed_truth(objects, true_labels, true_area, true_crowd, found_ids)
            images = np.arange(len(table))
        category = _numbers(found_ids, truth.categories)[found_places]
        detections = np.column_stack(
            [images[found.row], found.box, found.numbers(scores), category]
        )
        if mismatch := find_mismatch(truth, detections, found.given, box_format):
            raise Invalid(f"column {boxes!r} does not match the truth: {mismatch}")
        values = _evaluate(truth, detections, images)
        if are_normalised(truth.box):  # COCO's sizes are in pixels
            values |= {n: math.nan for n in values if n.endswith(("small", "medium", "large"))}
        return values

    return coco_map


class _Boxes:
    """The boxes of all of a table's rows. Methods raise Invalid, naming a faulty row and column."""

    def __init__(self, table: Table, column: str, box_format: str) -> None:
        """Reads a column of boxes into `box`, as left, top, width and height, and their `row`."""
        self._table = table
        cells = [np.asarray(cell) for cell in table[column]]
        for row, cell in enumerate(cells):
            if cell.size and cell.shape[1:] != (4,):
                raise Invalid(
                    f"in row {row}, column {column!r} is missing or has shape {cell.shape}, not "
                    "(n, 4); push an empty list for an image with no boxes"
                )
        self.counts = [cell.size // 4 for cell in cells]
        self.row = np.repeat(np.arange(len(cells)), self.counts)
        self.given = self._as_floats(_joined(cells), column).reshape(-1, 4)
        self.require(np.isfinite(self.given), column, "is NaN or infinite")
        self.box = to_xywh(self.given, box_format)
        self.require(
            self.box[:, 2:] >= 0,
            column,
            f"has a box of negative width or height, if it is {box_format}; give the right "
            "box_format=, or drop such boxes",
        )

    def numbers(self, column: str) -> Array:
        """Returns a column's number for each box."""
        values = self._as_floats(self._values(column), column)
        self.require(~np.isnan(values), column, "is NaN")
        return values

    def labels(self, column: str) -> tuple[list[Id], Array]:
        """Returns a column's distinct labels, and for each box the place of its own among them."""
        distinct, places = np.unique(self._values(column), return_inverse=True)
        return _ids(distinct.tolist(), column), places

    def require(self, right: Array, column: str, fault: str) -> None:
        """Raises Invalid with `fault`, at the first box that has a false value in `right`."""
        if not right.all():
            row = self.row[np.nonzero(~right)[0][0]]
            raise Invalid(f"in row {row}, column {column!r} {fault}")

    def _values(self, column: str) -> Array:
        """Returns a column's value for each box."""
        cells = [np.asarray([] if cell is None else cell) for cell in self._table[column]]
        for row, (cell, count) in enumerate(zip(cells, self.counts, strict=True)):
            if cell.size != count:
                raise Invalid(
                    f"in row {row}, column {column!r} has {cell.size} values for {count} boxes"
                )
        return _joined(cells)

    @staticmethod
    def _as_floats(values: Array, column: str) -> Array:
        """Returns a column's values as f64."""
        if values.dtype.kind not in "biuf":
            raise Invalid(f"column {column!r} must hold numbers")
        return values.astype(np.float64)


def _joined(cells: list[Array]) -> Array:
    """Returns all the cells' elements. An empty cell has no say in their type."""
    return np.concatenate([cell.ravel() for cell in cells if cell.size] or [np.zeros(0)])


def _ids(values: list[object], column: str) -> list[Id]:
    """Converts a column's values to ids, or raises Invalid."""
    try:
        return [to_id(value) for value in values]
    except ValueError as error:
        raise Invalid(f"column {column!r} must hold ids, but {error}") from None


def _numbers(ids: list[Id], numbers: dict[Id, int]) -> Array:
    """Returns each id's number."""
    return np.array([numbers[key] for key in ids], np.int64)


def _examples(ids: list[Id]) -> str:
    """The first few ids, for a message."""
    return ", ".join(map(repr, ids[:5])) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")


def _pushed_images(table: Table, column: str, truth: Truth, path: str, subset: bool) -> Array:
    """Returns the number of each row's image. Raises Invalid if the rows and the file differ."""
    # torchvision's datasets give an image's id as a tensor of one element.
    ids = _ids([np.squeeze(cell).tolist() for cell in table[column]], column)
    if unknown := [key for key in ids if key not in truth.images]:
        raise Invalid(
            f"{path} has no image {_examples(unknown)}; push each image's own id in the column "
            f"{column!r}, or name another with image="
        )
    pushed: set[Id] = set()
    for key in ids:
        if key in pushed:
            raise Invalid(f"two rows are of the image {key!r}; make its id the dataset's key")
        pushed.add(key)
    if not subset and (absent := [key for key in truth.images if key not in pushed]):
        raise Invalid(
            f"{len(absent)} of the {len(truth.images)} images of {path} were not pushed: "
            f"{_examples(absent)}. Push a row for each, even with no detections, or give "
            "subset=True to score only those that were"
        )
    return _numbers(ids, truth.images)


def _pushed_truth(
    objects: _Boxes, labels: str, area: str | None, crowd: str | None, detected: list[Id]
) -> Truth:
    """The truth in the named columns, with a category for each true or `detected` label."""
    ids, places = objects.labels(labels)
    padding = np.array([isinstance(key, int) and key < 0 for key in ids], bool)
    objects.require(~padding[places], labels, "is negative; leave out the boxes that are padding")
    areas, crowds = objects.box[:, 2] * objects.box[:, 3], np.zeros(len(places))
    if area:
        areas = objects.numbers(area)
        objects.require(areas >= 0, area, "is negative")
    if crowd:
        crowds = objects.numbers(crowd)
        objects.require(np.isin(crowds, (0, 1)), crowd, "is neither 0 nor 1")
    if ids and detected and isinstance(ids[-1], str) != isinstance(detected[-1], str):
        raise Invalid(f"of {labels!r} and the detections' labels, one is text and one is numbers")
    images: dict[Id, int] = {row: row for row in range(len(objects.counts))}
    categories = {key: number for number, key in enumerate(dict.fromkeys(ids + detected))}
    category = _numbers(ids, categories)[places]
    return Truth(images, categories, objects.row, category, objects.box, areas, crowds != 0)


def _evaluate(truth: Truth, detections: Array, images: Array) -> dict[str, float]:
    """Returns COCO's twelve figures on those images by name, with NaN where undefined.

    A row of `detections` is an image's number, a box, a score and a category's number.
    """
    from hotcoco import COCO, COCOeval

    kept = np.isin(truth.image, images)
    objects = COCO.from_arrays(
        [{"id": number} for number in np.sort(images).tolist()],
        # hotcoco prints a warning for a category that has no name.
        [{"id": number, "name": str(number)} for number in truth.categories.values()],
        truth.image[kept],
        truth.category[kept],
        truth.box[kept],
        area=truth.area[kept],
        iscrowd=truth.crowd[kept],
    )
    evaluation = COCOeval(objects, objects.load_res(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()  # sets `stats`, as summarize() does, but prints nothing
    # COCOeval gives -1 where there is no object of a size.
    values = [math.nan if value < 0 else float(value) for value in evaluation.stats]
    return dict(zip(_STATISTICS, values, strict=True))
