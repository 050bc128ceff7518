"""What /proc shows of this host's connections to torch's store, and of this user's processes.

A host here is a network namespace: the processes that share a loopback address.
"""

import contextlib
import ipaddress
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_ESTABLISHED = "01"


class Connection(NamedTuple):
    """This host's end of a TCP connection."""

    local: tuple[str, int]  # an IP address and a port
    peer: tuple[str, int]
    inode: str


def _parse_endpoint(text: str) -> tuple[str, int]:
    """The IP address and port in a field of /proc/net/tcp or tcp6. IPv4 is never in IPv6 form."""
    host, port = text.split(":")
    words = struct.unpack(f">{len(host) // 8}I", bytes.fromhex(host))
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)


def connections_of_port(port: int) -> list[Connection]:
    """This host's open TCP connections that have that port at either end."""
    found = []
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as lines:
            for fields in (line.split() for line in lines if f":{port:04X} " in line):
                if fields[3] == _ESTABLISHED:
                    local, peer = map(_parse_endpoint, fields[1:3])
                    found.append(Connection(local, peer, fields[9]))
    return found


def _list_own_processes() -> Iterator[Path]:
    """The folders in /proc of this user's processes on this host."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_own = process.stat().st_uid == os.geteuid()
            if is_own and os.readlink(process / "ns/net") == os.readlink("/proc/self/ns/net"):
                yield process


def count_owners(connections: list[Connection]) -> int:
    """How many of this user's processes have the connections. A fork counts with its parent."""
    wanted = {f"socket:[{connection.inode}]" for connection in connections}
    seen: set[str] = set()
    count = 0
    for process in _list_own_processes():
        held = set()
        for name in _list_descriptors(process):
            with contextlib.suppress(OSError):
                held |= {os.readlink(f"{process}/fd/{name}")} & wanted
        count += bool(held) and seen.isdisjoint(held)
        seen |= held
    return count


def _list_descriptors(process: Path) -> list[str]:
    """The numbers of a process's open files, or none if it has exited."""
    with contextlib.suppress(OSError):
        return os.listdir(process / "fd")
    return []


def count_torchrun_ranks() -> int:
    """How many ranks this user has on this host that torchrun gave the same store as this one."""
    job = {os.fsencode(f"{name}={os.environ[name]}") for name in ("MASTER_ADDR", "MASTER_PORT")}
    ranks: set[bytes] = set()
    for process in _list_own_processes():
        with contextlib.suppress(OSError):
            variables = (process / "environ").read_bytes().split(b"\0")
            if job.issubset(variables):
                ranks.update(entry for entry in variables if entry.startswith(b"RANK="))
    return len(ranks)
