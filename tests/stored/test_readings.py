"""The metrics that release 0.1.0 stored keep its reading of their columns."""

import json
import shutil
from pathlib import Path

from harness import MUSTER

from .answers import Reader

STORED = Path(__file__).parent / "0.1.0-readings"


def test_stored_metrics_keep_their_values_and_new_ones_have_today_s_rules(serve):
    shutil.copytree(STORED / "journal", "journal")
    server = serve("--data-dir=journal", "--lease=3600", "--keep=all")
    reader = Reader(MUSTER, server.variables, server.secret_file)
    found = json.loads(reader.run("eval", "--job=default", "--json", "readings").stdout)["metrics"]
    assert found == json.loads((STORED / "answers.json").read_text())
    asked = reader.run("eval", "--job=default", "readings", "m=accuracy(guesses, labels)")
    assert asked.returncode != 0
    assert "multilabel=true" in asked.stdout + asked.stderr
