"""The README's first program, as it stands there."""

import csv
import re
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

from harness.paths import ROOT

README = (ROOT / "README.md").read_text()


@pytest.mark.parametrize("ranks", [None, 3], ids=["python", "torchrun"])
def test_the_first_program_prints_what_the_readme_says(launch, ranks):
    program = Path("eval.py")
    program.write_text(re.search(r"```python\n(.*?)```", README, re.S)[1])
    done = launch.torchrun(ranks, program) if ranks else launch.python(program)

    with open("val.csv") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["id"]) for row in rows] == list(range(10))
    labels, scores = [int(row["label"]) for row in rows], [float(row["score"]) for row in rows]
    misses = sum((score > 0.5) != label for score, label in zip(scores, labels, strict=True))
    expected = f"AUROC {roc_auc_score(labels, scores):.2f}, {misses} misses in 10 rows"
    assert done.stdout == expected + "\n"
    assert "muster" not in done.stderr.lower()
    assert f"both print `{expected}`" in README
