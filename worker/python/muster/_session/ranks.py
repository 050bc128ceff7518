"""Finds out which rank this process is, and refuses to guess in a child of a pool."""

import contextlib
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from muster._base.arguments import check_integer
from muster._base.errors import Invalid
from muster._native import MAX_WORLD_SIZE, rank_from_environment
from muster._session.call_stack import find_main_thread_frame

# The module and function in which each kind of pool's workers run their tasks.
_POOL_LOOPS = (
    ("multiprocessing.pool", "worker"),
    ("multiprocess.pool", "worker"),
    ("concurrent.futures.process", "_process_worker"),
    ("joblib.externals.loky.process_executor", "_process_worker"),
    ("loky.process_executor", "_process_worker"),
)
_RANK_VARIABLES = ("MUSTER_RANK", "RANK")


class Place(NamedTuple):
    """A process's rank, and how many ranks there are."""

    rank: int
    world_size: int


def check_place(rank: object, world_size: object) -> Place | None:
    """Returns the `rank` and `world_size` arguments of muster.open, or None if both are None.

    Raises Invalid if only one is given, or either is out of range.
    """
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise Invalid("pass both rank and world_size, or neither")
    size = check_integer(world_size, "world_size", 1, MAX_WORLD_SIZE)
    return Place(check_integer(rank, "rank", 0, size - 1), size)


def process_group() -> Any:
    """torch.distributed's default group, if the program has initialised it, and otherwise None."""
    dist = sys.modules.get("torch.distributed")
    return dist.group.WORLD if dist and dist.is_available() and dist.is_initialized() else None


def place_in_process_group() -> Place | None:
    """This process's rank and world size in torch.distributed's default group, or None."""
    if process_group() is None:
        return None
    dist = sys.modules["torch.distributed"]
    return Place(dist.get_rank(), dist.get_world_size())


def is_pool_worker() -> bool:
    """Whether this process is a worker of multiprocessing's, concurrent.futures' or joblib's."""
    return any(find_main_thread_frame(*loop) for loop in _POOL_LOOPS)


def _initial_rank_variables() -> list[str | None]:
    """The values of the rank variables in the environment that this program was started with."""
    initial: dict[str, str] = {}
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        initial = dict(entry.partition("=")[::2] for entry in entries)
    return [initial.get(name) for name in _RANK_VARIABLES]


class RankFinder:
    """What one process knows of its rank, and of what it has only inherited from its parent."""

    def __init__(self, parent: "RankFinder | None" = None, parent_in_pass: bool = False) -> None:
        """Notes which rank variables and process group this process has merely inherited.

        `parent` is the parent's RankFinder if this process was just forked, and otherwise None.
        `parent_in_pass` says that the parent had a dataset open at the fork.
        """
        self._parent_in_pass = parent_in_pass
        self._inherited_variables = list(map(os.getenv, _RANK_VARIABLES)) if parent else None
        self._inherited_group = process_group() if parent else None
        # These two are remembered past destroy_process_group.
        self._torch_place: Place | None = parent._torch_place if parent else None
        self.has_own_group = False

    def find(self, given: Place | None) -> Place:
        """Returns this process's rank and world size.

        They are `given`, else MUSTER_RANK's, else torch.distributed's, else the launcher's. It
        remembers torch's, and whether this process made that group itself. Raises Invalid if the
        launcher gives only a rank, or only a world size.
        """
        if not given and os.environ.get("MUSTER_RANK", "").strip():
            given = Place(*rank_from_environment())
        in_group = place_in_process_group()
        if in_group and (not given or given.world_size == in_group.world_size):
            self._torch_place = in_group
            self.has_own_group = process_group() is not self._inherited_group
        return given or self._torch_place or Place(*rank_from_environment())

    def check_is_own(self, place: Place) -> None:
        """Raises Invalid in a pool worker or multiprocessing child that has no rank of its own.

        Several such processes would each take `place` for theirs, and report the metric of only
        their share of the samples.
        """
        if is_pool_worker():  # even a rank of a job may share out its samples to a pool
            is_own = False
        else:
            is_child = multiprocessing.parent_process() is not None
            is_own = not is_child or place.world_size > 1 or self._parent_in_pass
        if not (is_own or self.has_own_group or self._variables_are_own()):
            raise Invalid(
                "this process was started by a pool or by multiprocessing, and does not know its "
                "rank. If it has a share of the samples, pass rank= and world_size=, with the "
                "parent in `with muster.serve():`, or call torch.distributed.init_process_group "
                "first. If it has them all, pass ranks=1"
            )

    def _variables_are_own(self) -> bool:
        """Whether this process has itself set RANK or MUSTER_RANK, rather than inheriting them.

        MUSTER_WORLD_SIZE=1 with no MUSTER_RANK counts too.
        """
        if os.getenv("MUSTER_WORLD_SIZE") == "1" and not os.getenv("MUSTER_RANK"):
            return True
        inherited = self._inherited_variables or _initial_rank_variables()
        return list(map(os.getenv, _RANK_VARIABLES)) != inherited
