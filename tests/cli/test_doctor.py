import json
import re
import socket

import pytest

from harness import BUILD, run_muster

STANDIN = BUILD / "tests" / "standin"


def findings(run, check):
    """The status and text of each finding of one check, from `muster doctor --json`."""
    report = json.loads(run.stdout)
    assert report["ok"] == (run.returncode == 0)
    assert all((each["cure"] is None) == (each["status"] == "ok") for each in report["findings"])
    return [
        (each["status"], each["finding"]) for each in report["findings"] if each["check"] == check
    ]


def test_with_no_address_it_makes_round_trips_to_its_own_aggregator():
    run = run_muster("doctor", "--json")
    assert run.returncode == 0
    trips = [text for status, text in findings(run, "round trip") if status == "ok"]
    assert trips[0].startswith("local, which a worker here takes")
    assert trips[-1].startswith("tcp: connected, pushed 1 MiB and read it back intact")
    for check in ("rdma", "locked memory", "transport", "cuda"):
        assert findings(run, check)


def test_it_claims_no_rank_in_a_real_job():
    run = run_muster("run", "--verbose", "--job", "training", "--", "muster", "doctor")
    assert run.returncode == 0
    assert 'to job "training"' in run.stdout
    assert "-> set MUSTER_TOKEN to what `muster token doctor` prints" in run.stdout
    assert "launch" not in run.stderr


def test_an_aggregator_that_is_not_there_within_the_timeout_fails_it(monkeypatch):
    monkeypatch.setenv("MUSTER_TOKEN", "doctor.rw.0.0.00000000." + "0" * 64)
    monkeypatch.setenv("MUSTER_CONNECT_TIMEOUT", "6")  # more than the doctor's own
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        run = run_muster("doctor", "--json", "--address", f"127.0.0.1:{unheard.getsockname()[1]}")
    assert run.returncode == 1
    [(status, text)] = findings(run, "aggregator")
    assert status == "failed"
    assert "cannot reach an aggregator" in text
    assert float(re.search(r"after ([\d.]+) s", text)[1]) >= 6


@pytest.mark.skipif(not STANDIN.exists(), reason="this build has no CUDA headers")
def test_it_pushes_from_each_gpu(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STANDIN))
    run = run_muster("doctor", "--json")
    assert [status for status, _ in findings(run, "dma-buf")] == ["ok", "ok"]
    for gpu, (_, text) in zip((0, 1), findings(run, "gpu push"), strict=True):
        assert f"from GPU {gpu} came back intact, over local by the pinned path" in text
    rows = json.loads(run.stdout)["table"]
    assert [(row["gpu"], row["path"]) for row in rows[:2]] == [(0, "pinned"), (1, "pinned")]

    monkeypatch.setenv("MUSTER_GPUDIRECT", "require")
    run = run_muster("doctor", "--json")
    assert run.returncode == 1
    assert [status for status, _ in findings(run, "gpu push")] == ["failed", "failed"]


def test_it_says_which_settings_are_in_force_and_fails_for_a_bad_one():
    run = run_muster("doctor", "--json", NCCL_IB_TC="0x6a", NCCL_IB_SL="1", MUSTER_IB_SL="2")
    assert findings(run, "settings") == [("ok", "RDMA follows NCCL_IB_TC=106 MUSTER_IB_SL=2")]
    run = run_muster("doctor", "--json", MUSTER_NICS="absent_0")
    [(status, text)] = findings(run, "settings")
    assert status == "failed"
    assert text.startswith('MUSTER_NICS names "absent_0"')
