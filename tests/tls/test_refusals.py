"""Who is refused at the handshake, by the aggregator and by its clients."""

import contextlib
import select
import socket
import ssl
import struct
import subprocess
import sys

import pytest

from harness import DEADLINE_SECONDS, MUSTER, wire

DATASET = "unreleased-model"
CLIENTS = {
    "worker": [sys.executable, "-c", f"import muster; muster.open({DATASET!r}).push(id=[1])"],
    "reader": [MUSTER, "rm", DATASET],
    "ls": [MUSTER, "ls", DATASET],
}


@pytest.fixture(params=CLIENTS)
def start_client(request, launch):
    """Starts each kind of client. One that tried again would outlast the test's deadline."""
    return lambda address, token: launch.start(
        *CLIENTS[request.param],
        MUSTER_ADDRESS=address,
        MUSTER_TOKEN=token,
        MUSTER_CONNECT_TIMEOUT=str(2 * DEADLINE_SECONDS),
    )


def refusal_of(client, token):
    """The error with which a client ends, which must not quote its key."""
    _, errors = client.communicate(timeout=DEADLINE_SECONDS)
    assert client.returncode == 1, errors
    assert token.rpartition(".")[2] not in errors
    return errors


def expect_no_job(server):
    assert server.api("jobs", server.admin_token)["jobs"] == []


def test_a_token_with_another_key_or_other_claims_is_refused(server, start_client):
    other_key = server.token[:-1] + ("1" if server.token.endswith("0") else "0")
    for token in other_key, "other-" + server.token:
        assert "the token is wrong" in refusal_of(start_client(server.address, token), token)
    server.wait_for_log("the token is wrong")
    expect_no_job(server)


def test_an_aggregator_with_another_secret_is_refused(serve, start_client, tmp_path):
    token = serve().token
    (tmp_path / "other").write_text("the secret of another team")
    (tmp_path / "other").chmod(0o600)
    other = serve("--secret-file", tmp_path / "other")
    assert "does not have the token's secret" in refusal_of(
        start_client(other.address, token), token
    )
    other.wait_for_log("the token is wrong")


@pytest.fixture
def accept_client(start_client):
    """Starts a client of a false aggregator. Gives the process, and the connection that it made."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(DEADLINE_SECONDS)
        client = start_client(f"127.0.0.1:{listener.getsockname()[1]}", wire.MADE_UP_TOKEN)
        with listener.accept()[0] as connection:
            connection.settimeout(DEADLINE_SECONDS)
            yield client, connection


def test_a_false_aggregator_with_no_tls_gets_only_the_first_handshake_record(accept_client):
    client, connection = accept_client
    first = wire.receive_record(connection)
    assert first.startswith(b"\x16\x03") and DATASET.encode() not in first
    welcome = bytes(16) + struct.pack("<q", 60_000) + b"job\0" + bytes(4)
    connection.sendall(struct.pack("<IIQ", wire.WELCOME, 0, len(welcome)) + welcome)
    assert wire.receive_all(connection) == b""
    assert "does not speak TLS" in refusal_of(client, wire.MADE_UP_TOKEN)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A file with a certificate for 127.0.0.1, and its key."""
    path = tmp_path_factory.mktemp("certificate") / "both.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -keyout - -out -"
    path.write_bytes(subprocess.check_output(command.split()))
    return path


@pytest.fixture
def trusted_certificate(certificate, monkeypatch):
    """Makes the certificate one that OpenSSL trusts by default, in the test's processes."""
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    return certificate


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_3, ssl.TLSVersion.TLSv1_2])
def test_a_false_aggregator_with_a_certificate_gets_no_session(
    trusted_certificate, accept_client, version
):
    client, connection = accept_client
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(trusted_certificate)
    context.maximum_version = version
    with pytest.raises((ssl.SSLError, ConnectionError)):
        context.wrap_socket(connection, server_side=True)
    assert "it is not the aggregator" in refusal_of(client, wire.MADE_UP_TOKEN)


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        (["-tls1_3", "-groups", "X25519"], wire.WELCOME),
        (["-tls1_3", "-groups", "P-256:X25519"], wire.WELCOME),  # after a HelloRetryRequest
        (["-tls1_2"], None),
        (["-tls1_2", "-cipher", "PSK:aNULL:eNULL:@SECLEVEL=0"], None),
        (["-tls1_3", "-groups", "P-256", "-allow_no_dhe_kex"], None),  # with no ephemeral key
    ],
)
def test_only_tls_1_3_with_ephemeral_keys_logs_in(server, flags, answer):
    with wire.connect_by_tls(server.address, server.token, *flags) as connection:
        assert wire.exchange(connection, wire.HELLO, wire.hello()) == answer


def test_a_tls_client_with_no_key_gets_no_session(server):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with wire.connect(server.address) as connection, pytest.raises(ssl.SSLError, match="ALERT"):
        context.wrap_socket(connection)


def first_record_of_a_client(token):
    """The ClientHello with which a real client begins."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(DEADLINE_SECONDS)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with wire.connect_by_tls(address, token, "-groups", "X25519"), listener.accept()[0] as peer:
            peer.settimeout(DEADLINE_SECONDS)
            return wire.receive_record(peer)


def test_unfinished_handshakes_are_dropped_and_hold_nobody_up(server):
    record = first_record_of_a_client(server.token)
    with contextlib.ExitStack() as stack:
        *silent, trickling = (stack.enter_context(wire.connect(server.address)) for _ in range(4))
        for connection, size in zip(silent, [0, len(record) // 2, len(record)], strict=True):
            connection.sendall(record[:size])
        silent.append(stack.enter_context(wire.connect_by_tls(server.address, server.token)))
        rank = server.rank().do("open").push([0])

        # A byte every half second would finish the record only long after the deadline.
        for byte in record[:-1]:
            trickling.send(bytes([byte]))
            if select.select([trickling], [], [], 0.5)[0]:
                break
        else:
            pytest.fail("a handshake that trickles is never dropped")
        answers = [wire.receive_all(connection) for connection in silent]
    assert answers[2].startswith(b"\x16\x03\x03")  # the handshake had begun
    rank.push([1]).do("finish")
    server.wait_for_state("sealed")


def test_a_worker_whose_aggregator_returns_with_another_secret_says_so_when_its_lease_ends(serve):
    server = serve("--lease", "5")
    rank = server.rank().do("open").process
    server.kill()
    server.secret_file.write_text("the secret of another team")
    server.start()
    print("flush", file=rank.stdin, flush=True)
    assert "does not have the token's secret" in rank.stdout.readline()
