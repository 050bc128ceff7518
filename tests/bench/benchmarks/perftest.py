"""ib_write_bw and ucx_perftest: a server on this host, and a client beside the last rank."""

import shutil
import subprocess
import time
from collections.abc import Callable
from typing import Any

from benchmarks import host
from benchmarks.lab import Lab
from benchmarks.rows import Failure
from benchmarks.team import ANSWER_TIMEOUT_SECONDS, EXIT_TIMEOUT_SECONDS, Team

MIB = 2**20
LISTEN_SECONDS = 60


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, timeout=ANSWER_TIMEOUT_SECONDS)


def measure(
    server_command: list[str], run_client: Callable[[], subprocess.CompletedProcess[str]]
) -> str:
    """Neither server says when it is listening, so the client tries until it is."""
    with subprocess.Popen(server_command, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + LISTEN_SECONDS
            while (client := run_client()).returncode != 0:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"{server_command[0]} failed: {client.stdout}{client.stderr}")
                time.sleep(0.05)
            server.wait(EXIT_TIMEOUT_SECONDS)
        finally:
            server.kill()
    return client.stdout


def why_ib_write_bw_cannot_run(from_gpu: bool = False) -> str | None:
    if not host.rdma_device():
        return "a host has no RDMA device at its address"
    if not shutil.which("ib_write_bw"):
        return "ib_write_bw is not installed; it is in the package perftest"
    if from_gpu and "--use_cuda" not in run(["ib_write_bw", "--help"]).stdout:
        return "the second host's ib_write_bw was built without CUDA"
    return None


def _write_command(arguments: list[str]) -> list[str]:
    return ["ib_write_bw", f"--ib-dev={host.rdma_device()}", *arguments]


def _run_writer(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    return run(_write_command(arguments))


def write_flags(size: int, count: int) -> list[str]:
    """Those of ib_write_bw whose output `bandwidth` reads."""
    return ["--CPU-freq", "--noPeak", "--output=bandwidth", f"--size={size}", f"--iters={count}"]


def bandwidth(output: str) -> float:
    numbers = [line for line in output.splitlines() if line.strip().replace(".", "", 1).isdigit()]
    if not numbers:
        raise Failure(f"ib_write_bw gave no bandwidth: {output}")
    return float(numbers[-1]) * MIB


def write_rate(lab: Lab, team: Team[Any], size: int, count: int, from_gpu: bool = False) -> float:
    """Bytes a second, into host memory."""
    shared = ["--rdma_cm", *write_flags(size, count), f"--port={host.free_port(lab.address)}"]
    client = [*shared, *(["--use_cuda=0"] if from_gpu else []), lab.address]
    return bandwidth(measure(_write_command(shared), lambda: team.last(_run_writer, client)))


def message_rate(lab: Lab, team: Team[Any], size: int, count: int) -> float:
    """Bytes a second in UCX's active messages, with the error handling that Muster needs too."""
    server = ["ucx_perftest", "-p", str(host.free_port(lab.address))]
    client = [*server, lab.address, "-t", "ucp_am_bw", "-e", "-f", "-v"]
    client += ["-s", str(size), "-n", str(count), "-w", str(count // 8)]
    output = measure(server, lambda: team.last(run, client))
    lines = [line.split(",") for line in output.splitlines() if "," in line]
    if len(lines) < 2 or "overall_bw" not in lines[0]:
        raise Failure(f"ucx_perftest gave no bandwidth: {output}")
    return float(lines[-1][lines[0].index("overall_bw")]) * MIB
