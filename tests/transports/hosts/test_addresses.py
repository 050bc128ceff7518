"""How a worker finds the aggregator, and which ports are open."""

import re
import sys

import pytest

from harness import wait_until


def hosts_in(addresses):
    return [address.rpartition(":")[0] for address in addresses]


def test_ipv6_alone(cluster, transport, one_process_values):
    server, host = cluster.hosts(2, ipv4=False)
    variables = server.serve("[::]:7117", transport=transport).variables
    assert variables["MUSTER_ADDRESS"] == f"[{server.address6}]:7117"
    report = host.rank(**variables, MUSTER_TRANSPORT=transport).read_report()
    assert (report["values"], report["stats"]["transport"]) == (one_process_values, transport)


def test_a_worker_waits_for_the_name_and_then_for_the_aggregator(cluster, one_process_values):
    server, host = cluster.hosts(2)
    token = server.run("muster", "token", "default").strip()
    variables = {"MUSTER_ADDRESS": "aggregator", "MUSTER_TOKEN": token}
    rank = host.rank(**variables)
    short_timeout = host.rank(**variables, MUSTER_CONNECT_TIMEOUT="2")
    short_timeout.output(status=1)
    assert 'cannot resolve "aggregator", the host in MUSTER_ADDRESS' in short_timeout.log
    assert float(re.search(r"after ([0-9.]+) s", short_timeout.log)[1]) >= 2

    server.drop("tcp dport 7117")
    cluster.add_name("aggregator", server.address)
    wait_until(server.dropped_connections)
    server.stop_dropping()
    server.serve()
    assert rank.read_report()["values"] == one_process_values


def test_a_name_that_moves_is_followed(cluster, one_process_values):
    server, former, host = cluster.hosts(3)
    variables = server.serve().variables | {"MUSTER_ADDRESS": "aggregator"}
    cluster.add_name("aggregator", former.address)
    former.drop("tcp dport 7117")
    rank = host.rank(**variables)
    wait_until(former.dropped_connections)
    (cluster.directory / "hosts").write_text(f"{server.address} aggregator\n")
    former.stop_dropping()
    assert rank.read_report()["values"] == one_process_values


def test_a_wildcard_offers_every_address_and_a_dead_one_is_passed_over(
    cluster, transport, one_process_values
):
    server, host = cluster.hosts(2)
    variables = server.serve("0.0.0.0:7117", transport=transport).variables
    assert variables["MUSTER_ADDRESS"] == f"{server.address}:7117,{server.second_address}:7117"
    server.drop("iifname eth0")
    assert (
        host.rank(**variables, MUSTER_TRANSPORT=transport).read_report()["values"]
        == one_process_values
    )
    assert server.dropped_connections()


def test_a_list_is_listened_on_and_offered_in_its_order(cluster, one_process_values):
    server, host = cluster.hosts(2)
    variables = server.serve(f"{server.second_address}:0,[{server.address6}]:0").variables
    offered = variables["MUSTER_ADDRESS"].split(",")
    assert hosts_in(offered) == [server.second_address, f"[{server.address6}]"]
    assert server.listening() == sorted(offered)
    for address in offered:
        assert (
            host.rank(**variables | {"MUSTER_ADDRESS": address}).read_report()["values"]
            == one_process_values
        )


def test_ucx_listens_only_when_asked_and_only_on_the_way_to_the_peer(cluster):
    server, host = cluster.hosts(2)
    variables = server.serve(f"{server.second_address}:7117", transport="ucx").variables
    control = [f"{server.second_address}:7117"]
    wrong = variables | {"MUSTER_TOKEN": variables["MUSTER_TOKEN"][:-8] + "0" * 8}
    host.rank(**wrong, MUSTER_TRANSPORT="ucx").output(status=1)
    assert server.listening() == control

    rank = host.rank(pauses=True, **variables, MUSTER_TRANSPORT="ucx")
    rank.read_report()
    assert len(server.listening()) > 1
    assert set(hosts_in(server.listening())) == {server.second_address}
    assert hosts_in(host.listening()) == [host.second_address]
    rank.resume()
    rank.output()
    wait_until(lambda: server.listening() == control)


def test_auto_says_why_it_took_tcp_and_never_loads_ucx(cluster):
    server, host = cluster.hosts(2)
    aggregator = server.serve()
    rank = host.rank(pauses=True, **aggregator.variables)
    stats = rank.read_report()["stats"]
    assert stats["transport"] == "tcp"
    assert stats["transport_notes"].startswith("local: ")
    assert "; verbs: " in stats["transport_notes"]
    assert stats["transport_notes"].endswith("; ucx: not on offer")
    for process in rank, aggregator.process:
        with open(f"/proc/{process.pid}/maps") as maps:
            assert "libucp" not in maps.read()


def test_a_firewall_on_ucxs_ports_is_an_error_and_not_a_hang(cluster):
    server, host = cluster.hosts(2)
    variables = server.serve(transport="ucx").variables | {"MUSTER_CONNECT_TIMEOUT": "3"}
    server.drop("tcp dport != 7117")
    rank = host.rank(**variables, MUSTER_TRANSPORT="ucx")
    rank.output(status=1)
    assert "ucx: the link timed out" in rank.log
    assert server.dropped_connections()


EMBEDDED = """
import json, sys
from muster._session import addresses, aggregator as embedded
address = addresses.find_address_for_other_hosts((sys.argv[1], 29500), 2)
aggregator = embedded.EmbeddedAggregator(*addresses.hosts_to_listen_on(address))
print(json.dumps([aggregator.address, addresses.is_listening(aggregator.address)]), flush=True)
input()
"""


@pytest.mark.parametrize(
    ("local_ranks", "store", "listens", "offers"),
    [
        ("2", "198.51.100.2", "127.0.0.1", ["127.0.0.1"]),
        ("1", "198.51.100.2", "198.51.100.1", ["198.51.100.1"]),
        ("1", "2001:db8::2", "[2001:db8::1]", ["[2001:db8::1]"]),
        ("1", "node1", "0.0.0.0", ["192.0.2.1", "198.51.100.1"]),
    ],
)
def test_the_embedded_aggregator_leaves_loopback_only_if_the_job_spans_hosts(
    cluster, local_ranks, store, listens, offers
):
    (host,) = cluster.hosts(1)
    cluster.add_name("node1", "127.0.1.1")
    sizes = {"LOCAL_WORLD_SIZE": local_ranks, "WORLD_SIZE": "2"}
    address, is_listening = host.start(sys.executable, "-c", EMBEDDED, store, **sizes).read_report()
    assert is_listening
    assert hosts_in(address.split(",")) == offers
    assert hosts_in(host.listening()) == [listens]
