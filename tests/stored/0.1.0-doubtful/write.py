"""Wrote this folder's files, with a build of release 0.1.0. They are never written again.

    sudo unshare --uts --mount python tests/stored/0.1.0-doubtful/write.py BUILD_DIRECTORY

The datasets are ones that this release accepted, or judged otherwise than later ones do.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = runpy.run_path(str(HERE.parent / "0.1.0/write.py"))

SUM = {"sum": "sum(value)"}
BATCH_METRICS = {
    "sum": "sum(hits)",
    "mean": "mean(loss)",
    "weighted": "mean(loss, weight=hits)",
    "sliced": "mean(loss, by=id)",
}

# For each dataset, its metrics and each of its two ranks' pushes.
DATASETS = {
    "local_ids": (SUM, [{"id": [0, 1], "value": [1, 2]}], [{"id": [0, 1], "value": [4, 8]}]),
    "rounding": (SUM, [{"id": [0], "value": [0.3]}], [{"id": [0], "value": [0.1 + 0.2]}]),
    "beyond_padding": (SUM, [{"id": 0, "value": value} for value in range(4)], []),
    "missing_key": (SUM, [{"id": [0, None], "value": [1, 2]}], [{"id": [2], "value": [4]}]),
    "batch_values": (
        BATCH_METRICS,
        [{"id": [0, 2], "hits": 2, "loss": 1.0}],
        [{"id": [1, 0], "hits": 1, "loss": 4.0}],
    ),
}


def write_journal():
    import muster

    warnings.simplefilter("ignore", muster.MusterWarning)
    for name, (metrics, *shares) in DATASETS.items():
        for rank, pushes in enumerate(shares):
            os.environ.update(MUSTER_RANK=str(rank), MUSTER_WORLD_SIZE="2")
            with muster.open(name, metrics, step=0) as out:
                for push in pushes:
                    out.push(push)
        out.result(partial=True)


def main():
    TOOLS["enter_neutral_directory"](Path(sys.argv[1]))
    with TOOLS["aggregator"]("--data-dir=journal") as variables:
        command = [sys.executable, HERE / "write.py", "--push"]
        subprocess.run(command, env=os.environ | variables, check=True)
    shutil.copytree("journal", HERE / "journal")
    reader = runpy.run_path(str(HERE.parent / "answers.py"))["Reader"]
    with TOOLS["aggregator"]("--data-dir=journal", "--lease=3600") as variables:
        answers = reader(TOOLS["MUSTER"], variables, "secret").collect()
    lines = (f"{json.dumps(title)}: {json.dumps(answer)}" for title, answer in answers.items())
    (HERE / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    (write_journal if sys.argv[1] == "--push" else main)()
