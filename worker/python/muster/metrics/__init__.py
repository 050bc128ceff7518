"""Metrics whose definition is another library's code, as functions of the table.

muster.open("val", metrics={"coco": muster.metrics.coco_map(), "bleu": muster.metrics.bleu()})
"""

from muster.metrics._bleu import bleu
from muster.metrics._coco import coco_map

__all__ = ["bleu", "coco_map"]
