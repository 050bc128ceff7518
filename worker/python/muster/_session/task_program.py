"""Tells apart the programs that a Slurm task runs at once, as in `eval.py a & eval.py b & wait`.

The ranks of one program may differ too, as by `--shard $SLURM_PROCID`. So only what sets a program
apart from the others of its own task must be the same on all its ranks.
"""

import contextlib
import hashlib
import multiprocessing
import os
from pathlib import Path
from typing import NamedTuple

from muster._session.procfs import list_ancestors, list_own_processes

_TASK_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_TASK_PID")


class Program(NamedTuple):
    """How a program was started."""

    facts: dict[str, str]  # a hash of each value, by a name such as "argument 2" or "$MODEL"
    distinct: list[str]  # the names of the facts that set it apart from the others of its task

    def is_other_than(self, other: "Program") -> bool:
        """Whether the two, which may be of different tasks, are known not to be one program."""
        names = self.distinct + other.distinct
        return any(self.facts.get(name) != other.facts.get(name) for name in names)


def _hash(value: bytes) -> str:
    """A short stand-in for a value, which may be a secret."""
    return hashlib.sha256(value).hexdigest()[:16]


def _read_link(link: Path) -> str:
    """The link's target, or "" if /proc does not show it."""
    with contextlib.suppress(OSError):
        return os.readlink(link)
    return ""


def _read_facts(process: Path) -> list[dict[str, str]]:
    """A Python process's script, its command line, and its environment. Raises OSError."""
    words = (process / "cmdline").read_bytes().split(b"\0")
    script = next((word for word in words[1:] if not word.startswith(b"-")), b"")
    entries = (entry.partition(b"=") for entry in (process / "environ").read_bytes().split(b"\0"))
    return [
        {"script": _hash(script)},
        {f"argument {i}": _hash(word) for i, word in enumerate(words)},
        {  # a program's devices depend on its rank
            f"${os.fsdecode(name)}": _hash(value)
            for name, _, value in entries
            if not name.endswith(b"_VISIBLE_DEVICES")
        },
    ]


def _find_differences(ours: list[dict[str, str]], theirs: list[dict[str, str]]) -> set[str]:
    """The names of the facts that differ, in the first of `_read_facts`'s kinds that has any."""
    for own, other in zip(ours, theirs, strict=True):
        if differences := own.items() ^ other.items():
            return {name for name, _ in differences}
    return set()


def _list_others_of_task(own: Path, ancestors: list[Path]) -> list[Path]:
    """The processes of this task that are neither `own`, nor its ancestors or descendants."""
    task = {os.fsencode(f"{name}={os.getenv(name)}") for name in _TASK_VARIABLES}
    others = []
    for process in list_own_processes():
        with contextlib.suppress(OSError):
            is_of_task = task.issubset((process / "environ").read_bytes().split(b"\0"))
            if is_of_task and process not in (own, *ancestors):
                others.append(process)
    return [process for process in others if own not in list_ancestors(process)]


def describe_program(is_named: bool) -> Program:
    """The program that this process runs, or its parent if multiprocessing has started it.

    One that `is_named` by MUSTER_LAUNCH needs nothing else to set it apart.
    """
    parent = multiprocessing.parent_process()
    own = Path(f"/proc/{parent.pid if parent else os.getpid()}")
    try:
        ours = _read_facts(own)
    except OSError:
        return Program({}, [])
    ancestors = list_ancestors(own)
    in_background = _read_link(own / "fd/0") == os.devnull  # as after a script's `&`, or xargs
    shells = {_read_link(process / "exe") for process in ancestors if in_background} - {""}
    distinct: set[str] = set()
    for process in [] if is_named else _list_others_of_task(own, ancestors):
        executable = _read_link(process / "exe")
        if os.path.basename(executable).startswith("python"):
            with contextlib.suppress(OSError):
                distinct |= _find_differences(ours, _read_facts(process))
        elif executable in shells:  # it may yet start a program, with any command line
            distinct |= ours[1].keys()
    return Program(ours[0] | ours[1] | ours[2], sorted(distinct))
