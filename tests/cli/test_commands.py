import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, MUSTER, ROOT, SCRIPTED_RANK, run_muster, wire

LIBWORKER = BUILD / "lib" / "libworker.so"


def test_run_numbers_its_ranks_and_gives_them_the_aggregator(monkeypatch):
    monkeypatch.setenv("MUSTER_RANK", "stale")
    script = "echo $MUSTER_RANK/$MUSTER_WORLD_SIZE $MUSTER_ADDRESS ${MUSTER_TOKEN%%.*}"
    done = run_muster("run", "-n3", "--job=mine", "--", "sh", "-c", script)
    lines = [line.split() for line in sorted(done.stdout.splitlines())]
    assert [line[0] for line in lines] == ["0/3", "1/3", "2/3"]
    assert all(line[1].startswith("127.0.0.1:") and line[2] == "mine" for line in lines)
    assert (done.returncode, done.stderr, list(Path().iterdir())) == (0, "", [])


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["./absent"], 127)],
)
def test_run_exits_with_the_commands_status(command, status):
    assert run_muster("run", *command).returncode == status


def test_run_stops_the_other_ranks_after_one_fails():
    script = '[ "$MUSTER_RANK" = 1 ] && exit 3; exec sleep 600'
    done = run_muster("run", "-n", "2", "--lease", "100ms", "--", "sh", "-c", script)
    assert done.returncode == 3
    assert "rank 1 ended with status 3" in done.stderr


def test_run_passes_on_a_signal(launch):
    process = launch.start(MUSTER, "run", "--", "sh", "-c", "echo ready; exec sleep 600")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.wait(DEADLINE_SECONDS) == 128 + signal.SIGTERM


def test_serve_publishes_a_private_address_file_and_removes_it(launch):
    process = launch.start(MUSTER, "serve", "--listen", ":0", "--address-file", "address")
    ready = process.stderr.readline()
    settings = dict(line.split("=") for line in Path("address").read_text().splitlines())
    assert settings["MUSTER_ADDRESS"] in ready
    assert settings["MUSTER_TOKEN"] == run_muster("token", "default").stdout.strip()
    for private in ["address", ".config/muster/secret"]:
        assert Path(private).stat().st_mode & 0o777 == 0o600
    assert "is in use" in run_muster("serve", "--listen", settings["MUSTER_ADDRESS"]).stderr

    process.terminate()
    assert process.wait(DEADLINE_SECONDS) == 0
    assert not Path("address").exists()
    assert settings["MUSTER_TOKEN"] not in ready + process.stderr.read()


def test_a_secret_that_others_can_read_is_refused():
    Path("secret").write_text("a long enough secret\n")
    Path("secret").chmod(0o644)
    assert "chmod 600" in run_muster("token", "--secret-file", "secret", "job").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serv"], 'did you mean "serve"'),
        (["serve", "--lisen", ":0"], "did you mean --listen"),
        (["serve", "--lease"], "--lease needs a value"),
        (["run", "--lease", "soon", "true"], "such as 30, 2.5s or 10m"),
        (["run", "--listen", "127.0.0.1:99999", "true"], "must be HOST:PORT"),
        (["run", "-n", "0", "true"], "from 1 to 65536"),
        (["run"], "name a command"),
        (["token", "a/b"], "letters, digits"),
        (["export", "val", "-", "--columns", "a", "--columns", "b"], "give it once, with commas"),
    ],
)
def test_a_mistake_is_explained(arguments, words):
    done = run_muster(*arguments)
    assert done.returncode == 2
    assert words in done.stderr


def test_a_port_alone_is_no_address():
    assert "give --listen HOST:PORT" in run_muster("run", "--listen", "7117", "true").stderr


def test_an_empty_token_file_is_named(monkeypatch):
    Path("token").touch()
    monkeypatch.setenv("MUSTER_TOKEN_FILE", "token")
    assert "token (MUSTER_TOKEN_FILE) is empty" in run_muster("ls").stderr


def test_a_token_from_a_new_secret_says_so():
    first, second = run_muster("token", "job"), run_muster("token", "job")
    assert "new secret" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_a_listing_that_nothing_matches_says_so():
    assert "None matches" in run_muster("run", "muster", "ls", "vla").stdout
    assert "None matches" not in run_muster("run", "muster", "ls").stdout


def test_a_worker_that_is_answered_in_http_names_the_ports(launch, monkeypatch):
    monkeypatch.setenv("MUSTER_TOKEN", wire.MADE_UP_TOKEN)
    with socket.create_server(("127.0.0.1", 0)) as web:
        web.settimeout(DEADLINE_SECONDS)
        process = launch.start(
            MUSTER, "rm", "val", "--address", f"127.0.0.1:{web.getsockname()[1]}"
        )
        with web.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "the port of --http" in process.communicate(timeout=DEADLINE_SECONDS)[1]


def test_libworker_needs_only_libc_and_openssl_and_exports_only_its_header():
    dynamic = subprocess.check_output(["readelf", "-d", LIBWORKER], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", dynamic))
    needed -= {"libdl.so.2", "libpthread.so.0"}  # parts of libc, apart until glibc 2.34
    assert needed == {"libc.so.6", "libm.so.6", "libssl.so.3", "libcrypto.so.3"}
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", LIBWORKER], text=True)
    header = (ROOT / "worker/include/muster/worker.h").read_text()
    declared = set(re.findall(r"\b(muster_\w+)\(", header))
    assert set(re.findall(r" T (\w+)", symbols)) == declared


def test_run_shows_what_a_c_program_would_not_hear():
    scripted_rank = f"{SCRIPTED_RANK} $MUSTER_ADDRESS $MUSTER_TOKEN 0 1"
    conflict = "connect; open; push 0 1; push 0 2; finish; close"
    stay = f"echo '{conflict}' | {scripted_rank}; muster eval val 'count(id)'"
    assert 'differed in "value"' in run_muster("run", "sh", "-c", stay).stderr
    leave = f"echo 'connect; open; push 0 1; flush' | {scripted_rank}"
    assert "rank 0 has not finished" in run_muster("run", "sh", "-c", leave).stderr


def test_a_log_that_nobody_reads_does_not_stop_the_aggregator(launch):
    process = launch.start(MUSTER, "serve", "--listen", ":0")
    host, port = process.stderr.readline().split()[-1].split(":")
    for _ in range(1000):  # each is logged, and together they are more than a pipe holds
        with socket.create_connection((host, int(port)), timeout=DEADLINE_SECONDS) as stranger:
            stranger.sendall(b"this is not a login message")
            assert stranger.recv(1)
