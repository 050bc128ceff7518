"""Chooses the addresses that an embedded aggregator listens on, and probes those of another."""

import contextlib
import ipaddress
import socket

from muster._base.messages import log
from muster._native import job_spans_hosts

PROBE_SECONDS = 10.0


def is_loopback(host: str) -> bool:
    """Whether the host is a loopback address, or "localhost"."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _spans_hosts(store_host: str | None, world_size: int) -> bool:
    """Whether the job has several hosts: by its launcher, or else by where torch's store is."""
    if (by_launcher := job_spans_hosts(world_size)) is not None:
        return by_launcher
    return store_host is not None and not is_loopback(store_host)


def own_address_towards(host: str | None) -> str | None:
    """This host's IP address on its route to `host`, or None if there is no such route."""
    with contextlib.suppress(OSError):
        family, _, _, _, target = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # picks a route, and sends nothing
            return str(probe.getsockname()[0])
    return None


def hosts_to_listen_on(store_host: str | None, world_size: int) -> list[str]:
    """The addresses for an aggregator that this rank starts to listen on.

    `store_host` is the host of torch.distributed's store. A job on one host gets loopback. Any
    other gets "@rdma", for the RDMA ports, and this host's address on the route to the store. If
    that address is unknown or loopback, it gets only a wildcard, or only the loopback address if
    `store_host` is itself one.
    """
    if not _spans_hosts(store_host, world_size):
        return ["127.0.0.1"]
    own = own_address_towards(store_host)
    if own is None:
        return ["0.0.0.0"]
    host, wildcard = (f"[{own}]", "[::]") if ":" in own else (own, "0.0.0.0")
    if not is_loopback(own):
        return ["@rdma", host]
    # Debian gives a host's own name a loopback address, which says nothing of how others reach it.
    return [host if store_host and is_loopback(store_host) else wildcard]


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
