"""Checks what run.sh left against scikit-learn: check.py TRANSPORT OUTPUT_DIRECTORY"""

import csv
import re
import sys
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, roc_auc_score

transport, output = sys.argv[1], Path(sys.argv[2])
with (output / "predictions.csv").open() as file:
    predicted, digits, scores = zip(
        *((int(a), int(b), float.fromhex(c)) for a, b, c in csv.reader(file)), strict=True
    )
assert list(digits) == list(load_digits().target[1000:])
expected = {
    "accuracy": accuracy_score(digits, predicted),
    "auroc": roc_auc_score([digit % 2 for digit in digits], scores),
}


def check_job(name, padding):
    """Returns what the job printed, and its metrics, which must be scikit-learn's."""
    text = (output / f"{name}.txt").read_text()
    assert f"797 rows, {padding} duplicates removed" in text, text
    values = {name: float(value) for name, value in re.findall(r"^(\w+) = (.+)$", text, re.M)}
    for metric, value in expected.items():
        assert abs(values[metric] - value) <= 1e-12, (metric, values[metric], value)
    return text, values


seen = []
for ranks, padding in [(1, 0), (3, 1), (4, 3)]:
    text, values = check_job(ranks, padding)
    assert text.count(f"pushed over {transport},") == ranks, text
    seen.append(values)
assert seen[0] == seen[1] == seen[2], seen
print(f"{transport}: {seen[0]} at 1, 3 and 4 ranks, as scikit-learn has it")

if transport == "verbs":
    text, values = check_job("demo", padding=3)
    direct = r"^rank (\d) pushed from GPU \d \(Stand-in\) over verbs \(NIC .+\) by the dmabuf path,"
    assert sorted(re.findall(direct, text, re.M)) == ["0", "1", "2", "3"], text
    assert "GPU: none. A stand-in" in text, text
    assert ("is Soft-RoCE" in text) or "rxe0" not in text, text
    assert values == seen[0], (values, seen[0])
    print("The demo's four ranks got the same values from GPU memory, by GPUDirect over verbs")
