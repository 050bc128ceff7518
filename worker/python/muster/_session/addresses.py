"""Chooses the addresses that an embedded aggregator listens on, and probes those of another."""

import contextlib
import ipaddress
import os
import socket
import sys

from muster._base.messages import log
from muster._native import job_spans_hosts
from muster._session import procfs
from muster._session.store import PROBE_SECONDS, has_torchrun_store

WILDCARDS = ("0.0.0.0", "::")


def is_loopback(host: str) -> bool:
    """Whether the host is a loopback address, or "localhost"."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def own_address_towards(host: str | None) -> str | None:
    """This host's IP address on its route to `host`, or None if there is no such route."""
    with contextlib.suppress(OSError):
        family, _, _, _, target = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # picks a route, and sends nothing
            return str(probe.getsockname()[0])
    return None


def _resolve(host: str) -> set[str]:
    """The host's IP addresses, or none if its name is unknown."""
    with contextlib.suppress(OSError):
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    return set()


def _group_has_met() -> bool:
    """Whether the process group's ranks must all have connected to its store by now.

    gloo waits for all of them as it starts. NCCL does not.
    """
    backends = sys.modules["torch.distributed"].get_backend_config()
    return "gloo" in backends and not os.environ.get("TORCH_GLOO_LAZY_INIT")


def find_address_for_other_hosts(store: tuple[str, int] | None, world_size: int) -> str | None:
    """This host's IP address for ranks on other hosts, or None if the ranks all share this one.

    `store` is the host and port of torch's store, or None for a file. The address is the one that
    reaches the store, or by which other hosts reach it here. If unknown, it is one of WILDCARDS.
    """
    by_launcher = job_spans_hosts(world_size)
    if by_launcher is False or store is None:
        return WILDCARDS[0] if by_launcher else None
    host, port = store
    own, store_addresses = own_address_towards(host), _resolve(host)
    if own is None:
        return WILDCARDS[0]
    if not is_loopback(own) and own not in store_addresses:
        return own  # the store is on another host

    connections = procfs.connections_of_port(port)
    clients = {end.local: end for end in connections if end.peer[1] == port}
    served = [end for end in connections if end.local[1] == port]
    reached_at = {end.local[0] for end in served if end.peer not in clients}  # from other hosts
    reached_at = {address for address in reached_at if not is_loopback(address)}
    if not reached_at and is_loopback(host):
        return None
    if has_torchrun_store():  # whose ranks connect only when they need it
        is_alone = not reached_at and procfs.count_torchrun_ranks() >= world_size
    else:
        # Counting holds though a stranger has connected, and gloo's word though a rank has exited.
        own_clients = [end for end in clients.values() if end.peer[0] in store_addresses]
        is_alone = bool(served and not reached_at and _group_has_met())
        is_alone = is_alone or procfs.count_owners(own_clients) >= world_size
    if is_alone:
        return None
    if not is_loopback(own):
        return own
    # Debian gives a host's own name a loopback address, which says nothing of how others reach it.
    return reached_at.pop() if len(reached_at) == 1 else WILDCARDS[":" in own]


def hosts_to_listen_on(address: str | None) -> list[str]:
    """The hosts of an aggregator's --listen, for what `find_address_for_other_hosts` gave."""
    if address is None:
        return ["127.0.0.1"]
    host = f"[{address}]" if ":" in address else address
    return [host] if address in WILDCARDS else ["@rdma", host]


def is_listening(addresses: str) -> bool:
    """Whether any of a comma-separated list of addresses accepts a connection.

    One refusal is not enough, since a bridge's address may be this host's own as well. If none
    accepts, it prints any failure other than a refusal.
    """
    failure = None
    for address in reversed(addresses.split(",")):  # the first, RDMA's, may be out of reach
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), PROBE_SECONDS).close()
        except ConnectionRefusedError:
            continue
        except OSError as error:
            failure = error
        else:
            return True
    if failure:
        log(f"cannot reach the aggregator that another rank started at {addresses}: {failure}")
    return False
