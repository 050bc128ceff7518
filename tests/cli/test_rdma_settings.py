"""Every kind of process refuses a bad RDMA setting of Muster's, and none refuses NCCL's."""

import subprocess
import sys

import pytest

from harness import DEADLINE_SECONDS, run_muster

PROGRAM = """
import muster, numpy as np
with muster.open("val") as dataset:
    dataset.push(index=np.arange(3))
"""
BAD = pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("MUSTER_NICS", "absent_0", 'MUSTER_NICS names "absent_0", but this host'),
        ("MUSTER_IB_TC", "256", "MUSTER_IB_TC must be a traffic class from 0 to 255"),
    ],
)


def run_program():
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=DEADLINE_SECONDS, check=False
    )


@BAD
def test_an_aggregator_refuses_to_start(monkeypatch, tmp_path, name, value, words):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", str(tmp_path))
    for command in (["serve", "--listen", "127.0.0.1:0"], ["run", "--", "echo", "ran"]):
        run = run_muster(*command)
        assert (run.returncode, run.stdout) == (2, "")
        assert words in run.stderr
    assert f"cannot start an aggregator: {words}" in run_program().stderr


@BAD
def test_a_rank_is_refused_at_connect(name, value, words):
    run = run_muster("run", "--", "env", f"{name}={value}", sys.executable, "-c", PROGRAM)
    assert run.returncode == 1
    assert f"Invalid: {words}" in run.stderr


def test_a_job_that_rules_out_rdma_need_not_have_the_nic(monkeypatch):
    monkeypatch.setenv("MUSTER_NICS", "absent_0")
    monkeypatch.setenv("MUSTER_TRANSPORT", "local,tcp")
    run = run_program()
    assert (run.returncode, run.stderr) == (0, "")


def test_nccls_variables_for_another_cluster_go_unremarked(monkeypatch):
    for name in ("IB_HCA", "IB_TC", "IB_SL", "IB_PKEY", "IB_GID_INDEX", "NET_GDR_LEVEL"):
        monkeypatch.setenv(f"NCCL_{name}", "=absent_0:1" if name == "IB_HCA" else "999")
    run = run_program()
    assert (run.returncode, run.stderr) == (0, "")
