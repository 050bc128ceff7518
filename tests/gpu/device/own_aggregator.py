"""Outside `muster run`, the package starts an aggregator, and an evaluator for a Python metric."""

import muster

metrics = {"auc": "auroc(score, label)", "positives": lambda table: table["label"].sum()}
with muster.open("val", metrics=metrics) as out:
    out.push(id=[0, 1, 2, 3, 4], score=[0.1, 0.8, 0.6, 0.4, 0.9], label=[0, 1, 0, 1, 1])
result = out.result()
assert (result["auc"], result["positives"]) == (5 / 6, 3), result
print(f"{result.rows} rows went over {out.stats()['transport']}")
