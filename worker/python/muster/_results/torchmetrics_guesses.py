"""Has a torchmetrics metric guess once, for all the rows, what it would guess for each batch.

Those guesses are whether scores are logits, and the range of images' values.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torchmetrics import Metric, classification, image

_SOFTMAX_USERS = (
    classification.MulticlassPrecisionRecallCurve,
    classification.MulticlassCalibrationError,
    classification.MulticlassHingeLoss,
)
_RANGE_USERS = (
    image.StructuralSimilarityIndexMeasure,
    image.MultiScaleStructuralSimilarityIndexMeasure,
)


class _LogitsGuess:
    """Takes all scores for logits if any that is not ignored lies outside 0..1."""

    def __init__(self, normalize: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """`normalize` is what the metric does with logits."""
        self._normalize = normalize
        self._has_logits = self._took_probabilities = False

    def update(
        self,
        metric: Any,
        update: Callable[..., None],
        preds: Any,
        target: Any,
        *rest: Any,
        **named: Any,
    ) -> None:
        """Calls `update`, with logits that it would take for probabilities already normalised."""
        if preds.is_floating_point():
            scores = preds
            if metric.ignore_index is not None and preds.ndim >= target.ndim:
                ignored = target == metric.ignore_index
                ignored = ignored if preds.ndim == target.ndim else ignored.unsqueeze(1)
                if all(n in (1, m) for n, m in zip(ignored.shape, preds.shape, strict=False)):
                    scores = preds.masked_fill(ignored, 0)
            if not ((scores >= 0) & (scores <= 1)).all():
                self._has_logits = True
            elif self._has_logits:
                preds = self._normalize(scores)
            else:
                preds, self._took_probabilities = scores, True
        update(preds, target, *rest, **named)

    def settle(self) -> bool:
        """Ends a pass over the rows. Returns whether every batch was read as all of them are."""
        was_wrong, self._took_probabilities = self._has_logits and self._took_probabilities, False
        return not was_wrong


class _RangeGuess:
    """Takes the range of all the images for the `data_range` that was not given."""

    def __init__(self) -> None:
        """Begins with no images seen."""
        self._lows, self._highs = [math.inf] * 2, [-math.inf] * 2  # of preds, and of target
        self._batches = 0
        self._range: float | None = None

    def update(self, metric: Any, update: Callable[..., None], preds: Any, target: Any) -> None:
        """Calls `update` with the range if it is known, and notes the batch's extremes."""
        for index, batch in enumerate((preds, target)):
            self._lows[index] = min(self._lows[index], batch.min().item())
            self._highs[index] = max(self._highs[index], batch.max().item())
        self._batches += 1
        metric.data_range = self._range
        if self._range is not None or self._batches == 1:
            update(preds, target)

    def settle(self) -> bool:
        """Ends a pass over the rows. Returns whether every batch had the range of all of them."""
        if self._range is not None or self._batches <= 1:
            self._batches = 0
            return True
        self._range = max(high - low for low, high in zip(self._lows, self._highs, strict=True))
        return False


def _guess_of(metric: Any) -> _LogitsGuess | _RangeGuess | None:
    """A new guess for a metric whose `update` is torchmetrics' own and makes one; else None."""
    if not isinstance(metric, Metric):
        return None
    update = type(metric).update
    if not update.__module__.startswith("torchmetrics."):
        return None
    if isinstance(metric, _RANGE_USERS) and metric.data_range is None:
        return _RangeGuess()
    if isinstance(metric, _SOFTMAX_USERS):
        return _LogitsGuess(functools.partial(torch.softmax, dim=1))
    if ".classification." in update.__module__ and update.__qualname__.startswith(
        ("Binary", "Multilabel")
    ):
        return _LogitsGuess(torch.sigmoid)
    return None


class Guesses:
    """The guesses of all the metrics inside one, kept from one pass over the rows to the next."""

    def __init__(self) -> None:
        """Begins with nothing known of the rows."""
        self._by_path: dict[str, _LogitsGuess | _RangeGuess] = {}

    def watch(self, metric: torch.nn.Module) -> None:
        """Routes the updates of a new copy of the metric, and of those inside it, through here."""
        part: Any
        for path, part in metric.named_modules():
            if guess := self._by_path.get(path) or _guess_of(part):
                self._by_path[path] = guess
                part.update = functools.partial(guess.update, part, part.update)

    def settle(self) -> bool:
        """Ends a pass over the rows. Returns False if it must be made again, on a new copy."""
        settled = [guess.settle() for guess in self._by_path.values()]
        return all(settled)
