"""deploy/node.sh, and the unit that it installs, under a real systemd."""

import os
import re
import signal
from collections import defaultdict
from pathlib import Path

import pytest

from harness import BUILD, ROOT


@pytest.fixture
def node(sh):
    def run(verb, *flags, **options):
        arguments = ["--from", BUILD, "--", *flags] if verb == "install" else []
        return sh(ROOT / "deploy/node.sh", verb, *arguments, **options)

    yield run
    run("purge")


def drop_in(text):
    directory = Path("/etc/systemd/system/muster.service.d")
    directory.mkdir()
    (directory / "test.conf").write_text(f"[Service]\n{text}\n")


def test_mistakes_of_a_first_installation_are_explained(sh, node):
    node("install")
    stranger = os.environ | {"HOME": str(Path.cwd())}
    assert "sudo -u muster" in sh("muster", "token", "job", env=stranger, status=1)
    assert not Path(".config").exists()
    sh("install", "--directory", "--owner", "muster", "/srv/rows")
    assert "ReadWritePaths=" in node("install", "--data-dir", "/srv/rows", status=1)


def test_each_verb_can_be_run_twice_and_only_a_purge_loses_anything(sh, node, service):
    listing = ["find", "/usr/local/", "-xdev", "-ipath", "*muster*", "-o", "-name", "libworker*"]
    before = sh(*listing)
    address = "127.0.0.1:7000"
    assert f"Serving at {address}" in node("install", "--listen", address)
    assert "/usr/local/lib/libworker.so.0" in sh("ldconfig", "-p")
    assert service.show("UnitFileState") == "enabled"
    service.evaluate("job", address=address)
    first, secret = service.show("MainPID"), service.secret.read_text()
    for flags in [["--listen", address], []]:
        node("install", *flags)
        assert service.show("MainPID") == first

    for _ in range(2):
        node("remove")
        assert service.show("MainPID") == "0"
        assert sh(*listing) == before
    assert f"Serving at {address}" in node("install")
    assert service.secret.read_text() == secret
    assert service.has_results("job", address)

    for _ in range(2):
        node("purge")
        assert not service.settings.exists()
        assert not Path("/var/lib/muster").exists()


def test_an_upgrade_restarts_it_and_removes_the_old_versions_files(node, service):
    node("install")
    service.evaluate("job")
    first = service.show("MainPID")
    manual, old = Path("/usr/local/share/man/man1/muster.1"), Path("/usr/local/lib/muster/old.so")
    manual.write_text("an older one")
    old.touch()
    with open("/usr/local/share/muster/manifest", "a") as manifest:
        print(old, file=manifest)

    node("install")
    assert service.show("MainPID") != first
    assert manual.read_text() == (ROOT / "deploy/muster.1").read_text()
    assert not old.exists()
    assert service.show("NeedDaemonReload") == "no"
    assert service.has_results("job")


def test_flags_that_do_not_work_are_undone_and_other_settings_stay(node, service):
    service.settings.write_text("UCX_LOG_LEVEL=warn\r\nMUSTER_FLAGS=--lease 9")
    node("install", "--retain", "30d")
    good = b'UCX_LOG_LEVEL=warn\r\nMUSTER_FLAGS="--retain 30d"\n'
    assert service.settings.read_bytes() == good
    assert "did you mean --listen" in node("install", "--lisen", ":1", status=1)
    assert "cannot listen on" in node("install", "--listen", "192.0.2.9:1", status=1)
    assert "would need quoting" in node("install", "--job", 'a"b', status=1)
    assert service.settings.read_bytes() == good
    assert service.show("ActiveState") == "active"


def test_the_confined_service_takes_every_transport_that_needs_no_device(node, service):
    node("install", "--transports", "local,ucx,tcp")
    for transport in ["local", "ucx", "tcp"]:
        assert f"over {transport}," in service.evaluate(transport, MUSTER_TRANSPORT=transport)
    status = Path(f"/proc/{service.show('MainPID')}/status").read_text()
    assert re.search(r"^Uid:\t[1-9].*^CapBnd:\t0+$.*^Seccomp:\t2$", status, re.M | re.S)
    assert service.secret.stat().st_mode & 0o777 == 0o600


def test_the_watchdog_replaces_an_aggregator_that_is_stuck(sh, node, service):
    drop_in("WatchdogSec=1s\nWatchdogSignal=SIGKILL\nRestartSec=0\n[Unit]\nStartLimitBurst=0")
    node("install")
    service.evaluate("job")
    pings = defaultdict(set)

    def has_outlived_its_watchdog():
        process = service.show("MainPID")
        pings[process].add(service.show("WatchdogTimestampMonotonic"))
        return len(pings[process]) > 5 and process

    stuck = sh.wait_until(has_outlived_its_watchdog, "pings")
    os.kill(int(stuck), signal.SIGSTOP)
    sh.wait_until(
        lambda: service.show("MainPID") != stuck and service.show("ActiveState") == "active",
        "a restart",
    )
    assert service.has_results("job")
