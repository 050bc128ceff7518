"""What `muster serve` tells a service manager, as one receives it."""

import socket

import pytest

from harness import DEADLINE_SECONDS


def manager_at(name):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(name.replace("@", "\0"))
    manager.settimeout(DEADLINE_SECONDS)
    return manager


def receive(manager):
    return dict(line.split("=", 1) for line in manager.recv(4096).decode().splitlines() if line)


@pytest.mark.parametrize("name", ["@manager", "/run/manager"])
def test_it_is_ready_only_once_it_listens_and_says_when_it_stops(serve, name):
    with manager_at(name) as manager:
        others = {"WATCHDOG_USEC": "1000", "WATCHDOG_PID": "1"}
        server = serve("--data-dir=data", http=False, wait=False, NOTIFY_SOCKET=name, **others)
        assert receive(manager) == {"STATUS": "Recovering"}
        ready = receive(manager)
        assert ready["READY"] == "1"
        socket.create_connection(ready["STATUS"].removeprefix("Serving at ").split(":")).close()
        server.process.terminate()
        assert receive(manager) == {"STOPPING": "1", "STATUS": "Draining"}
        assert receive(manager) == {"STOPPING": "1", "STATUS": "Stopping"}
        server.wait_for_exit()


def test_a_failure_becomes_the_status_and_its_text_stays_text(serve):
    with manager_at("@manager") as manager:
        serve("--x\nREADY=1", wait=False, NOTIFY_SOCKET="@manager").wait_for_exit(2)
        message = receive(manager)
        assert list(message) == ["STATUS"]
        assert "there is no flag --x" in message["STATUS"]


def test_it_serves_though_the_manager_is_gone(serve):
    server = serve(NOTIFY_SOCKET="@gone")
    server.stop()
    assert "cannot reach the service manager" in server.log


@pytest.mark.parametrize("name", ["relative", "/" + "x" * 108])
def test_a_socket_that_cannot_be_is_refused(serve, name):
    server = serve(wait=False, NOTIFY_SOCKET=name)
    server.wait_for_exit(2)
    assert "NOTIFY_SOCKET must" in server.log
