"""Each check of python.sh fails on a copy of the package that breaks its rule."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, ROOT

PACKAGE = Path("worker/python/muster")
IN_A_FUNCTION = "def f():\n    import {}"
FOR_TYPES_ONLY = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import {}"


@pytest.mark.parametrize(
    ("check", "file", "addition", "words"),
    [
        ("imports", "_base/fields.py", IN_A_FUNCTION.format("muster._files"), "below it BROKEN"),
        ("imports", "_files/arrow.py", FOR_TYPES_ONLY.format("muster._results"), "below it BROKEN"),
        ("imports", "stray.py", "", "below it BROKEN"),
        ("imports", "_results/table.py", "import muster._samples.samples", "a row is BROKEN"),
        ("imports", "_api/dataset.py", "import muster.metrics", "metrics BROKEN"),
        (
            "imports",
            "_results/table.py",
            IN_A_FUNCTION.format("muster._results.result"),
            "in a circle BROKEN",
        ),
        ("imports", "lightning/_logs.py", "import muster._native", "public modules BROKEN"),
        ("imports", "_convert/rows.py", "import torch", "its own files BROKEN"),
        ("members", "huggingface/_outputs.py", "def f(out):\n    return out._handle", "SLF001"),
        ("stub", "_native.pyi", "def absent() -> None: ...", "absent is not present at runtime"),
    ],
)
def test_a_broken_rule_fails_its_check(check, file, addition, words):
    shutil.copytree(ROOT / PACKAGE, PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", ".")
    Path("build").symlink_to(BUILD)
    with open(PACKAGE / file, "a") as source:
        print(addition, file=source)

    command = [ROOT / "tests/lint/python.sh", check]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert done.returncode == 1
    assert words in done.stdout
