"""Tells when a process can never go on, as a fork cannot that waits for its parent's threads."""

import os
import platform
import time
from pathlib import Path

_FUTEX_CALL = {"x86_64": "202", "aarch64": "98", "ppc64le": "221"}.get(platform.machine())
_FUTEX_PRIVATE_FLAG = 128
_MAY_WAKE = "may wake"  # the status of a thread that runs, or waits with a timeout

# A fork has stalled if its threads only wait for each other, and use almost no CPU, for this long.
_STALL_SECONDS = 15.0
_STALL_CPU_SECONDS = 0.15


def thread_ids(pid: int) -> set[int]:
    """The kernel's ids of a process's threads."""
    return set(map(int, os.listdir(f"/proc/{pid}/task")))


class DeadlockDetector:
    """Compares a process's threads from one check to the next."""

    def __init__(self, pid: int, ignored_threads: set[int], is_fork: bool) -> None:
        """Prepares to check a process. Only in a fork does a stall count as a deadlock."""
        self._pid, self._ignored_threads, self._is_fork = pid, ignored_threads, is_fork
        self._waits: dict[int, str] | None = None
        self._changed_at = self._cpu_seconds_then = 0.0

    def check(self) -> bool:
        """Whether no thread can wake, or those that can, such as tqdm's or JAX's, have stalled."""
        try:
            earlier, self._waits = self._waits, self._read_waits()
            cpu_seconds = self._read_cpu_seconds()
        except OSError:
            self._waits = None
            return False
        has_worked = cpu_seconds - self._cpu_seconds_then > _STALL_CPU_SECONDS
        if not self._waits or self._waits != earlier or has_worked:
            self._changed_at, self._cpu_seconds_then = time.monotonic(), cpu_seconds
            return False
        if _MAY_WAKE not in self._waits.values():
            return True
        return self._is_fork and time.monotonic() - self._changed_at > _STALL_SECONDS

    def _read_waits(self) -> dict[int, str] | None:
        """Each thread's status, or None if one waits for anything but a thread of the process.

        The status of a wait with no timeout counts the thread's context switches.
        """
        waits = {}
        for thread in thread_ids(self._pid) - self._ignored_threads:
            folder = Path(f"/proc/{self._pid}/task/{thread}")
            match (folder / "syscall").read_text().split():
                case ["running"]:
                    waits[thread] = _MAY_WAKE
                case [call, _, operation, _, timeout, *_] if (
                    call == _FUTEX_CALL and int(operation, 16) & _FUTEX_PRIVATE_FLAG
                ):
                    switches = (folder / "status").read_text().partition("voluntary_ctxt")[2]
                    waits[thread] = switches if timeout == "0x0" else _MAY_WAKE
                case _:
                    return None
        return waits

    def _read_cpu_seconds(self) -> float:
        """The process's user and system time, from proc_pid_stat(5)."""
        fields = Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
