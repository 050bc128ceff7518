"""Tells when a process can never go on, as a fork cannot that waits for its parent's threads."""

import os
import platform
from pathlib import Path

_FUTEX_CALL = {"x86_64": "202", "aarch64": "98", "ppc64le": "221"}.get(platform.machine())
_FUTEX_PRIVATE_FLAG = 128


def thread_ids(pid: int) -> set[int]:
    """The kernel's ids of a process's threads."""
    return set(map(int, os.listdir(f"/proc/{pid}/task")))


def endless_waits(pid: int, ignored_threads: set[int]) -> dict[int, str] | None:
    """Each thread's status, if all wait with no timeout for another thread of the process, or None.

    A status counts the thread's context switches, so two equal answers show a deadlock.
    """
    waits = {}
    try:
        for thread in thread_ids(pid) - ignored_threads:
            folder = Path(f"/proc/{pid}/task/{thread}")
            match (folder / "syscall").read_text().split():
                case [call, _, operation, _, "0x0", *_] if (
                    call == _FUTEX_CALL and int(operation, 16) & _FUTEX_PRIVATE_FLAG
                ):
                    waits[thread] = (folder / "status").read_text().partition("voluntary_ctxt")[2]
                case _:
                    return None
    except OSError:
        return None
    return waits
