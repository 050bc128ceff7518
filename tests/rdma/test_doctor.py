"""`muster doctor` on the workers' machine."""

import json

from harness import BUILD, MUSTER


def test_the_doctor_finds_which_ports_reach_which(serve):
    cluster = serve("--job", "doctor")
    standin = f"LD_PRELOAD={BUILD}/tests/standin/libcuda.so.1"
    # The doctor's own few seconds for a connection are too few in a busy virtual machine.
    command = "env", standin, "MUSTER_CONNECT_TIMEOUT=60", MUSTER, "doctor", "--json"
    report = json.loads(cluster.on_workers(*command))
    assert {(pair["nic"], pair["aggregator_nic"]): pair["status"] for pair in report["pairs"]} == {
        ("rxe0:1", "rxe0:1"): "reached",
        ("rxe0:1", "rxe1:1"): "failed",
        ("rxe1:1", "rxe0:1"): "failed",
        ("rxe1:1", "rxe1:1"): "reached",
    }
    table = report["table"]
    assert {row["nic"] for row in table} == {"rxe0:1", "rxe1:1"}
    assert all(row["reaches"] == [row["nic"]] for row in table), table
    assert [(row["gpu"], row["path"]) for row in table[:2]] == [(0, "dmabuf"), (1, "dmabuf")]
