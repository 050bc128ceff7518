"""The journal that `muster serve` keeps when it is given no --data-dir."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness import run_muster, wait_until


@pytest.fixture
def start(serve):
    return lambda *flags, **options: serve(*flags, default_journal=True, http=False, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def journal_of(server):
    server.wait_for_log("its journal is in")
    return Path(re.search("its journal is in (.*)", server.log)[1])


def store(server, id_):
    server.rank().do(f"open; push {id_} 0; finish; close")
    return server


def stored(server, *flags):
    """The ids in the aggregator's dataset."""
    rows = server.command("export", *flags, "val", "-").stdout
    return [int(id_) for id_ in re.findall(r'"id": ?(\d+)', rows)]


def on_host(name):
    """A wrapper that gives a command another host name."""
    if subprocess.run(["unshare", "--map-root-user", "--uts", "true"], check=False).returncode:
        pytest.skip("another host name needs `unshare --map-root-user --uts`")
    return ["unshare", "--map-root-user", "--uts", "sh", "-c", f'hostname {name}; exec "$@"', "sh"]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_finds_the_same_rows(start, tmp_path, end):
    first = store(start(), 7)
    journal = journal_of(first)
    assert journal == tmp_path / ".local/state/muster/journals/0-1"
    assert all(path.stat().st_mode & 0o077 == 0 for path in [journal, *journal.glob("[fl]*")])
    getattr(first, end)()
    assert stored(start()) == [7]


@pytest.mark.parametrize(("value", "place"), [("{}/state", "state"), ("state", ".local/state")])
def test_the_state_directory_counts_if_it_is_absolute(start, tmp_path, value, place):
    server = start(XDG_STATE_HOME=value.format(tmp_path))
    assert journal_of(server).parent == tmp_path / place / "muster/journals"


def test_it_lies_in_the_spill_directory_if_one_is_given(start, tmp_path):
    first = store(start("--spill-dir", tmp_path), 7)
    assert journal_of(first) == tmp_path / f"muster-journals-{os.geteuid()}/0-1"
    first.kill()
    assert stored(start("--spill-dir", tmp_path)) == [7]
    assert not Path(".local").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a directory away")
def test_another_users_directory_in_the_spill_directory_is_refused():
    Path("muster-journals-0").mkdir()
    os.chown("muster-journals-0", 1, 1)
    refused = run_muster("serve", "--listen=127.0.0.1:0", "--spill-dir=.")
    assert "muster-journals-0, which belongs to another user; give" in refused.stderr


def test_keep_drops_no_rows(start):
    server = start("--keep=1")
    for id_ in range(3):
        store(server, id_)
    assert [stored(server, f"--generation={n + 1}") for n in range(3)] == [[0], [1], [2]]


def test_expire_removes_a_job_for_good(start):
    server = store(start("--expire=100ms"), 7)
    journal = journal_of(server)
    wait_until(lambda: not list(journal.glob("[0-9]*")))
    assert "was removed by --expire" in server.log
    server.stop()
    assert "val" not in start().command("ls").stdout


def test_a_restart_does_not_bring_an_expiry_forward(start):
    server = store(start("--expire=1h"), 7)
    server.kill()
    assert stored(server.start()) == [7]


def test_a_journal_that_cannot_be_made_is_explained(private_home):
    Path(".local/state/muster/journals").mkdir(parents=True)
    Path(".local/state/muster/journals/0-1").symlink_to("absent")
    refused = run_muster("serve", "--listen=127.0.0.1:0")
    assert "0-1, which cannot be written; give --data-dir" in refused.stderr


def test_a_start_on_another_port_names_the_journal_that_has_the_rows(start, serve):
    first = store(start(), 7)
    first.stop()
    second = start(listen=f"127.0.0.1:{free_port()}")
    second.stop()
    old = re.search("this journal is new; the latest of your others is (.*), which", second.log)[1]
    assert stored(serve("--data-dir", old)) == [7]
    assert "is new" not in first.log + second.start().log


def test_no_journal_keeps_nothing(serve):
    store(serve("--no-journal"), 7).stop()
    assert not Path(".local").exists()


def test_a_restart_on_another_host_and_interface_finds_the_same_rows(start):
    port = free_port()
    store(start(listen=f"127.0.0.1:{port}", wrapper=on_host("one")), 7).stop()
    assert stored(start(listen=f"127.0.0.2:{port}", wrapper=on_host("two"))) == [7]


@pytest.mark.parametrize("difference", ["port", "interface", "host", "job", "address file"])
def test_two_run_side_by_side_and_each_finds_its_own_again(start, difference):
    port = free_port()

    def start_nth(n):
        flags = ["--job", f"job{n}"] if difference == "job" else []
        listen = {"port": f"127.0.0.1:{free_port()}", "interface": f"127.0.0.{n + 1}:{port}"}
        wrapper = on_host(f"node{n}") if difference == "host" else ()
        return start(*flags, listen=listen.get(difference, "127.0.0.1:0"), wrapper=wrapper)

    servers = [store(start_nth(n), n) for n in range(2)]
    for server in servers:
        server.stop()
    for n, server in enumerate(servers):
        if difference == "address file":
            server.address = "127.0.0.1:0"
        again = server.start() if difference in ("port", "address file") else start_nth(n)
        assert stored(again) == [n]
        again.stop()


def test_a_start_that_fails_does_not_hide_the_rows_from_the_next(start):
    port = free_port()
    first = store(start(listen=f"127.0.0.1:{port}"), 7)
    for listen in (f"127.0.0.1:{port}", f"localhost:{port}"):
        assert "is in use" in run_muster("serve", "--listen", listen).stderr
    first.stop()
    assert stored(start(listen=f"localhost:{port}")) == [7]


def test_a_home_that_cannot_hold_it_is_explained():
    refused = run_muster("serve", "--listen=127.0.0.1:0", "--secret-file=secret", HOME="/proc")
    assert refused.returncode != 0
    assert "/proc/.local/state/muster/journals" in refused.stderr
    assert "give --data-dir a directory for it, or --no-journal" in refused.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--no-journal --data-dir d", "--data-dir is for a journal"),
        ("--no-journal --fsync never", "--fsync is for a journal"),
    ],
)
def test_flags_that_do_not_go_together_name_the_cure(flags, words):
    refused = run_muster("serve", "--listen=127.0.0.1:0", *flags.split())
    assert refused.returncode == 2
    assert words in refused.stderr


def test_sigterm_leaves_the_workers_to_a_successor(start):
    server = start("--fsync", "10s")
    rank = server.rank().do("open; push 0 0; flush")
    server.process.terminate()
    server.wait_for_exit()
    assert "still connected" not in server.log
    server.start()
    rank.do("push 1 0; finish; close")
    assert stored(server) == [0, 1]


def test_sigterm_waits_for_workers_if_drain_is_given(start):
    server = start("--drain", "1h")
    rank = server.rank().do("open; push 0 1")
    server.process.terminate()
    server.wait_for_log("draining")
    rank.do("finish; close")
    server.wait_for_exit()
