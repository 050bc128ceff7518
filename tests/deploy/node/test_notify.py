"""What `muster serve` tells a service manager, as one receives it."""

import os
import socket
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def serve(sh):
    started = []

    def start(*flags, **variables):
        command = [sh.root / "build/bin/muster", "serve", "--secret-file=secret", *flags]
        environment = os.environ | variables
        started.append(
            subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def manager_at(name):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(name.replace("@", "\0"))
    manager.settimeout(120)
    return manager


def receive(manager):
    return dict(line.split("=", 1) for line in manager.recv(4096).decode().splitlines() if line)


@pytest.mark.parametrize("name", ["@manager", "/run/manager"])
def test_it_is_ready_only_once_it_listens_and_says_when_it_stops(serve, name):
    with manager_at(name) as manager:
        others = {"WATCHDOG_USEC": "1000", "WATCHDOG_PID": "1"}
        process = serve("--listen=127.0.0.1:0", "--data-dir=data", NOTIFY_SOCKET=name, **others)
        assert receive(manager) == {"STATUS": "Recovering"}
        ready = receive(manager)
        assert ready["READY"] == "1"
        socket.create_connection(ready["STATUS"].removeprefix("Serving at ").split(":")).close()
        process.terminate()
        assert receive(manager) == {"STOPPING": "1", "STATUS": "Draining"}
        assert receive(manager) == {"STOPPING": "1", "STATUS": "Stopping"}
        assert process.wait(120) == 0


def test_a_failure_becomes_the_status_and_its_text_stays_text(serve):
    with manager_at("@manager") as manager:
        assert serve("--x\nREADY=1", NOTIFY_SOCKET="@manager").wait(120) == 2
        message = receive(manager)
        assert list(message) == ["STATUS"]
        assert "there is no flag --x" in message["STATUS"]


def test_it_serves_though_the_manager_is_gone(sh, serve):
    process = serve("--listen=127.0.0.1:0", "--address-file=address", NOTIFY_SOCKET="@gone")
    sh.until(Path("address").exists, "the address file")
    process.terminate()
    assert "cannot reach the service manager" in process.communicate(timeout=120)[1]
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["relative", "/" + "x" * 108])
def test_a_socket_that_cannot_be_is_refused(serve, name):
    assert "NOTIFY_SOCKET must" in serve(NOTIFY_SOCKET=name).communicate(timeout=120)[1]
