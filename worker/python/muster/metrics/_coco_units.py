"""Finds out whether detections have other units, or another format, than the objects."""

from collections.abc import Iterator

import numpy as np

from muster._base.column_types import Array
from muster.metrics._coco_file import Truth

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")

_MAX_FRACTION = 2  # of an image's side, since a box that is not clipped may reach past 1
_LOOSE_IOU, _CLOSE_IOU = 0.5, 0.75
_MAX_COMPARED = 500  # detections, those of the highest scores


def to_xywh(boxes: Array, box_format: str) -> Array:
    """Converts boxes of shape (n, 4) to left, top, width and height."""
    start, rest = boxes[:, :2], boxes[:, 2:]
    size = rest - start if box_format == "xyxy" else rest
    return np.hstack([start - size / 2 if box_format == "cxcywh" else start, size])


def are_normalised(boxes: Array) -> bool:
    """Whether boxes are in fractions of their images' sides, and not in pixels."""
    return bool((np.abs(boxes) <= _MAX_FRACTION).all() and (boxes % 1).any())


def find_mismatch(truth: Truth, detections: Array, given: Array, box_format: str) -> str | None:
    """Returns what is wrong with the detections' units or format, and the cure; or else None.

    A row of `detections` is an image's number, a box, a score and a category's number. `given` has
    those boxes as they were pushed. A poor model is no fault: unless only one side is normalised,
    the boxes must find the objects once they are read in another way.
    """
    for boxes, others, which in (
        (given, truth.box, "its boxes are"),
        (truth.box, given, "the true boxes are"),
    ):
        if are_normalised(boxes) and others.size and np.median(others[:, 2:]) > _MAX_FRACTION:
            return (
                f"{which} normalised to 0..1, and the others are in pixels; multiply them by "
                "each image's width and height"
            )
    best = np.argsort(-detections[:, 5], kind="stable")[: min(len(truth.box), _MAX_COMPARED)]
    pairs = _Pairs(truth, detections[best])
    if not len(pairs.own[0]):
        return None
    for other in BOX_FORMATS:
        if pairs.fit_better(_corners(to_xywh(given[best], other))):
            return (
                f"its boxes fit the objects as {other}, not {box_format}; give box_format={other!r}"
            )
    if any(pairs.fit_better(boxes) and pairs.beat_bias(boxes) for boxes in pairs.unscaled()):
        return (
            "its boxes fit the objects only at another scale, as those of resized or padded images "
            "do; convert them to the pixels of the images that the true boxes are in"
        )
    return None


def _corners(boxes: Array) -> Array:
    """Converts left, top, width and height to left, top, right and bottom."""
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


class _Pairs:
    """Some detections, each paired with every object of its image and category."""

    def __init__(self, truth: Truth, detections: Array) -> None:
        """Also pairs each with the objects of another detection, to measure hits by chance."""
        image, category = detections[:, [0, 6]].T.astype(np.int64)
        self._boxes, self._objects = _corners(detections[:, 1:5]), _corners(truth.box)
        self._sizes = None if truth.image_size is None else truth.image_size[image]
        keys = truth.image * len(truth.categories) + truth.category
        wanted = image * len(truth.categories) + category
        objects = [np.flatnonzero(keys == key) for key in wanted]
        # Each is the indices of the pairs' detections, and those of their objects.
        self.own = (
            np.repeat(np.arange(len(objects)), [len(each) for each in objects]),
            np.concatenate([np.zeros(0, np.int64), *objects]),
        )
        order = np.argsort(wanted, kind="stable")
        stranger = np.empty_like(order)
        stranger[order] = np.roll(order, len(order) // 2)
        self._by_chance = stranger[self.own[0]], self.own[1]

    def unscaled(self) -> Iterator[Array]:
        """Yields the detections' corners with each usual way to resize an image undone."""
        zero = np.zeros((len(self._boxes), 2))
        ways = [(zero + 1, zero)]  # the lengths that the resizing made equal, and the padding
        if (sizes := self._sizes) is not None:
            longer, shorter = zero + sizes.max(1)[:, None], zero + sizes.min(1)[:, None]
            ways += [(sizes, zero), (shorter, zero), (longer, zero), (longer, (longer - sizes) / 2)]
        found, objects = self.own
        for unit, padding in ways:
            with np.errstate(all="ignore"):
                true_ends = (self._objects[objects, 2:] + padding[found]) / unit[found]
                scale = np.median(self._boxes[found, 2:] / true_ends, axis=0)
                boxes = self._boxes * np.tile(unit / scale, 2) - np.tile(padding, 2)
            if np.isfinite(boxes).all():
                yield boxes

    def fit_better(self, boxes: Array) -> bool:
        """Whether these corners find far more objects than the detections' own, or than chance."""
        before, after = self._overlaps(self._boxes, self.own), self._overlaps(boxes, self.own)
        # A small move, or a loose fit, may only make up for a model's bias.
        moved = np.abs(boxes - self._boxes).max(1) > 0.15 * np.abs(boxes).max(1)
        gained = np.sum(moved & (before < _LOOSE_IOU) & (after > _CLOSE_IOU))
        lost = np.sum((before > _LOOSE_IOU) & (after < before - 0.1))
        by_chance = np.sum(self._overlaps(boxes, self._by_chance) > _CLOSE_IOU)
        return bool(gained > 3 + len(boxes) / 8 + 3 * (lost + by_chance))

    def beat_bias(self, boxes: Array) -> bool:
        """Whether these corners fit better than the detections less their median error.

        That error is taken in pixels, and in the boxes' own sides.
        """
        found, objects = self.own
        errors, fits = self._boxes[found] - self._objects[objects], []
        sides = np.tile(self._boxes[:, 2:] - self._boxes[:, :2], 2).clip(1e-9)
        for unit in np.ones_like(sides), sides:
            unbiased = self._boxes - unit * np.median(errors / unit[found], axis=0)
            fits.append(self._overlaps(unbiased, self.own).sum())
        return bool(self._overlaps(boxes, self.own).sum() > max(fits))

    def _overlaps(self, boxes: Array, pairs: tuple[Array, Array]) -> Array:
        """For each box, its highest IoU with the objects that it is paired with."""
        found, true = boxes[pairs[0]], self._objects[pairs[1]]
        sides = np.minimum(found[:, 2:], true[:, 2:]) - np.maximum(found[:, :2], true[:, :2])
        shared = sides.clip(0).prod(1)
        areas = sum((each[:, 2:] - each[:, :2]).clip(0).prod(1) for each in (found, true))
        highest = np.zeros(len(boxes))
        np.maximum.at(highest, pairs[0], shared / np.where(shared, areas - shared, 1))
        return highest
