"""/metrics and the totals."""

import re

from harness import ROOT, wait_until, wire

MANUAL = ROOT / "docs" / "monitoring.md"


def samples(server):
    """The value of each series in /metrics."""
    lines = server.request("/metrics").text.splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def test_the_manual_lists_every_series_and_no_other(server):
    rows = re.findall(r"^\| `(\w+)` \| (counter|gauge|JSON only) \|", MANUAL.read_text(), re.M)
    exposed = re.findall(r"^# TYPE (\w+) (\w+)$", server.request("/metrics").text, re.M)
    assert sorted(exposed) == sorted(
        (f"muster_{name}{'_total' * (kind == 'counter')}", kind)
        for name, kind in rows
        if kind != "JSON only"
    )
    assert set(server.api("totals")) == {name for name, _ in rows} - {"build_info"} | {"version"}


def test_rows_duplicates_and_conflicts_are_counted(server):
    first = server.rank(0, 2, MUSTER_TRANSPORT="tcp").do("open; push 0 0; push 1 0; push 2 0")
    second = server.rank(1, 2, MUSTER_TRANSPORT="local").do("open; push 1 0; push 2 5")
    for rank in first, second:
        rank.do("finish; flush")
    server.wait_for_state("failed")
    expected = {"pushes": 5, "rows_received": 5, "duplicates": 2, "conflicts": 1}
    expected |= {"datasets_sealed": 0, "datasets_failed": 1, "ranks_lost": 0}
    totals, exposed = server.api("totals"), samples(server)
    assert {name: totals[name] for name in expected} == expected
    assert {name: exposed[f"muster_{name}_total"] for name in expected} == expected
    assert totals["received_bytes"] == totals["stored_bytes"] == 5 * 56
    assert totals["workers_by_transport"] == {"local": 1, "verbs": 0, "ucx": 0, "tcp": 1}
    assert exposed['muster_workers_by_transport{transport="tcp"}'] == 1
    assert totals["assembly_seconds"] > 0
    assert 0 < totals["memory_used_bytes"] < totals["memory_budget_bytes"]
    assert totals["memory_resident_bytes"] > 1 << 20
    assert 0 == totals["disk_used_bytes"] < totals["disk_free_bytes"] <= totals["disk_size_bytes"]


def test_a_rate_shows_while_rows_come(server):
    rank = server.rank().do("open")
    assert server.api("totals")["rows_per_second"] == 0
    wait_until(lambda: rank.push([0]) and server.api("totals")["rows_per_second"] > 0)


def test_stalls_spills_and_metrics_are_counted(serve):
    server = serve("--memory", "16M", "--spill-dir", ".")
    script = """
        metrics = {"good": "mean(x)", "bad": "mean(nan)"}
        with muster.open("val", metrics=metrics) as out:
            out.push(x=np.arange(3), nan=np.nan, wide=np.zeros((3, 4 << 20), "u1"))
    """
    server.run_python(script, MUSTER_RING_SIZE="64k")
    server.wait_for_state("sealed")
    totals = server.api("totals")
    assert totals["stalls"] == server.api("workers")["workers"][0]["stalls"] > 0
    assert totals["disk_used_bytes"] >= 12 << 20
    assert totals["metrics_failed"] == 1
    assert totals["metric_seconds"] > 0


def test_a_worker_can_neither_add_a_label_nor_turn_a_counter_back(server):
    before = samples(server)
    with wire.log_in(server) as worker:
        wire.report(worker, gpu_path=b"dmabuf", stalls=5)
        assert samples(server)['muster_workers_by_gpu_path{gpu_path="dmabuf"}'] == 1
        wire.report(worker, gpu_path=b'x"} 1\nevil', stalls=2)
        assert samples(server).keys() == before.keys()
        assert samples(server)["muster_stalls_total"] == 5
        wire.report(worker, stalls=2**64 - 1)
        assert server.api("workers")["workers"][0]["stalls"] == str(2**64 - 1)
        assert server.api("totals")["stalls"] == 2.0**64
