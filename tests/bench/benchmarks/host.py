"""What this process's host has."""

import contextlib
import json
import os
import platform
import re
import socket
import subprocess
from pathlib import Path

from benchmarks.rows import Failure

LOOPBACK = "127.0.0.1"


def built(path: str) -> Path:
    """A path in the build directory."""
    return Path(os.environ["BENCH_BUILD"], path)


def use_interface_of(address: str) -> None:
    """Has this process, and those that it starts, use the interface with that address."""
    listing = subprocess.check_output(["ip", "-json", "address", "show", "to", address], timeout=60)
    names = [entry["ifname"] for entry in json.loads(listing) if entry.get("addr_info")]
    if not names:
        raise Failure(f"{address} is not an address of this host; `ip address` lists them")
    os.environ["BENCH_INTERFACE"] = names[0]
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", names[0])
    if address == LOOPBACK:
        os.environ["UCX_NET_DEVICES"] = names[0]


def interface() -> str:
    return os.environ["BENCH_INTERFACE"]


def rdma_device() -> str | None:
    """The RDMA device that serves the chosen interface, if any."""
    devices = sorted(Path("/sys/class/infiniband").glob("*"))
    return next((device.name for device in devices if interface() in _interfaces_of(device)), None)


def _interfaces_of(device: Path) -> list[str]:
    names = [path.name for path in device.glob("device/net/*")]
    for path in device.glob("ports/*/gid_attrs/ndevs/0"):
        with contextlib.suppress(OSError):  # InfiniBand's entries cannot be read
            names.append(path.read_text().strip())
    return names


def free_port(address: str) -> int:
    with socket.create_server((address, 0)) as listener:
        return int(listener.getsockname()[1])


def cores() -> int:
    return len(os.sched_getaffinity(0))


def describe() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{cores()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"Linux {platform.release().partition('-')[0]}, load {os.getloadavg()[0]:.1f}"
    )
