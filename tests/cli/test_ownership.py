"""One aggregator at a time has a data directory, whatever its file system's locks are worth."""

import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, run_muster, wait_until

DATA = "--data-dir=data"
SHORT_LEASE = "--lease=2"


def host(flock, boot_id=None):
    """The variables of a host with such locks, which has this one's boot id unless it is given."""
    variables = {"LD_PRELOAD": str(BUILD / "tests/network_disk.so"), "FLOCK": flock}
    if boot_id:
        Path(boot_id).write_text(boot_id)
        variables["BOOT_ID"] = boot_id
    return variables


def owner_files():
    return list(Path("data").glob("owner-*"))


def journal():
    return {path.name: path.read_bytes() for path in Path("data").glob("0*")}


@pytest.mark.parametrize("boot_id", [None, "another"])
@pytest.mark.parametrize("flock", ["granted", "none", "real"])
def test_a_live_owner_keeps_its_directory(serve, private_home, flock, boot_id):
    first = serve(DATA, "--lease=10", **host(flock))
    before = owner_files()
    second = run_muster("serve", "--listen", "127.0.0.1:0", DATA, **host(flock, boot_id))
    assert second.returncode == 1 and "data is in use by another aggregator" in second.stderr
    assert owner_files() == before
    first.rank().do("open").push([1]).do("finish; close")
    first.stop()
    assert not owner_files()


@pytest.mark.parametrize("flock", ["granted", "none", "real"])
def test_a_restart_on_one_host_waits_for_no_heartbeat(serve, flock):
    server = serve(DATA, **host(flock))
    server.kill()
    (left,) = owner_files()
    left.unlink()
    left.symlink_to(left.name)  # to watch it would be an error
    server.start()
    assert len(owner_files()) == 1 and not left.is_symlink()


@pytest.mark.parametrize("flock", ["granted", "none"])
def test_another_host_takes_over_from_a_dead_owner(serve, flock):
    first = serve(DATA, SHORT_LEASE, **host(flock))
    first.rank().do("open").push([1, 2]).do("finish; close")
    first.wait_for_state("sealed")
    first.kill()
    second = serve(DATA, **host(flock, "another"))
    assert second.dataset()["rows"] == 2


@pytest.mark.parametrize("flock", ["granted", "real"])
def test_a_paused_owner_that_was_replaced_writes_nothing_more(serve, flock):
    first = serve(DATA, SHORT_LEASE, **host(flock))
    rank = first.rank().do("open").push([1])
    first.process.send_signal(signal.SIGSTOP)
    try:
        rank.do("push 2 0")
        second = serve(DATA, **host(flock, "another"))
        second.stop()
        before = journal()
    finally:
        first.process.send_signal(signal.SIGCONT)
    first.wait_for_exit(1)
    assert "another aggregator has taken over data" in first.log
    assert journal() == before


def test_of_successors_that_start_together_one_serves(serve):
    serve(DATA, SHORT_LEASE, **host("none")).kill()
    rivals = [serve(DATA, wait=False, **host("none", f"host-{i}")) for i in range(4)]
    wait_until(lambda: sum(rival.process.poll() is None for rival in rivals) <= 1)
    (winner,) = [rival for rival in rivals if rival.process.poll() is None]
    winner.wait_until_serving()
    for loser in set(rivals) - {winner}:
        loser.wait_for_exit(1)
        assert "is in use" in loser.log


def test_a_restarted_container_waits_for_no_heartbeat(serve):
    container = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*container, "true"], check=False).returncode:
        pytest.skip("a container needs `unshare --map-root-user --pid --mount-proc`")
    server = serve(DATA, wrapper=container)
    try:
        server.rank().do("open").push([1, 2]).do("finish; close")
        assert "in use" in run_muster("serve", "--listen", "127.0.0.1:0", DATA).stderr
        server.kill()
        (left,) = owner_files()
        left.unlink()
        left.symlink_to(left.name)  # to watch it would be an error
        assert server.start().dataset()["rows"] == 2
    finally:
        server.kill()  # unshare passes no SIGTERM on


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_with_no_room_for_a_file_it_starts_reads_and_removes(serve, end):
    server = serve(DATA, NO_NEW_FILES="full", **host("real"))
    server.rank().do("open").push([7]).do("finish; close")
    server.wait_for_state("sealed")
    getattr(server, end)()
    Path("data/format").write_text("muster journal 1\n")  # which the start has to change
    Path("full").touch()
    server.start()
    assert '"id":7' in server.command("export", "val", "-").stdout.replace(" ", "")
    assert server.command("rm", "val").returncode == 0
    assert not list(Path("data").glob("*.rows")) and not owner_files()
    Path("full").unlink()
    server.rank().do("open").push([8]).do("finish; close")
    assert len(owner_files()) == 1


def test_an_owner_with_no_room_for_its_file_adds_nothing_and_yields(serve):
    first = serve(DATA, NO_NEW_FILES="full", **host("granted"))
    rank = first.rank().do("open").push([1])
    first.kill()
    Path("full").touch()
    before = journal()
    first.start()
    rank.do("push 2 0")
    print("flush", file=rank.process.stdin, flush=True)
    assert "disk is full" in rank.process.stdout.readline()
    assert journal().items() <= before.items()
    serve(DATA, **host("granted", "another"))
    Path("full").unlink()
    first.wait_for_exit(1)
    assert "another aggregator has taken over data" in first.log
    assert len(owner_files()) == 1
