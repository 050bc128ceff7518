"""What /proc shows of this host's connections and mounts, and of this user's processes.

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
_MOUNTS = Path("/proc/self/mountinfo")
_NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs")


class Connection(NamedTuple):
    """This host's end of a TCP connection."""

    local: tuple[str, int]  # an IP address and a port
    peer: tuple[str, int]
    user: int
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
                    found.append(Connection(local, peer, int(fields[7]), fields[9]))
    return found


def list_own_processes() -> Iterator[Path]:
    """The folders in /proc of this user's processes on this host."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_own = process.stat().st_uid == os.geteuid()
            if is_own and os.readlink(process / "ns/net") == os.readlink("/proc/self/ns/net"):
                yield process


def _find_parent(process: Path) -> Path:
    """The folder in /proc of a process's parent. Raises OSError if the process has exited."""
    after_name = (process / "stat").read_bytes().rpartition(b")")[2]
    return process.with_name(after_name.split()[1].decode())


def count_group_members(connections: list[Connection]) -> tuple[int, bool]:
    """How many of this user's processes have one of the connections, and a process group.

    Also returns whether that count is whole: another container hides its processes, and not every
    group can be recognised.
    """
    wanted = {f"socket:[{connection.inode}]" for connection in connections}
    seen: set[str] = set()
    count = 0
    for process in list_own_processes():
        held = set()
        for name in _list_descriptors(process):
            with contextlib.suppress(OSError):
                held |= {os.readlink(f"{process}/fd/{name}")} & wanted
        count += bool(held) and _has_process_group(process)
        seen |= held
    return count, seen == wanted and _has_process_group(Path("/proc/self"))


def _has_process_group(process: Path) -> bool:
    """Whether a process has a thread of gloo's or NCCL's group. torch 2.3 does not name them."""
    with contextlib.suppress(OSError):
        for thread in (process / "task").iterdir():
            with contextlib.suppress(OSError):
                if (thread / "comm").read_bytes().startswith((b"pt_gloo", b"pt_nccl")):
                    return True
    return False


def _list_descriptors(process: Path) -> list[str]:
    """The numbers of a process's open files, or none if it has exited."""
    with contextlib.suppress(OSError):
        return os.listdir(process / "fd")
    return []


def count_torchrun_ranks() -> int:
    """How many ranks this user has on this host that torchrun gave the same store as this one.

    A rank's descendants do not count, since it may have given them any RANK.
    """
    names = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE")
    job = {os.fsencode(f"{name}={os.environ[name]}") for name in names}
    members: dict[str, tuple[str, list[bytes]]] = {}  # by pid: its parent's, and its variables
    for process in list_own_processes():
        with contextlib.suppress(OSError):
            variables = (process / "environ").read_bytes().split(b"\0")
            if job.issubset(variables):
                members[process.name] = _find_parent(process).name, variables
    ranks = (variables for parent, variables in members.values() if parent not in members)
    return len({entry for variables in ranks for entry in variables if entry.startswith(b"RANK=")})


def is_on_network(path: Path) -> bool:
    """Whether the path is on a file system of a kind that hosts are known to share."""
    with contextlib.suppress(OSError):
        device = path.stat().st_dev
        for fields in map(os.fsdecode, _MOUNTS.read_bytes().splitlines()):
            if fields.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return fields.partition(" - ")[2].split()[0] in _NETWORK_FILE_SYSTEMS
    return False
