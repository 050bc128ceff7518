"""--transports and MUSTER_TRANSPORT: what is on offer, and what a worker takes or is told."""

from pathlib import Path

import pytest

from harness import run_muster


def doctor_under(*flags):
    return run_muster("run", "--job", "doctor", *flags, "--", "muster", "doctor")


@pytest.mark.parametrize(
    ("given", "on_offer", "taken"),
    [
        ("tcp", "tcp", "tcp"),
        ("tcp,local", "local,tcp", "local"),
        (" TCP, Local,tcp,\r\n", "local,tcp", "local"),
        ("verbs tcp", "verbs,tcp", "tcp"),
        ("auto", "local,verbs,tcp", "local"),
    ],
)
def test_auto_quietly_takes_the_best_on_offer(given, on_offer, taken):
    run = doctor_under("--transports", given)
    assert (run.returncode, run.stderr) == (0, "")
    assert f"the aggregator offers {on_offer}\n" in run.stdout
    assert f"{taken}, which a worker here takes" in run.stdout
    assert "not on offer" not in run.stdout


@pytest.mark.parametrize("wanted", ["local", "verbs", "ucx", "local,verbs"])
def test_a_worker_that_insists_is_told_the_list_and_the_cure(monkeypatch, wanted):
    monkeypatch.setenv("MUSTER_TRANSPORT", wanted)
    run = doctor_under("--transports", "tcp")
    assert run.returncode == 1
    assert "the aggregator offers tcp. Unset MUSTER_TRANSPORT" in run.stdout
    assert "--transports" in run.stdout


@pytest.mark.parametrize("given", ["", ",", "tpc", "local;tcp", "auto,tcp", "^ucx", "none"])
def test_a_bad_list_is_refused(given):
    run = run_muster("run", "--transports", given, "--", "true")
    assert run.returncode == 2
    assert "--transports" in run.stderr
    assert not given or "one or more of local,verbs,ucx,tcp with commas" in run.stderr


def test_the_log_says_what_is_on_offer_and_nothing_else_is_loaded(serve):
    server = serve("--transports", "local,tcp")
    server.rank(MUSTER_TRANSPORT="verbs,ucx,tcp").do("open").push(range(3)).do("finish; close")
    server.wait_for_log("transports on offer: local,tcp\n")
    maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "verbs.so" not in maps
    assert "ucx.so" not in maps
