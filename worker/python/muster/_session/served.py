"""How a process finds the aggregator of a `muster.serve` block that it, or its parent, is in.

The block sets the environment, but a pool's workers may be older than the block, as joblib's often
are. So a child of multiprocessing reads a file that lasts as long as its parent's block.
"""

import contextlib
import hmac
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

SERVED_BY = "MUSTER_SERVED_BY"  # the pid of the process whose block has set MUSTER_ADDRESS


class Credentials(NamedTuple):
    """Where an aggregator is, and how to log in."""

    address: str
    token: str | None  # None leaves it to MUSTER_TOKEN_FILE
    served_by: int | None = None  # the process whose `muster.serve` block runs it

    def __repr__(self) -> str:
        """Leaves out the token, since debuggers and error reporters show local variables."""
        return f"Credentials({self.address!r}, served_by={self.served_by!r})"


def _temporary_directory() -> Path:
    """Python's or, if it finds none, the one that a container with a read-only root still has."""
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        return Path("/dev/shm")


def address_file(pid: int) -> Path:
    """The path of the file with the address and token of that process's `muster.serve` block.

    The name comes from multiprocessing's authkey, so unrelated processes cannot work it out.
    """
    name = hmac.new(multiprocessing.current_process().authkey, b"%d" % pid, "sha256").hexdigest()
    return _temporary_directory() / f"muster-serve-{name[:32]}"


def notes_folder(token: str | None = None, parent_pid: int = 0) -> Path:
    """The folder in which child processes tell their parent of the files that they have not saved.

    It is that of the `muster.serve` block with this token, or else that of the parent's pools.
    """
    secret = token.encode() if token else multiprocessing.current_process().authkey
    name = hmac.new(secret, b"unsaved %d" % parent_pid, "sha256").hexdigest()
    return _temporary_directory() / f"muster-unsaved-{name[:32]}"


def read_own_file(path: Path) -> str:
    """The file's text, or "" unless it exists and is this user's.

    Other users see an address file's name during a block, and can make such a file after it.
    """
    with contextlib.suppress(FileNotFoundError):
        if path.lstat().st_uid == os.geteuid():
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
                if os.fstat(file.fileno()).st_uid == os.geteuid():  # it may have been replaced
                    return file.read()
    return ""


def _read_parents_file() -> Credentials | None:
    """The credentials of the `muster.serve` block that the parent process is in now, or None."""
    parent = multiprocessing.parent_process()
    if parent is None or not (text := read_own_file(address_file(parent.pid or 0))):
        return None
    served = dict(line.split("=", 1) for line in text.split())
    return Credentials(served["MUSTER_ADDRESS"], served["MUSTER_TOKEN"], parent.pid)


def find_launch_name(credentials: Credentials | None) -> str:
    """Returns MUSTER_LAUNCH, the user's name for this run of the job, or "" if it is unset.

    It is also "" in a pool worker that is older than the parent's `muster.serve` block which
    `credentials` are of. The block clears the variable, but such a worker keeps the old value.
    """
    if credentials and credentials.served_by and os.getenv("MUSTER_ADDRESS") != credentials.address:
        return ""
    return os.environ.get("MUSTER_LAUNCH", "").strip()


def _is_parent(pid: int | None) -> bool:
    """Whether that process has started this one through multiprocessing."""
    parent = multiprocessing.parent_process()
    return parent is not None and parent.pid == pid


def has_ended(credentials: Credentials) -> bool:
    """Whether the credentials are of a `muster.serve` block that the parent process has left."""
    return _is_parent(credentials.served_by) and _read_parents_file() != credentials


def find_credentials() -> Credentials | None:
    """The aggregator of this process's `muster.serve` block, its parent's, or MUSTER_ADDRESS.

    Returns the first of those that there is, or None.
    """
    text = os.environ.get(SERVED_BY, "")
    served_by = int(text) if text.isdecimal() else None
    if served_by != os.getpid() and (parents := _read_parents_file()):
        return parents
    address = os.environ.get("MUSTER_ADDRESS", "").strip()
    if not address or _is_parent(served_by):  # the latter's block has ended
        return None
    return Credentials(address, os.environ.get("MUSTER_TOKEN"), served_by)
