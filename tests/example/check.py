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

seen = []
for ranks, padding in [(1, 0), (3, 1), (4, 3)]:
    text = (output / f"{ranks}.txt").read_text()
    assert text.count(f"pushed over {transport},") == ranks, text
    assert f"797 rows, {padding} duplicates removed" in text, text
    values = {name: float(value) for name, value in re.findall(r"^(\w+) = (.+)$", text, re.M)}
    for name, value in expected.items():
        assert abs(values[name] - value) <= 1e-12, (name, values[name], value)
    seen.append(values)
assert seen[0] == seen[1] == seen[2], seen
print(f"{transport}: {seen[0]} at 1, 3 and 4 ranks, as scikit-learn has it")
