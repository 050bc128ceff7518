"""/metrics and the totals."""

import re
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT, wait_until, wire

MANUAL = ROOT / "docs" / "monitoring.md"


def samples(server, token=None):
    """The value of each series in /metrics."""
    lines = server.request("/metrics", token).text.splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


def by_job(exposed, name):
    """The value of muster_job_NAME for each job."""
    pattern = re.compile(rf'muster_job_{name}{{muster_job="(.+)"}}')
    return {found[1]: value for key, value in exposed.items() if (found := pattern.fullmatch(key))}


def test_the_manual_lists_every_series_and_no_other(server):
    rows = re.findall(r"^\| `(\w+)` \| (counter|gauge|JSON only) \|", MANUAL.read_text(), re.M)
    # Only a host with RDMA has the ports' series, which dashboard/test_nics.py checks.
    exposed = re.findall(
        r"^# TYPE (?!muster_nic_)(\w+) (\w+)$", server.request("/metrics").text, re.M
    )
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


def test_the_manual_lists_each_jobs_series(server):
    listed = re.findall(r"`(muster_job_\w+)`", MANUAL.read_text())
    text = server.request("/metrics", server.admin_token).text
    assert sorted(re.findall(r"^# TYPE (muster_job_\w+)", text, re.M)) == sorted(listed) != []


def test_each_job_has_series_for_those_whose_token_shows_it(server):
    ours, theirs, scraper = map(server.token_for, ["ours", "theirs", "--metrics"])
    server.rank(token=ours).do("open").push([0, 1, 2])
    server.rank(token=theirs).do("open; push 0 0; push 0 5; finish; close")
    server.wait_for_state("failed", token=theirs)
    server.run_python(
        """
        out = muster.open("wide")
        out.push(x=np.zeros((1, 8 << 20), "u1"))
        out.finish()
        """
    )
    server.wait_for_state("sealed", "wide")
    for token in scraper, server.admin_token:
        exposed = samples(server, token)
        assert by_job(exposed, "rows_received_total") == {"ours": 3, "theirs": 2, "default": 1}
        assert by_job(exposed, "datasets_failed_total") == {"ours": 0, "theirs": 1, "default": 0}
        assert by_job(exposed, "workers")["ours"] == 1
        assert by_job(exposed, "received_bytes_total")["ours"] == 3 * 56
        assert by_job(exposed, "stored_bytes")["theirs"] == 2 * 56
        memory = by_job(exposed, "memory_used_bytes")
        assert 0 < memory["ours"] < 1 << 20 < 8 << 20 < memory["default"] < 9 << 20
        assert sum(memory.values()) <= exposed["muster_memory_used_bytes"]
    assert by_job(samples(server, ours), "rows_received_total") == {"ours": 3}
    assert "theirs" not in server.request("/metrics", ours).text
    assert "muster_job_" not in server.request("/metrics").text
    for wrong in "wrong", scraper[:-1], scraper.replace(".metrics.", ".rw."):
        assert server.request("/metrics", wrong).status == 401


def test_the_metrics_token_opens_nothing_else(server):
    token = server.token_for("--metrics")
    server.rank().do("open; push 0 0; finish; close")
    for route in "jobs", "workers", "datasets", "ranks", "result", "history", "rows":
        assert "only /metrics" in server.api(route, token, 403, job="default")["error"]
    for command in ["ls"], ["stats"], ["export", "val", "rows.csv"], ["rm", "val"]:
        done = server.command(*command, token=token)
        assert done.returncode != 0
        assert done.stdout == ""
        assert "token" in done.stderr


def test_a_job_that_expires_leaves_its_counts_in_the_totals_alone(serve):
    server = serve("--expire", "100ms")
    rank = server.rank().do("open; push 0 0; push 0 5; finish")
    wait_until(lambda: server.api("totals")["datasets_failed"])
    rank.do("close")
    wait_until(lambda: server.api("totals")["jobs"] == 0)
    assert by_job(samples(server, server.admin_token), "rows_received_total") == {}
    server.rank().do("open").push([0])
    exposed = samples(server, server.admin_token)
    for name, own, total in ("rows_received_total", 1, 3), ("conflicts_total", 0, 1):
        assert (by_job(exposed, name), exposed[f"muster_{name}"]) == ({"default": own}, total)


def test_past_the_bound_the_jobs_that_were_in_use_last_have_series(server):
    def make_job(number):
        secret = ["--job", f"job-{number}", "--secret-file", server.secret_file]
        return server.command("rm", "--all", *secret).returncode

    def rows():
        exposed = samples(server, server.admin_token)
        assert sum(name.startswith("muster_job_") for name in exposed) == 10_003
        for name in "stored_bytes", "workers":
            assert sum(by_job(exposed, name).values()) == exposed[f"muster_{name}"] > 0
        return {job: n for job, n in by_job(exposed, "rows_received_total").items() if n}

    running, ended, late = map(server.token_for, ["running", "ended", "late"])
    server.rank(token=running).do("open").push([0])
    server.rank(token=ended).do("open; push 0 0; push 1 0; finish; close")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(make_job, range(1000))) == {0}
    server.rank(token=late).do("open").push([0, 1, 2])
    assert rows() == {"running": 1, "late": 3}
    assert by_job(samples(server, server.admin_token), "stored_bytes")["@other"] == 2 * 56
    assert by_job(samples(server, ended), "rows_received_total") == {"ended": 2}
    server.rank(token=ended).do("open").push([0, 1])
    assert rows() == {"running": 1, "late": 3, "ended": 4}
