"""Jobs that span hosts give what one process gives, or say who is missing."""

import sys

import pytest

from harness import wait_until


def expect_values(ranks, one_process_values, transport):
    reports = [rank.read_report() for rank in ranks]
    assert [report["values"] for report in reports] == [one_process_values] * len(ranks)
    assert {report["stats"]["transport"] for report in reports} == {transport}
    for rank in ranks:
        rank.output()
    return reports


def start_job(cluster, transport, **options):
    """An aggregator's host and three others, whose ranks have all stopped half way."""
    server, *hosts = cluster.hosts(4)
    aggregator = server.serve(transport=transport, **options)
    variables = aggregator.variables | {"MUSTER_TRANSPORT": transport}
    ranks = [host.rank(rank, 3, pauses=True, **variables) for rank, host in enumerate(hosts)]
    for rank in ranks:
        rank.read_report()
    return server, hosts, aggregator, ranks


def partition(a, b):
    a.drop(f"ip saddr {b.address}")
    b.drop(f"ip saddr {a.address}")


@pytest.mark.parametrize("transport", ["tcp"])  # the embedded aggregator has no UCX over TCP
def test_torchrun_on_two_nodes_needs_no_aggregator(cluster, transport, one_process_values):
    hosts = cluster.hosts(2)
    for host in hosts:
        cluster.add_name(host.name, host.address)
    nodes = [
        host.start(
            *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"),
            *("--nproc-per-node=1", "--master-addr=node1", "--master-port=29500", cluster.script),
            MUSTER_TRANSPORT=transport,
        )
        for node, host in enumerate(hosts)
    ]
    expect_values(nodes, one_process_values, transport)


def test_three_hosts_and_a_dedicated_aggregator(cluster, transport, one_process_values):
    *_, ranks = start_job(cluster, transport)
    for rank in ranks:
        rank.resume()
    reports = expect_values(ranks, one_process_values, transport)
    assert [report["stats"]["reconnects"] for report in reports] == [0, 0, 0]


def test_a_partition_shorter_than_the_lease_loses_and_repeats_nothing(
    cluster, transport, one_process_values
):
    server, hosts, _, ranks = start_job(cluster, transport, lease=12)
    partition(server, hosts[1])
    for rank in ranks:
        rank.resume()
    wait_until(server.dropped_connections)  # so it has given its connection up
    server.stop_dropping()
    hosts[1].stop_dropping()
    reports = expect_values(ranks, one_process_values, transport)
    assert reports[1]["stats"]["reconnects"] > 0


def test_a_longer_partition_is_an_error_that_names_the_peer(cluster, transport):
    server, hosts, aggregator, ranks = start_job(cluster, transport, lease=3)
    partition(server, hosts[1])
    for rank in ranks:
        rank.resume()
    for rank in ranks:
        rank.output(status=1)
    assert f"lost the aggregator at {server.address}:7117" in ranks[1].log
    for report in ranks[0].log, ranks[2].log, aggregator.log:
        assert "rank 1" in report
        assert hosts[1].name in report
        assert "for a lease of 3 s" in report


NOISE = """
import random, socket, sys
noise = random.Random(1)
idle = [socket.create_connection((sys.argv[1], 7117), 60) for _ in range(200)]
for _ in range(200):
    with socket.create_connection((sys.argv[1], 7117), 60) as connection:
        try:
            connection.sendall(noise.randbytes(noise.choice([1, 15, 16, 17, 4096, 100_000])))
        except ConnectionError:
            pass
print("{}", flush=True)
input()
"""


def test_random_bytes_and_idle_connections_stop_nothing(cluster, transport, one_process_values):
    server, host = cluster.hosts(2)
    variables = server.serve(transport=transport).variables | {"MUSTER_TRANSPORT": transport}
    early = host.rank(0, 2, pauses=True, **variables, MUSTER_LAUNCH="noisy")
    early.read_report()
    host.start(sys.executable, "-c", NOISE, server.address).read_report()
    late = host.rank(1, 2, **variables, MUSTER_LAUNCH="noisy")
    early.resume()
    expect_values([early, late], one_process_values, transport)
