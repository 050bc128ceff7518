"""torchmetrics' metrics and collections, run once over the assembled rows.

muster.open("val", {"auc": BinaryAUROC()})  # takes the columns "preds" and "target"
muster.open("val", {"auc": bind(BinaryAUROC(), preds="score", target="label")})
"""

from muster._base.optional import needs_package

with needs_package("torchmetrics", "muster.torchmetrics"):
    from muster._results.torchmetrics_binding import bind

__all__ = ["bind"]
