"""The log's audit lines."""

import os
import re
import socket
import sys

import pytest

from harness import run_muster, wait_until, wait_until_equal
from harness.aggregator import strict_json

NAME = 'va"l} muster: audit: {\u202e\\'
PASS = """
    with muster.open({name!a}, step={step}) as out:
        out.push(id=np.arange(6), wide=np.zeros((6, {width}), "u1"))
    out.result()
"""


def run_pass(server, name="val", step=0, width=1):
    server.run_python(PASS.format(name=name, step=step, width=width))


def audited(server, event, *members):
    """Those members of each audit line of that event."""
    found = re.findall(r"^(?:[\w:.-]+ muster: audit: )?(\{.*)\n", server.log, re.M)
    lines = [line for line in map(strict_json, found) if line.get("audit")]
    return [tuple(map(line.get, members)) for line in lines if line["event"] == event]


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_login_an_export_and_a_removal_leave_a_line_each(serve, form):
    server = serve("--log-format", form)
    run_pass(server, NAME, step=3, width=4 << 20)  # which is read in several blocks
    assert audited(server, "export") == []
    assert server.command("export", NAME, "rows.safetensors").returncode == 0
    assert server.command("rm", NAME).returncode == 0
    server.stop()
    logins = audited(server, "login", "job", "access", "role", "rank")
    assert [login for login in logins if login[2] != "api"] == [
        ("default", "read-write", "worker", 0),
        *[("default", "read-write", "reader", None)] * 2,
    ]
    members = "job", "access", "dataset", "step", "generation", "rows"
    for event in "export", "dataset_removed":
        assert audited(server, event, *members) == [("default", "read-write", NAME, 3, 1, 6)]
        assert audited(server, event, "peer")[0] in audited(server, "login", "peer")
    ((cause, size),) = audited(server, "dataset_removed", "cause", "bytes")
    assert cause == "`muster rm`"
    assert 24 << 20 < size < 25 << 20
    assert server.token.rpartition(".")[2] not in server.log


def test_metrics_that_a_reader_chooses_leave_a_line(server):
    run_pass(server)
    assert server.command("eval", "val").returncode == 0
    assert audited(server, "eval") == []
    assert server.command("eval", "val", "each=mean(id, by=id)").returncode == 0
    assert audited(server, "eval", "job", "dataset", "rows") == [("default", "val", 6)]
    assert audited(server, "export") == []


def test_rows_count_in_one_removal_alone(serve):
    server = serve("--keep", "1")
    for step in 0, 1:
        run_pass(server, step=step)
    wait_until_equal(lambda: audited(server, "rows_removed", "step", "rows"), [(0, 6)])
    assert server.command("rm", "--all").returncode == 0
    wait_until_equal(
        lambda: sorted(audited(server, "dataset_removed", "step", "rows")), [(0, 0), (1, 6)]
    )


def test_a_line_has_the_peers_own_address(server):
    for count, address in enumerate([server.address, server.http_address], 1):
        host, port = address.split(":")
        with socket.create_connection((host, int(port))) as client:
            client.sendall(b"GET /api/v1/jobs HTTP/1.1\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n")
            expected = ("{}:{}".format(*client.getsockname()),)
            wait_until_equal(lambda: len(audited(server, "connection_refused")), count)
        assert audited(server, "connection_refused", "peer")[-1] == expected


def test_polls_and_pages_leave_one_line_and_skipping_the_first_page_hides_nothing(server):
    run_pass(server)
    run_pass(server, "test")
    for _ in range(3):
        server.request("/metrics", server.token_for("--metrics"))
        server.request("/metrics")
        server.command("ls", token=server.admin_token)
    for name, offsets in ("val", [0, 2, 4]), ("test", [2, 4]), ("val", [0]):
        for offset in offsets:
            server.api("rows", server.admin_token, job="default", name=name, offset=offset, limit=2)
    assert audited(server, "login", "role", "access", "job")[2:] == [
        ("api", "metrics", None),
        ("api", "admin", None),
    ]
    assert audited(server, "export", "job", "access", "dataset", "rows") == [
        ("default", "admin", name, 6) for name in ["val", "test", "val"]
    ]
    assert all(peer.startswith("127.0.0.1:") for (peer,) in audited(server, "export", "peer"))


@pytest.mark.parametrize(
    ("flag", "value", "event"),
    [
        ("--retain", "100ms", "dataset_removed"),
        ("--expire", "100ms", "dataset_removed"),
        ("--keep", "1", "rows_removed"),
    ],
)
def test_a_removal_by_a_setting_names_it(serve, flag, value, event):
    server = serve(flag, value)
    for step in 0, 1:
        run_pass(server, step=step)
    members = "job", "dataset", "step", "rows", "cause", "peer", "access"
    expected = ("default", "val", 0, 6, flag, None, None)
    wait_until(lambda: expected in audited(server, event, *members))


def test_a_refusal_names_a_job_only_if_its_token_was_proved(server):
    forged = server.token[:-64] + "0" * 64
    assert server.command("rm", "val", token=forged).returncode != 0
    wait_until(lambda: audited(server, "connection_refused"))
    server.api("jobs", forged, 401)
    server.api("jobs", status=403, job="other")
    assert audited(server, "connection_refused", "job", "access") == [
        (None, None),
        (None, None),
        ("default", "read-write"),
    ]
    assert all(peer for (peer,) in audited(server, "connection_refused", "peer"))
    assert forged not in server.log


def test_a_read_only_token_shows_in_its_export_and_in_its_refused_removal(server):
    run_pass(server)
    made = run_muster("token", "default", "--read-only", "--secret-file", server.secret_file)
    assert server.command("export", "val", "rows.csv", token=made.stdout.strip()).returncode == 0
    assert server.command("rm", "val", token=made.stdout.strip()).returncode != 0
    for event in "export", "connection_refused":
        assert audited(server, event, "job", "access") == [("default", "read-only")]
    assert audited(server, "dataset_removed") == []


def test_an_expired_tokens_refusal_names_its_job(server):
    made = run_muster("token", "late", "--expires", "1s", "--secret-file", server.secret_file)
    wait_until(lambda: server.request("/metrics", made.stdout.strip()).status == 401)
    assert audited(server, "connection_refused", "job", "access") == [("late", "read-write")]


def test_a_flood_of_refusals_is_counted_and_not_logged(server):
    def refuse():
        server.api("jobs", "wrong", 401)
        sent.append(None)
        return audited(server, "connection_refused", "omitted")

    sent = []
    wait_until(lambda: [refuse() for _ in range(50)] and len(sent) > len(refuse()))
    omitted = wait_until(lambda: (lines := refuse())[-1] != (0,) and lines)
    assert [line == (0,) for line in omitted[-101:]] == [True] * 100 + [False]
    assert len(omitted) + omitted[-1][0] == len(sent)


def test_a_log_that_nobody_reads_stalls_no_job(serve, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "pipe", "r+b", buffering=0) as pipe:
        server = serve(wrapper=["sh", "-c", 'exec "$@" 2>"$0"', pipe.name])
        run_pass(server)
        for _ in range(400):  # of 200 bytes each, which overfills it
            server.api("rows", name="val")
        run_pass(server, step=1)
        assert server.command("export", "val", "rows.csv").returncode == 0
        assert server.command("rm", "val").returncode == 0
        assert b"dataset_removed" not in pipe.read(1 << 20)
        server.rank()
        assert b"lines were dropped" in pipe.read(1 << 20)


def test_a_right_run_prints_no_audit_line():
    script = (
        "import muster\n"
        "with muster.open('val') as out: out.push(id=[0])\n"
        "assert list(out.result().table()['id']) == [0]"
    )
    done = run_muster("run", "--", sys.executable, "-c", script)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
