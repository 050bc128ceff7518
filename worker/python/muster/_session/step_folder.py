"""How the tasks of a Slurm step agree on an embedded aggregator, with no store of torch's.

Slurm gives them no secret, so they meet in a private folder of a directory that their nodes share:

    first           a link to the ID of the first aggregator
    ID/login-HASH   its addresses and token, and the program that it is for
    ID/RANK.NODE    says that a process of that rank has come for it
    ID/next         a link to the next one, for another program or a later run of this one

The folder is removed once every rank has come for every aggregator. Each choice is the making of a
link or a file, which is atomic on NFS too, and is not answered from a client's cache.
"""

import contextlib
import errno
import hashlib
import json
import os
import secrets
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from muster._base import deadlines
from muster._base.errors import Denied, Disconnected, Timeout, Unsupported
from muster._base.messages import log
from muster._native import describe_program, identify_launch, job_spans_hosts, programs_differ
from muster._session.addresses import find_address_for_other_nodes, hosts_to_listen_on, is_listening
from muster._session.aggregator import EmbeddedAggregator
from muster._session.procfs import is_on_network
from muster._session.ranks import Place
from muster._session.served import read_own_file

_PREFIX = ".muster-step-"
_REMOVED = "removed"  # as the target of `next`: its maker is removing the folder
_POLL_SECONDS = 0.1
_JOIN_SECONDS = 600.0
_UNSHARED_SECONDS = 60.0
_STALE_SECONDS = 7 * 24 * 3600
_OTHER_WAY = "start the job with `muster run -- srun ...`"


def is_slurm_task(place: Place) -> bool:
    """Whether the ranks are the tasks of one Slurm step, and not started by something inside it."""
    is_own_rank = place.world_size > 1 and os.getenv("SLURM_PROCID") == str(place.rank)
    return is_own_rank and (identify_launch(place.world_size) or "").startswith("slurm-")


def _name_folder(world_size: int, ranks: int, launch_name: str) -> str:
    """The folder's name, which is the same for the ranks that are to meet and for no others."""
    # A cluster that is set up anew repeats job ids. Each part of a heterogeneous step has a port.
    port = None if "SLURM_HET_SIZE" in os.environ else os.getenv("SLURM_STEP_LAUNCHER_PORT")
    facts = identify_launch(world_size), port, os.geteuid(), ranks, launch_name
    return _PREFIX + hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def _choose_directory(spans_nodes: bool) -> Path:
    """The writable directory that the nodes are likeliest to share. Raises Unsupported if none."""
    home = Path(os.path.expanduser("~"))
    submitted_in = Path(os.getenv("SLURM_SUBMIT_DIR") or home)
    choices = [home, submitted_in] if is_on_network(home) else [submitted_in, home]
    writable = [path for path in choices if os.access(f"{path}/.", os.W_OK | os.X_OK)]
    if writable:  # one like /tmp is most likely the node's own
        return min(writable, key=lambda path: path.stat().st_mode & stat.S_ISVTX)
    with contextlib.suppress(FileNotFoundError):
        if not spans_nodes:
            return Path(tempfile.gettempdir())
    raise Unsupported(
        "the tasks of this Slurm step find their aggregator through a directory that they share, "
        f"but can write neither to the home, {home}, nor to where the job was submitted, "
        f"{submitted_in}; submit it from a shared, writable directory, or {_OTHER_WAY}"
    )


def _make_private_folder(path: Path) -> None:
    """Makes the folder unless it exists. Raises Denied unless it is this user's alone."""
    with contextlib.suppress(FileExistsError):
        path.mkdir(0o700)
    status = path.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise Denied(
            f"{path} would hold the aggregator's token, but is not this user's alone: another has "
            "made it, or its file system keeps no permissions; submit the job from another "
            f"directory, or {_OTHER_WAY}"
        )


def _remove_stale_folders(directory: Path) -> None:
    """Removes the folders that this user's steps left long ago, when a rank never came."""
    for path in directory.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = path.lstat()
            # Whoever can write to the directory can give that name to a folder of the user's data.
            is_own = status.st_uid == os.geteuid() and (path / "first").is_symlink()
            if is_own and time.time() - status.st_mtime > _STALE_SECONDS:
                shutil.rmtree(path)


class StepFolder:
    """One process's part in the folder where its step's tasks meet."""

    def __init__(self, place: Place, ranks: int, launch_name: str) -> None:
        """`ranks` is how many tasks are to meet, and `launch_name` is MUSTER_LAUNCH.

        Raises Unsupported if there is no directory for the folder.
        """
        self._ranks, self._world_size = ranks, place.world_size
        self._spans_nodes = job_spans_hosts(place.world_size) is not False
        name = _name_folder(place.world_size, ranks, launch_name)
        self._path = _choose_directory(self._spans_nodes).absolute() / name
        # Another step's folder that someone has given this one's name has no such file.
        self._login_name = f"login-{name.removeprefix(_PREFIX)}"
        self._program = b"" if launch_name else describe_program(place.rank, place.world_size)
        self._node = os.getenv("SLURMD_NODENAME", "")
        self._arrival = f"{place.rank}.{self._node}"
        self._own: EmbeddedAggregator | None = None
        self._own_id = secrets.token_hex(8)
        self._joined_at = 0.0
        self._warning: threading.Timer | None = None

    def join_aggregator(self, connect: Callable[[str, str], None]) -> EmbeddedAggregator | None:
        """Calls `connect(address, token)` for the aggregator in the folder, or for a new one.

        Returns the new one if it is the one that all will use, and otherwise None. It waits only
        if another rank has yet to come for the one that an earlier process of this rank used.
        """
        timeout = deadlines.seconds_from_environment("MUSTER_CONNECT_TIMEOUT", _JOIN_SECONDS)
        with contextlib.ExitStack() as unless_chosen:
            unless_chosen.callback(lambda: self._own.close() if self._own else None)
            chosen, address, token = deadlines.wait_with_reports(self._await_login, timeout)
            # If only some ranks are to come, the folder stays so that one too many is refused.
            self._remove_if_reached(self._world_size)
            if not is_listening(address):
                raise Disconnected(
                    f"the aggregator that another task of this Slurm step started at {address} has "
                    f"ended with that task, or is out of this node's reach; if so, {_OTHER_WAY}"
                )
            connect(address, token)
            if chosen != self._own_id:
                return None
            unless_chosen.pop_all()
        self._joined_at = time.monotonic()
        if self._spans_nodes and not is_on_network(self._path.parent):
            self._warning = threading.Timer(_UNSHARED_SECONDS, self._warn_if_unshared)
            self._warning.daemon = True
            self._warning.start()
        _remove_stale_folders(self._path.parent)
        return self._own

    def _await_login(self, milliseconds: int) -> tuple[str, str, str]:
        """Returns an aggregator's ID, addresses and token. Raises Timeout, or Unsupported."""
        end = time.monotonic() + milliseconds / 1000
        while True:
            try:
                if found := self._find_login():
                    return found
            except OSError as error:
                # The folder is being removed, or this NFS client has yet to see a change.
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise Unsupported(
                        f"the tasks of this Slurm step cannot meet in {self._path} ({error}); "
                        f"see to that, or {_OTHER_WAY}"
                    ) from error
            if time.monotonic() >= end:
                raise Timeout(
                    "waiting for the other tasks of this Slurm step to open a dataset in the "
                    f"program that this one ran before, as {self._path} shows; if they run other "
                    f"programs, {_OTHER_WAY}"
                )
            time.sleep(_POLL_SECONDS)

    def _find_login(self) -> tuple[str, str, str] | None:
        """As `_await_login`, for this program's first one that is new to its rank. None: wait."""
        _make_private_folder(self._path)
        link = self._path / "first"
        while True:
            if not link.is_symlink():
                self._offer_own(link)
            chosen = os.readlink(link)
            if not (login := self._read_login(chosen)):
                return None
            address, token, program = login
            if not programs_differ(program, self._program):
                if chosen == self._own_id or self._record_arrival(chosen):
                    return chosen, address, token
                if len(self._list_arrivals(chosen)) < self._world_size and is_listening(address):
                    return None
            link = self._path / chosen / "next"

    def _read_login(self, aggregator_id: str) -> tuple[str, str, bytes] | None:
        """That aggregator's addresses, token and program, or None if they cannot be seen."""
        if not (text := read_own_file(self._path / aggregator_id / self._login_name)):
            return None
        address, token, program = json.loads(text)
        return address, token, bytes.fromhex(program)

    def _offer_own(self, link: Path) -> None:
        """Starts an aggregator, and makes the link to it unless another process is first."""
        if not self._own:
            address = find_address_for_other_nodes() if self._spans_nodes else None
            self._own = EmbeddedAggregator(*hosts_to_listen_on(address))
        folder = self._path / self._own_id
        _make_private_folder(folder)
        # Only a new file gets the token, since someone may have swapped the folder after its check.
        with contextlib.suppress(FileExistsError):
            new = os.open(folder / self._login_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with open(new, "w") as login:
                json.dump([self._own.address, self._own.token, self._program.hex()], login)
        self._record_arrival(self._own_id)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(self._own_id)

    def _record_arrival(self, aggregator_id: str) -> bool:
        """Notes that this rank has come for that aggregator. Returns False if it had already."""
        with contextlib.suppress(FileExistsError):
            (self._path / aggregator_id / self._arrival).touch(0o600, exist_ok=False)
            return True
        return False

    def _list_arrivals(self, aggregator_id: str) -> list[str]:
        """The node of each rank that has come for that aggregator, until the folder goes."""
        with contextlib.suppress(OSError):
            names = os.listdir(self._path / aggregator_id)
            return [name.partition(".")[2] for name in names if name[0].isdigit()]
        return []

    def _list_aggregators(self) -> list[str]:
        """The IDs that the links lead to, in order."""
        found = []
        with contextlib.suppress(OSError):
            found.append(os.readlink(self._path / "first"))
            while (following := os.readlink(self._path / found[-1] / "next")) not in found:
                found.append(following)
        return found

    def _remove_if_reached(self, ranks: int) -> None:
        """Removes the folder if that many have come for each aggregator, and none is added."""
        found = self._list_aggregators()
        if found and all(len(self._list_arrivals(each)) >= ranks for each in found):
            with contextlib.suppress(OSError):
                (self._path / found[-1] / "next").symlink_to(_REMOVED)
                shutil.rmtree(self._path.rename(f"{self._path}-{found[-1]}"))

    @property
    def is_open(self) -> bool:
        """Whether the folder still offers this process's aggregator to ranks that have not come."""
        return bool(self._list_arrivals(self._own_id))

    def _warn_if_unshared(self) -> None:
        """Prints the likely cause and the cure if ranks are missing, and none is another node's."""
        nodes = self._list_arrivals(self._own_id)
        if len(nodes) < self._ranks and set(nodes) == {self._node}:
            log(
                f"no task of another node has come to {self._path}, where this Slurm step's tasks "
                "find their aggregator. If the nodes do not share that directory, submit the job "
                f"from one that they do, or {_OTHER_WAY}"
            )

    def _warn_if_divided(self) -> None:
        """Prints the cure if ranks are missing, and processes were taken for another program's."""
        with contextlib.suppress(OSError):
            logins = filter(None, map(self._read_login, self._list_aggregators()))
            has_others = any(programs_differ(other, self._program) for _, _, other in logins)
            if has_others and 0 < len(self._list_arrivals(self._own_id)) < self._ranks:
                log(
                    "the tasks of this Slurm step run several programs at once, and not every task "
                    "has started one like this. If its command line depends on the rank, give each "
                    "program its own MUSTER_LAUNCH"
                )

    def leave(self, join_timeout: float) -> None:
        """For the host, once its aggregator has stopped: clears up, or says why ranks were missing.

        Otherwise the folder stays, so that a late rank does not wait for others that have gone.
        """
        if self._warning:
            self._warning.cancel()
        if time.monotonic() - self._joined_at >= join_timeout > 0:
            self._warn_if_divided()
            if self._spans_nodes:
                self._warn_if_unshared()
        self._remove_if_reached(self._ranks)
