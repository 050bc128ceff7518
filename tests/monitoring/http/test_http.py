"""Probes, the dashboard's files, and clients that are slow or send too much."""

import contextlib
import fcntl
import re
import select
import signal
import time
from pathlib import Path

import pytest

from harness import ROOT, run_muster, wait_until, wire

DASHBOARD = ROOT / "server" / "admin" / "dashboard"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


def is_closed(connection):
    with contextlib.suppress(ConnectionError):
        return bool(select.select([connection], [], [], 0)[0]) and not connection.recv(1 << 16)
    return True


def test_the_dashboard_is_served_as_it_was_written(server):
    for path in DASHBOARD.rglob("*.*"):
        response = server.request(f"/{path.relative_to(DASHBOARD)}")
        assert response.text == path.read_text()
        assert "octet-stream" not in response.headers["Content-Type"]
    page = server.request("/?any=thing")
    assert page.text == (DASHBOARD / "index.html").read_text()
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    for path in "/../CMakeLists.txt", "/api/v2/totals", "/index.html/":
        assert server.request(path).status == 404


def test_only_reading_is_allowed(server):
    for method in "POST", "PUT", "DELETE":
        assert server.request("/api/v1/datasets", server.admin_token, method).status == 501
    with wire.connect(server.http_address) as connection:
        connection.sendall(b"HEAD /metrics HTTP/1.0\r\n\r\n")
        assert connection.makefile("rb").read().partition(b"\r\n\r\n")[1:] == (b"\r\n\r\n", b"")


def test_it_is_not_ready_while_it_drains(serve):
    server = serve("--drain", "1h")
    assert server.request("/readyz").status == 200
    rank = server.rank()
    server.process.terminate()
    wait_until(lambda: server.request("/readyz").status == 503)
    assert server.request("/readyz").text == "draining\n"
    assert server.request("/healthz").status == 200
    assert "draining" in server.command("stats").stdout
    rank.do("close")
    server.wait_for_exit()


def test_it_is_healthy_but_not_ready_while_it_recovers(serve):
    first = serve("--data-dir", "data")
    first.rank().do("open; push 0 0; finish; close")
    first.stop()

    # A lease on one of its files holds the recovery up, as a slow disk would.
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with next(Path("data").glob("*.dataset")).open() as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        server = serve("--data-dir", "data", wait=False)
        server.http_address = wait_until(lambda: re.search("http://(.*)/", server.log))[1]
        assert server.request("/healthz").status == 200
        readiness = server.request("/readyz")
        assert (readiness.status, readiness.text) == (503, "recovering\n")
        assert server.request("/api/v1/jobs", first.token).status == 503
        metrics = server.request("/metrics").text
        assert "muster_ready 0\n" in metrics
        assert "muster_datasets" not in metrics
    signal.signal(signal.SIGIO, before)
    assert server.wait_until_serving().request("/readyz").status == 200


@pytest.mark.parametrize(("excess", "status"), [(0, b"200"), (1, b"400")])
def test_a_request_has_a_limit(server, excess, status):
    lines = [b"GET /healthz HTTP/1.0", b"Cookie: "]
    lines[1] += b"c" * (16384 - sum(map(len, lines)) + excess)
    with wire.connect(server.http_address) as connection:
        connection.sendall(b"\r\n".join([*lines, b"", b""]))
        assert connection.recv(100).split()[1] == status


def test_idle_clients_cannot_lock_a_probe_out(server):
    with contextlib.ExitStack() as stack:
        clients = []
        for _ in range(64):
            clients.append(stack.enter_context(wire.connect(server.http_address)))
            clients[-1].sendall(HEALTH)
            assert clients[-1].recv(4096).endswith(b"ok\n")
        assert not any(map(is_closed, clients))
        assert server.request("/healthz").status == 200
        wait_until(lambda: is_closed(clients[0]))
        assert sum(map(is_closed, clients)) == 1


def test_slow_clients_are_dropped_and_delay_no_one(server):
    descriptors = Path(f"/proc/{server.process.pid}/fd")
    before = len(list(descriptors.iterdir()))
    with wire.connect(server.http_address) as idle, wire.connect(server.http_address) as trickling:
        trickling.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        with wire.connect(server.http_address) as deaf:
            # It asks and never reads. The aggregator has to stop taking requests, not store them.
            deaf.settimeout(0.5)
            with pytest.raises(TimeoutError):
                for _ in range(2000):
                    deaf.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 1000)
            server.rank().do("open").push(range(10)).do("finish; close")
            server.wait_for_state("sealed")

        def trickle():
            time.sleep(0.1)
            with contextlib.suppress(ConnectionError):
                trickling.send(b"x")
            return is_closed(trickling)

        wait_until(trickle)
        wait_until(lambda: is_closed(idle))
    wait_until(lambda: len(list(descriptors.iterdir())) <= before)


def test_run_tells_its_command_where_http_is():
    script = "import os, http.client as h; c = h.HTTPConnection(os.environ['MUSTER_HTTP_ADDRESS']);"
    script += "c.request('GET', '/readyz'); os.write(1, b'%d ' % c.getresponse().status)"
    ran = run_muster("run", "-n", "2", "--http", "127.0.0.1:0", "--", "python3", "-c", script)
    assert ran.stdout.split() == ["200", "200"]
    assert "monitoring is at http://127.0.0.1:" in ran.stderr


def test_a_bad_http_address_is_refused(server):
    for address, words in (
        (server.http_address, "give --http another port"),
        ("127.0.0.1", "and a port"),
    ):
        refused = run_muster("run", "--http", address, "--", "true")
        assert refused.returncode != 0
        assert words in refused.stderr
