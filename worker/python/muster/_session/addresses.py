"""Chooses the addresses that an embedded aggregator listens on, and probes those of another."""

import contextlib
import ipaddress
import os
import re
import socket
import sys
import time

from muster._base.messages import log
from muster._native import job_spans_hosts
from muster._session import procfs
from muster._session.store import PROBE_SECONDS, has_torchrun_store

WILDCARDS = ("0.0.0.0", "::")
_LATE_RANK_SECONDS = 10.0
_POLL_SECONDS = 0.1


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

    gloo waits for all of them as it starts. With NCCL only rank 0 does, if torch made the store.
    """
    dist = sys.modules["torch.distributed"]
    if "gloo" in dist.get_backend_config() and not os.environ.get("TORCH_GLOO_LAZY_INIT"):
        return True
    method = dist.distributed_c10d._default_pg_init_method
    return dist.get_rank() == 0 and str(method).startswith(("env:", "tcp:"))


def _list_clients(host: str, port: int) -> tuple[list[procfs.Connection], set[str]]:
    """Who is connected to the store at that address, which is on this host.

    Returns this user's connections from this host, and the addresses other than loopback to which
    anyone else has connected. Another user's process may be a proxy for other hosts.
    """
    ends, store_addresses = procfs.connections_of_port(port), _resolve(host)
    own = {end.local: end for end in ends if end.peer[1] == port and end.user == os.geteuid()}
    reached_at = {end.local[0] for end in ends if end.local[1] == port and end.peer not in own}
    return (
        [end for end in own.values() if end.peer[0] in store_addresses],
        {address for address in reached_at if not is_loopback(address)},
    )


def _has_all_ranks(host: str, port: int, world_size: int, launcher_says_no: bool) -> bool:
    """Whether this host, which has the store at that address, is known to have all the ranks.

    If nobody says, it waits a little for ranks that may have yet to connect to the store.
    """
    deadline = time.monotonic() + _LATE_RANK_SECONDS
    while True:
        clients, reached_at = _list_clients(host, port)
        if is_loopback(host) and not reached_at:
            return True
        if has_torchrun_store():  # whose ranks connect only when they need it
            return not reached_at and procfs.count_torchrun_ranks() >= world_size
        is_uncontested = bool(clients) and not reached_at and not launcher_says_no
        if is_uncontested and _group_has_met():  # though a rank has exited, or is in a container
            return True
        count, is_whole = procfs.count_group_members(clients)
        if count >= world_size or not (is_uncontested and is_whole) or time.monotonic() >= deadline:
            return count >= world_size
        time.sleep(_POLL_SECONDS)


def find_address_for_other_hosts(store: tuple[str, int] | None, world_size: int) -> str | None:
    """This host's IP address for ranks on other hosts, or None if the ranks all share this one.

    `store` is the host and port of torch's store, or None for a file. The address is the one that
    reaches the store, or by which other hosts reach it here. If unknown, it is one of WILDCARDS.
    """
    by_launcher = job_spans_hosts(world_size)
    if by_launcher is False or store is None:
        return WILDCARDS[0] if by_launcher else None
    host, port = store
    own = own_address_towards(host)
    if own is None:
        return WILDCARDS[0]
    if not is_loopback(own) and own not in _resolve(host):
        return own  # the store is on another host
    if _has_all_ranks(host, port, world_size, launcher_says_no=bool(by_launcher)):
        return None
    if not is_loopback(own):
        return own
    # Debian gives a host's own name a loopback address, which says nothing of how others reach it.
    _, reached_at = _list_clients(host, port)
    return reached_at.pop() if len(reached_at) == 1 else WILDCARDS[":" in own]


def find_address_for_other_nodes() -> str:
    """This host's IP address for the other nodes of its Slurm step, or else one of WILDCARDS.

    It is the one that reaches a node of the step, or else srun. A node's name need not resolve, and
    its own may be a loopback address there.
    """
    nodes = os.environ.get("SLURM_STEP_NODELIST", "")  # such as "a[01-04,09],b7"
    firsts = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")
    lasts = re.sub(r"\[[^]]*?(\d+)]", r"\1", nodes).split(",")
    for host in filter(None, (firsts[0], lasts[-1], os.getenv("SLURM_LAUNCH_NODE_IPADDR"))):
        if (own := own_address_towards(host)) and not is_loopback(own):
            return own
    return WILDCARDS[0]


def hosts_to_listen_on(address: str | None) -> list[str]:
    """The hosts of an aggregator's --listen, for its address for other hosts, if it has one."""
    if address is None:
        return ["127.0.0.1"]
    host = f"[{address}]" if ":" in address else address
    return [host] if address in WILDCARDS else ["@rdma", host]


def is_listening(addresses: str, message: bytes = b"") -> bool:
    """Whether any of a comma-separated list of addresses accepts a connection. It gets `message`.

    One refusal is not enough, since a bridge's address may be this host's own as well. If none
    accepts, it prints any failure other than a refusal or reset.
    """
    failure = None
    for address in reversed(addresses.split(",")):  # the first, RDMA's, may be out of reach
        host, _, port = address.rpartition(":")
        try:
            with socket.create_connection((host.strip("[]"), int(port)), PROBE_SECONDS) as peer:
                peer.sendall(message)
        except ConnectionError:
            continue
        except OSError as error:
            failure = error
        else:
            return True
    if failure:
        log(f"cannot reach the aggregator that another rank started at {addresses}: {failure}")
    return False
