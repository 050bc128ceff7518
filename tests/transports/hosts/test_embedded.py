"""Who gets an embedded aggregator's token, and where the job listens."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import wait_until

SCRIPT = Path(__file__).parent / "scripted_rank.py"
PORT = 29500
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
STRANGERS_KEY = "bytes(range(32))"
LIKE_NCCL = {"TORCH_GLOO_LAZY_INIT": "1"}  # the ranks do not wait for each other to connect


def send(rank, expression):
    rank.stdin.write(f"{expression}\n".encode())


def ask(rank, expression):
    send(rank, expression)
    return rank.read_report()


def join_group(rank, number, size, method="env://"):
    send(rank, f"dist.init_process_group('gloo', {method!r}, rank={number}, world_size={size})")


def start_ranks(hosts, master, **variables):
    variables |= {"MASTER_ADDR": master, "MASTER_PORT": str(PORT)}
    return [host.start(sys.executable, SCRIPT, **variables) for host in hosts]


def start_group(hosts, master, method="env://", **variables):
    """A process group with a rank on each of `hosts`, and no launcher."""
    ranks = start_ranks(hosts, master, **variables)
    for number, rank in enumerate(ranks):
        join_group(rank, number, len(ranks), method)
    for rank in ranks:
        rank.read_report()
    return ranks


def hold_connection(host, address):
    """Connects to the store from a process that is no rank."""
    connect = f"held = socket.create_connection(({address!r}, {PORT}))"
    host.start(sys.executable, "-uc", f"import socket; {connect}; print(0); input()").read_report()


def start_torchrun(hosts, master, *command, **variables):
    """A torchrun of one rank on each of `hosts`."""
    flags = [f"--nnodes={len(hosts)}", f"--master-addr={master}", f"--master-port={PORT}"]
    return [
        host.start(*TORCHRUN, *flags, f"--node-rank={node}", *command or [SCRIPT], **variables)
        for node, host in enumerate(hosts)
    ]


def finish(*ranks):
    for rank in ranks:
        send(rank, "sys.exit()")
    for rank in ranks:
        rank.output()
        assert "muster:" not in rank.log


def listeners(host, pid=None, program=None):
    """The addresses at which a process, or all of a program's, listen, except torch's store."""
    lines = [line.split() for line in host.run("ss", "-Hltnp").splitlines()]
    owner = f"pid={pid}," if pid else f'"{program}"'
    found = [line[3].rpartition(":") for line in lines if owner in line[-1]]
    return sorted(address for address, _, port in found if port != str(PORT))


def request_token(client, rank):
    """Asks in a rank's name, as a rank on another host does. Returns the answer's key."""
    contents = ask(client, "contents()")
    (entry,) = (value for key, value in contents.items() if key.endswith("muster/aggregator"))
    aggregator_id, *addresses = entry.split()
    prefix = f"muster/{aggregator_id}"
    key = f"muster._native.public_key_of({STRANGERS_KEY}).hex()"
    ask(client, f"store().append('{prefix}/requests', '{rank}:' + {key} + ' ')")
    for sender in addresses[1:]:
        ask(client, f"notify('{sender}', '{aggregator_id} {rank} asks')")
    return f"{prefix}/answer/{rank}"


def expect_beacon(host, ranks, address):
    """Has the ranks change to `muster serve`, and checks where the first one's beacon listens."""
    variables = host.serve().variables
    for rank in ranks:
        ask(rank, f"os.environ.update({variables})")
        assert ask(rank, "push()") is None
    assert ask(ranks[0], "ids()") == [0, 1]
    assert listeners(host, pid=ask(ranks[0], "os.getpid()")) == [address]


def expect_no_token(client, token):
    stored = repr(ask(client, "contents()"))
    assert "muster/aggregator" in stored
    assert token[-32:] not in stored
    assert token[-16:].encode().hex() not in stored


def test_ranks_of_one_host_stay_on_loopback_and_neither_answer_nor_trust_another(cluster):
    host, other = cluster.hosts(2)
    first, second = start_group([host, host], host.address)
    hold_connection(other, host.address)
    false = other.serve().variables["MUSTER_ADDRESS"]
    entry = f"{'0' * 32} {false} {false}"
    ask(first, f"dist.distributed_c10d._get_default_store().set('muster/aggregator', '{entry}')")
    ask(second, "push()")
    assert listeners(host, program="muster") == ["127.0.0.1"]
    answer = request_token(first, 0)
    ask(first, "push()")
    assert ask(first, "ids()") == [0, 1]
    assert not ask(first, f"store().check(['{answer}'])")
    expect_no_token(first, ask(first, "token()"))
    finish(first, second)


@pytest.mark.parametrize(("starter", "variables"), [(0, LIKE_NCCL), (1, {})])
def test_a_rank_that_proc_does_not_show_is_not_taken_for_another_hosts(cluster, starter, variables):
    """Rank 1 has exited or, if it starts the aggregator, is in a container with its own /proc."""
    (host,) = cluster.hosts(1)
    container = ["unshare", "--pid", "--fork", "--mount-proc"] * starter
    variables = variables | {"MASTER_ADDR": host.address, "MASTER_PORT": str(PORT)}
    ranks = [host.start(*prefix, sys.executable, SCRIPT, **variables) for prefix in ([], container)]
    for number, rank in enumerate(ranks):
        join_group(rank, number, 2)
    for rank in ranks:
        rank.read_report()
    if starter == 0:
        finish(ranks.pop())
    for rank in reversed(ranks):
        assert ask(rank, f"push(ranks={len(ranks)})") is None
    assert ask(ranks[0], "ids()") == list(range(len(ranks)))
    assert listeners(host, program="muster") == ["127.0.0.1"]
    finish(*ranks)


@pytest.mark.parametrize("count", [1, 2])
def test_a_rank_that_connects_to_the_store_after_the_first_open_decides_the_address(cluster, count):
    hosts = cluster.hosts(count)
    ranks = start_ranks([hosts[0], hosts[0], hosts[-1]], hosts[0].address, **LIKE_NCCL)
    first, early, late = ranks
    ask(late, "None")
    join_group(first, 0, 3)
    join_group(early, 1, 3)
    early.read_report()
    send(early, "report_first_sleep() or push()")
    assert early.read_report() == "sleeping"
    join_group(late, 2, 3)
    for rank in ranks:
        rank.read_report()
    for rank in first, late:
        assert ask(rank, "push()") is None
    assert ask(late, "ids()") == [0, 1, 2]
    expected = "127.0.0.1" if count == 1 else hosts[0].address
    assert listeners(hosts[0], program="muster") == [expected]
    finish(late, early, first)


def test_two_torchruns_on_one_host_stay_on_loopback(cluster):
    (host,) = cluster.hosts(1)
    cluster.add_name(host.name, host.address)
    first, second = start_torchrun([host, host], host.name)
    ask(second, "None")
    ask(first, "push()")
    ask(second, "push()")
    assert ask(first, "ids()") == [0, 1]
    assert listeners(host, program="muster") == ["127.0.0.1"]
    expect_beacon(host, [first, second], "127.0.0.1")
    finish(second, first)


@pytest.mark.parametrize("starter", [0, 1])
def test_the_token_reaches_a_late_rank_from_an_exiting_one_and_nobody_after(cluster, starter):
    hosts = cluster.hosts(2)
    ranks = start_group([*hosts, hosts[starter]], hosts[0].address)
    first, late, neighbour = ranks[starter], ranks[1 - starter], ranks[2]
    ask(first, "push()")
    assert listeners(hosts[starter], program="muster") == [hosts[starter].address]
    assert listeners(hosts[starter], pid=first.pid).count(hosts[starter].address) == 2  # one gloo's
    ask(neighbour, "push()")
    answers = [request_token(late, rank) for rank in (starter, 2, 3)]
    send(first, "sys.exit()")
    wait_until(lambda: "hosts the aggregator, so it waits" in first.log)

    ask(late, "push()")
    assert ask(late, "ids()") == [0, 1, 2]
    before = ask(late, "contents()")
    own_answer = request_token(late, 1 - starter)
    contents = ask(late, "contents()")
    assert contents[own_answer] == before[own_answer]
    assert not any(contents.get(answer) for answer in answers)
    expect_no_token(late, ask(late, "token()"))
    finish(late, neighbour)
    first.output()


def test_a_rank_whose_place_was_taken_fails_on_either_host(cluster):
    one, two = cluster.hosts(2)
    first, *others = start_group([one, one, two], one.address)
    ask(first, "push(join_timeout=0.1)")
    for number, rank in enumerate(others, 1):
        request_token(first, number)
        error = ask(rank, "push()")
        assert error.startswith("Denied: another process has asked for the aggregator's token")
        assert f"as rank {number}" in error


def test_a_starter_answers_from_a_wait_in_the_store_or_in_a_collective(cluster):
    one, two = cluster.hosts(2)
    first, second, third = start_group([one, two, two], one.address)
    for _ in range(2):  # as many as there are ranks on the other host
        hold_connection(one, one.address)
    ask(first, "push()")
    send(first, "dist.distributed_c10d._get_default_store().wait(['go'])")
    ask(second, "push()")
    ask(second, "dist.distributed_c10d._get_default_store().set('go', '')")
    first.read_report()

    send(first, "dist.barrier()")
    ask(third, "push()")
    for rank in second, third:
        send(rank, "dist.barrier()")
    for rank in first, second, third:
        rank.read_report()
    assert ask(third, "ids()") == [0, 1, 2]
    wait_until(lambda: not ask(first, "_session.current().rendezvous.is_sending_token"))
    finish(third, second, first)


def test_scripts_in_a_row_under_one_rank_all_get_the_token_and_no_wildcard_is_needed(cluster):
    one, two = cluster.hosts(2)
    # As on Debian, the first host alone takes its own name for a loopback address.
    loop = ["--no-python", "sh", "-c", '"$0" "$1" && "$0" "$1"', sys.executable, SCRIPT]
    flags = ["--nnodes=2", f"--master-port={PORT}", "--log-dir=/dev/null"]
    cluster.add_name("self", "127.0.1.1")
    first = one.start(*TORCHRUN, *flags, "--node-rank=0", "--master-addr=self", SCRIPT)
    second = two.start(*TORCHRUN, *flags, "--node-rank=1", f"--master-addr={one.address}", *loop)
    ask(first, "push()")
    assert listeners(one, program="muster") == [one.address]

    pid = ask(first, "os.getpid()")
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: "stopped" in Path(f"/proc/{pid}/status").read_text())
    ask(second, "os.environ.update(MUSTER_CONNECT_TIMEOUT='1')")
    error = ask(second, "push()")
    assert "Timeout: gave up after 1 s: waiting for the rank that started the aggregator" in error
    ask(second, "os.environ.pop('MUSTER_CONNECT_TIMEOUT')")
    os.kill(pid, signal.SIGCONT)

    ask(second, "push()")
    assert ask(second, "ids()") == [0, 1]
    send(second, "sys.exit()")
    assert ask(second, "push('test', ranks=1)") is None
    assert ask(second, "token()") == ask(first, "token()")
    expect_no_token(second, ask(first, "token()"))
    expect_beacon(one, [first, second], one.address)
    finish(second, first)


def test_a_file_store_serves_several_hosts(cluster, tmp_path):
    hosts = cluster.hosts(2)
    sizes = {"LOCAL_WORLD_SIZE": "1", "WORLD_SIZE": "2"}
    first, second = start_group(hosts, "", f"file://{tmp_path}/store", **sizes)
    for rank in first, second:
        ask(rank, "push()")
    assert ask(second, "ids()") == [0, 1]
    assert ask(first, "token()")[-32:].encode() not in (tmp_path / "store").read_bytes()
    finish(second, first)


def test_a_starter_is_quiet_when_the_store_goes_before_a_rank_has_come(cluster):
    one, two = cluster.hosts(2)
    first, second = start_group([one, two], one.address)
    ask(second, "push(ranks=1)")
    assert ask(second, "_session.current().rendezvous.is_sending_token")
    # With no client of its own, the thread has made no call that the store's end could break.
    assert len(two.run("ss", "-Htn", "state", "established", f"dport = {PORT}").splitlines()) == 1
    finish(first)
    finish(second)
    assert "TCPStore" not in second.log


def test_after_a_restart_the_ranks_get_a_new_token(cluster):
    hosts = cluster.hosts(2)
    for host in hosts:
        cluster.add_name(host.name, host.address)
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=node1", "--max-restarts=1"]
    ranks = [host.start(*TORCHRUN, *flags, SCRIPT) for host in hosts]

    def evaluate():
        for rank in ranks:
            assert ask(rank, "push()") is None
        assert ask(ranks[1], "ids()") == [0, 1]
        return ask(ranks[1], "token()")

    ranks.sort(key=lambda rank: ask(rank, "os.environ['RANK']"))
    ask(ranks[0], "start_child(RANK='1')")  # which must not pass for the other host's rank
    before = evaluate()
    survivor = Path(f"/proc/{ask(ranks[0], 'os.getpid()')}")
    send(ranks[1], "os._exit(9)")
    wait_until(lambda: not survivor.exists())
    assert evaluate() != before
    finish(*ranks)
