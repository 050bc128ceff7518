"""Chooses the addresses that an embedded aggregator listens on, and probes those of another."""

import contextlib
import ipaddress
import socket

from muster._base.messages import log
from muster._native import job_spans_hosts

_PROBE_SECONDS = 10.0


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _spans_hosts(store_host: str | None) -> bool:
    """Whether the job has several hosts: by its launcher, or else by where torch's store is."""
    if (by_launcher := job_spans_hosts()) is not None:
        return by_launcher
    return store_host is not None and not _is_loopback(store_host)


def hosts_to_listen_on(store_host: str | None) -> list[str]:
    """The hosts for an embedded aggregator to listen on, given that of torch's store.

    A job on one host gets loopback. Any other gets "@rdma" and this host's address on the route to
    the store or, if that is unknown, a wildcard.
    """
    if not _spans_hosts(store_host):
        return ["127.0.0.1"]
    wildcard = "0.0.0.0"
    with contextlib.suppress(OSError):
        family, _, _, _, target = socket.getaddrinfo(store_host, 1, type=socket.SOCK_DGRAM)[0]
        wildcard = "[::]" if family == socket.AF_INET6 else wildcard
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # picks a route, and sends nothing
            own = str(probe.getsockname()[0])
        host = f"[{own}]" if ":" in own else own
        if not _is_loopback(own):
            return ["@rdma", host]
        if store_host and _is_loopback(store_host):
            return [host]
    # Debian gives a host's own name a loopback address, which says nothing of how others reach it.
    return [wildcard]


def is_listening(addresses: str) -> bool:
    """Whether any of a comma-separated list of addresses accepts a connection.

    One refusal is not enough, since a bridge's address may be this host's own as well. If none
    accepts, it prints any failure other than a refusal.
    """
    failure = None
    for address in reversed(addresses.split(",")):  # the first, RDMA's, may be out of reach
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()
        except ConnectionRefusedError:
            continue
        except OSError as error:
            failure = error
        else:
            return True
    if failure:
        log(f"cannot reach the aggregator that another rank started at {addresses}: {failure}")
    return False
