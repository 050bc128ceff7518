"""`muster ls`, `stats` and `top`, and the log."""

import fcntl
import itertools
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import unicodedata
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, MUSTER, run_muster, strict_json, wait_until, wire

NAME = '<b>"\\%41&job=x+ 名前'
NASTY = b"\x1b]0;owned\x07\x7f\xc2\x9b2J\xff\xe2\x80\xae\nforged"


def is_plain(text):
    """Whether the text has no control or format characters but newlines."""
    return not any(unicodedata.category(c) in ("Cc", "Cf") for c in text.replace("\n", ""))


def test_the_commands_need_no_http_and_leave_no_trace(serve):
    server = serve(http=False)
    assert strict_json(server.command("stats", "--json").stdout)["jobs"] == []
    server.rank(MUSTER_TRANSPORT="tcp").do("open").push(range(3)).do("finish; close")
    wait_until(lambda: "sealed" in server.command("ls").stdout)

    stats = strict_json(server.command("stats", "--json").stdout)
    assert list(stats) == ["totals", "jobs", "workers"]
    assert (stats["totals"]["rows_received"], stats["totals"]["readers"]) == (3, 0)
    assert [(w["state"], w["transport"], w["rows"]) for w in stats["workers"]] == [
        ("left", "tcp", 3)
    ]
    assert server.command("stats").stdout.splitlines()[-1].split()[4:8] == ["left", "tcp", "-", "3"]
    assert server.command("ls").stdout.splitlines()[1].split() == (
        ["default", "val", "0", "1", "1", "sealed", "1/1", "3", "168", "B"]
    )
    assert strict_json(server.command("ls", "--state", "open", "--json").stdout) == {"datasets": []}
    assert list(strict_json(server.command("ls", "val", "--ranks", "--json").stdout)) == [
        "dataset",
        "ranks",
    ]
    piped = server.command("top").stdout
    assert "No dataset is open" in piped
    assert is_plain(piped)
    frames = server.command("top", "--json", "--count", "2", "--interval", "100ms").stdout
    assert [list(strict_json(line)) for line in frames.splitlines()] == [
        ["totals", "datasets", "workers"]
    ] * 2


def test_launches_that_coexist_are_told_apart(server):
    run = [server.rank(rank, 2).do("open") for rank in range(2)]
    run[1].do("finish; flush")
    server.rank().do("open")  # as a notebook would

    def table(command, heading, *columns):
        lines = [line.split() for line in server.command(command).stdout.splitlines()]
        start = next(i for i, line in enumerate(lines) if heading in line)
        rows = itertools.takewhile(bool, lines[start + 1 :])
        return [[row[lines[start].index(column)] for column in columns] for row in rows]

    assert table("ls", "GEN", "GEN", "LAUNCH", "DONE") == [["2", "2", "0/1"], ["1", "1", "1/2"]]
    assert table("stats", "WORKERS", "LAUNCH", "WORKERS") == [["1", "3/3"]]
    # The notebook's rank 0 is no straggler, and so does not come before the run's rank 1.
    for command in "stats", "top":
        assert table(command, "RANK", "LAUNCH", "RANK") == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_the_secret_or_a_token_decides_what_is_seen(server):
    tokens = {job: run_muster("token", job).stdout.strip() for job in ("a", "b")}
    for token in tokens.values():
        server.rank(token=token).do("open")

    def jobs(*flags, **variables):
        listed = run_muster("ls", "--json", "--address", server.address, *flags, **variables)
        return sorted(dataset["job"] for dataset in strict_json(listed.stdout)["datasets"])

    assert jobs() == ["a", "b"]
    assert jobs("--job", "b", MUSTER_TOKEN=tokens["a"]) == ["b"]
    assert "give --job" in run_muster("ls", "val", "--ranks", "--address", server.address).stderr
    Path(".config/muster/secret").rename("moved")
    Path("token").write_text(tokens["b"] + "\r\n")
    assert jobs("--secret-file", "moved", MUSTER_TOKEN=tokens["a"]) == ["a", "b"]
    assert jobs(MUSTER_TOKEN=tokens["a"]) == ["a"]
    assert jobs(MUSTER_TOKEN_FILE="token") == ["b"]
    assert jobs("--job", "a", MUSTER_TOKEN=server.admin_token) == ["a"]
    assert "no token for that job" in server.command("ls", "--job", "b", token=tokens["a"]).stderr
    assert "the token is wrong" in server.command("stats", token="a.0").stderr
    assert not Path(".config/muster/secret").exists()


def test_the_admin_token_only_watches(server):
    assert "works on one job" in server.command("rm", "--all", token=server.admin_token).stderr
    with pytest.raises(AssertionError, match="only for watching"):
        server.rank(token=server.admin_token)
    assert server.api("totals")["connections_refused"] == 1
    assert run_muster("token", "@admin").returncode == 2


def test_an_aggregator_that_is_not_there_is_an_error(server):
    server.stop()
    for command in "ls", "stats", "top":
        failed = server.command(command)
        assert (failed.returncode, failed.stdout) == (1, "")
        assert "cannot reach an aggregator" in failed.stderr


@pytest.mark.parametrize("form", ["text", "json"])
def test_names_stay_text_and_tokens_stay_secret(serve, form):
    server = serve("--log-format", form, "--log-level", "debug")
    server.run_python(f"""
        out = muster.open({NAME!r}, step=2**63 - 1)
        out.abort("\\x1b[2J\\nforged")
    """)
    server.wait_for_state("failed", NAME)
    server.command("stats", token=server.token + "0")
    with wire.log_in(server, host=NASTY) as worker:
        wire.report(worker, NASTY, NASTY)
        printed = [
            server.command(*command, *flag).stdout
            for command in (["ls"], ["ls", NAME, "--ranks"], ["stats"], ["top"])
            for flag in ([], ["--json"])
        ]
        assert server.api("workers")["workers"][0]["gpu_notes"] == NASTY.decode(errors="replace")
    assert all(text and is_plain(text) for text in printed)
    assert "名前" in printed[0]
    assert str(2**63 - 1) in printed[0]
    assert strict_json(printed[1])["datasets"][0]["name"] == NAME

    server.stop()
    log = server.log
    assert is_plain(log)
    for text in *printed, log:
        assert "\nforged" not in text
        assert server.token.rpartition(".")[2] not in text
    if form == "json":
        lost = next(
            line for line in map(strict_json, log.splitlines()) if line.get("event") == "rank_lost"
        )
        assert lost.pop("time").endswith("Z")
        assert "aborted" in lost.pop("message")
        assert lost == {
            "level": "warning",
            "event": "rank_lost",
            "job": "default",
            "dataset": NAME,
            "step": str(2**63 - 1),
            "generation": 1,
            "rank": 0,
        }


def test_the_log_has_levels(serve):
    server = serve("--log-level", "WARN")
    server.rank().do("open; close")
    server.stop()
    assert {line.split()[2] for line in server.log.splitlines()} == {"warning:"}
    failed = run_muster("run", "--log-format", "json", "--memory", "1", "--", "true")
    assert strict_json(failed.stderr)["level"] == "error"
    assert "debug, info" in run_muster("run", "--log-level", "loud", "--", "true").stderr


@pytest.mark.parametrize("ending", ["q", signal.SIGTERM])
def test_top_draws_on_a_terminal_and_restores_it(server, ending):
    ranks = [server.rank(rank, 9).do("open") for rank in range(9)]
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 14, 100, 0, 0))
    modes = termios.tcgetattr(theirs)
    command = [MUSTER, "top", "--address", server.address, "--interval", "100ms"]
    shown = bytearray()

    def has_shown(words):
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 1 << 16))
        return words in shown

    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as top:
        try:
            wait_until(lambda: has_shown(b"0/9"))
            for rank in ranks[:-1]:
                rank.do("finish; flush")
            wait_until(lambda: has_shown(b"rank 8 behind"))
            os.write(ours, b"q") if ending == "q" else top.send_signal(ending)
            wait_until(lambda: has_shown(b"\x1b[?1049l"))
            assert top.wait(DEADLINE_SECONDS) == 0
        finally:
            top.kill()
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)
    lines = shown.decode().split("\x1b[H")[-1].replace("\x1b[K", "").split("\n")
    assert len(lines) <= 14
    workers = lines[next(i for i, line in enumerate(lines) if "TRANSPORT" in line) + 1 :]
    assert workers[0].split()[1:3] == ["1", "8"]
    assert workers[-1].startswith("and ")
