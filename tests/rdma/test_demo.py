"""The job that `deploy/demo.sh --rdma` runs on a machine with no NIC."""

import re
import subprocess

from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from harness import BUILD, DEADLINE_SECONDS, ROOT, run_muster


def test_four_ranks_push_from_gpus_over_both_rails_and_get_scikit_learns_auroc(tmp_path):
    log = tmp_path / "predictions.csv"
    digits = BUILD / "examples/digits", ROOT / "examples/digits/digits.csv"
    assert run_muster("run", "-n", 1, "--", *digits, log).returncode == 0
    scores = [float.fromhex(line.split(",")[2]) for line in log.read_text().split()]
    expected = roc_auc_score(load_digits().target[1000:] % 2, scores)

    ended = subprocess.run(
        ["deploy/demo-two-machines.sh", BUILD / "tests/standin/libcuda.so.1"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    text = ended.stdout
    print(text)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "797 rows, 3 duplicates removed" in text
    assert abs(float(re.search(r"^auroc = (.+)$", text, re.M)[1]) - expected) <= 1e-12
    assert "GPU: none. A stand-in" in text
    assert "are Soft-RoCE" in text

    line = (
        r"^rank (\d) pushed from GPU (\d) \(Stand-in\) over verbs \(NIC (\S+) to \3\) by the dmabuf"
    )
    ranks, gpus, nics = zip(*sorted(re.findall(line, text, re.M)), strict=True)
    assert (ranks, gpus) == (tuple("0123"), tuple("0101"))
    assert sorted(nics) == ["rxe0:1", "rxe0:1", "rxe1:1", "rxe1:1"]
    carried = re.findall(r"^(\S+) +active +\d+ +([\d.]+) KiB +0$", text, re.M)
    assert [nic for nic, _ in carried] == ["rxe0:1", "rxe1:1"]
    row_bytes = 4 * 4 + 8
    assert all(float(kib) * 1024 >= 400 * row_bytes for _, kib in carried), carried
