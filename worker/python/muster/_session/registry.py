"""This process's sessions: made at the first open, closed at exit, and not inherited by a fork."""

import contextlib
import os
import threading
from typing import NamedTuple

from muster._base.arguments import check_integer
from muster._base.errors import Error
from muster._base.optional import refuse_if_old
from muster._evaluator import owed_files
from muster._evaluator.awaiting_files import SIGNAL_PATIENCE_SECONDS, await_files
from muster._native import WorkerHandle, reserve_standard_descriptors, watch_exit_code
from muster._session import abrupt_ends
from muster._session.closing import Closing
from muster._session.connection import QUICK_CLOSE_MS, Login, Session
from muster._session.exit import ProcessExit
from muster._session.ranks import Place, RankFinder
from muster._session.served import Credentials, find_credentials, has_ended, notes_folder
from muster._session.step_folder import is_slurm_task
from muster._session.store import has_store

_SETTINGS = ("MUSTER_TOKEN_FILE", "MUSTER_LAUNCH", "MUSTER_TRANSPORT")


class _Key(NamedTuple):
    """All that a session is made from. A change to any of it makes a new one."""

    place: Place
    credentials: Credentials | None
    settings: tuple[str | None, ...]
    step_ranks: int | None = None  # how many tasks of a Slurm step share it, if they have no store
    replaced: Session | None = None  # itself, once it stays only for the datasets that it has


class _Registry:
    """The sessions of one process."""

    def __init__(self, ranks: RankFinder, inherited: dict[_Key, Login]) -> None:
        """Begins with no session. `inherited` has the logins that a parent had before a fork."""
        self.lock = threading.Lock()
        self.sessions: dict[_Key, Session] = {}
        self.ranks = ranks
        self.inherited = inherited
        self.exit = ProcessExit(self.open_sessions)

    def choose_key(self, place: Place, ranks: int | None) -> _Key:
        """The key of the session for a dataset of that many ranks, or with None of all.

        Slurm's tasks find each other by their order of arrival, so there each count of ranks has a
        session of its own. One that is in use stays so, whether or not a store has come or gone.
        """
        key = _Key(place, find_credentials(), tuple(map(os.getenv, _SETTINGS)))
        known = self.sessions.keys() | self.inherited.keys()
        if key.credentials or key in known or not is_slurm_task(place):
            return key
        count = place.world_size if ranks is None else ranks
        in_step = key._replace(step_ranks=check_integer(count, "ranks", 1, place.world_size))
        return key if has_store() and in_step not in known else in_step

    def discard_orphaned(self) -> None:
        """Drops the sessions of the parent's `muster.serve` blocks that have ended."""
        for key in list(self.sessions):
            if key.credentials and has_ended(key.credentials):
                self.sessions.pop(key).discard()

    def open_sessions(self, take: bool) -> list[Session]:
        """Returns the sessions. With `take` it empties the registry, and the caller closes them.

        Those of a parent's `muster.serve` block that has ended are discarded instead.
        """
        self.discard_orphaned()
        sessions = list(self.sessions.values())
        if take:
            self.sessions = {}
        return sessions


_registry = _Registry(RankFinder(), {})
_registry.exit.check_pools()

# Kept alive, because a torch store that is freed in a child shuts down its parent's server.
_parents: list[_Registry] = []


def current(
    given_place: Place | None = None, *, needs_own_rank: bool = False, ranks: int | None = None
) -> Session:
    """Returns this process's connection to an aggregator, for its rank and MUSTER_* settings.

    If there is none, it connects, starting an aggregator if need be, and closes that at exit.
    `given_place` is an explicit rank and world size. Without one, `needs_own_rank` makes it raise
    Invalid in a child process that has no rank of its own. `ranks` is how many open its
    dataset, if not all. Raises Unsupported if the program has imported a torch that is too old.
    """
    refuse_if_old("torch", "Muster")
    reserve_standard_descriptors()
    registry = _registry
    with registry.lock:
        place = registry.ranks.find(given_place)
        if needs_own_rank and not given_place:
            registry.ranks.check_is_own(place)
        key = registry.choose_key(place, ranks)
        session = registry.sessions.get(key)
        if session and registry.ranks.has_own_group and session.is_provisional(needs_own_rank):
            registry.sessions[key._replace(replaced=session)] = registry.sessions.pop(key)
        if key not in registry.sessions:
            registry.discard_orphaned()
            registry.exit.register()
            if place.world_size > 1:  # after sys.exit(1), the other ranks may never finish
                watch_exit_code()
            parents_login, own_group = registry.inherited.get(key), registry.ranks.has_own_group
            registry.sessions[key] = Session(
                place, key.credentials, parents_login, own_group, needs_own_rank, key.step_ranks
            )
        return registry.sessions[key]


def stay_connected(address: str, host: object) -> None:
    """Has held results of the aggregator at `address` outlast their sessions, and keep `host`."""
    with _registry.lock:
        for key, session in _registry.sessions.items():
            if key.credentials and key.credentials.address == address:
                session.worker.stay_connected(host)


def close_sessions_of(address: str, token: str, error: BaseException | None) -> bool:
    """Ends a `muster.serve` block: closes its sessions, and saves what its children have not.

    Returns whether no rows or files were lost, and prints those that were. If an `error` is ending
    the block, lost files are left for the exit to report, since the program may try again.
    """
    with _registry.lock:
        keys = [k for k in _registry.sessions if k.credentials and k.credentials.address == address]
        sessions = [_registry.sessions.pop(key) for key in keys]
        _registry.exit.register()
    closing = Closing()
    if error and not (isinstance(error, SystemExit) and not error.code):
        closing.note_failure(error)
    closing.close(sessions)
    children = owed_files.Saver(None)
    owed_files.adopt(notes_folder(token), children)
    with closing.logging_errors():
        if files := [file for file in owed_files.listed([children]) if file.is_pending]:
            with contextlib.suppress(Error):  # the files are waited for all the same
                abrupt_ends.guard()
            main_thread = threading.main_thread().ident or 0
            children.worker = WorkerHandle(main_thread, address, token, reader=True)
            try:
                await_files(files, SIGNAL_PATIENCE_SECONDS)
            finally:
                children.worker.close(QUICK_CLOSE_MS)
    owed_files.end([children])
    savers = [children, *(session.saver for session in sessions)]
    return not error and owed_files.report(savers) and not closing.has_errors


def _reset_after_fork() -> None:
    """In a forked child: lets go of the parent's child processes, and begins with no session."""
    global _registry
    parent = _registry
    for session in parent.sessions.values():
        session.evaluator.disown()
        if session.hosted:
            session.hosted.disown()
    _parents.append(parent)
    in_pass = any(session.unfinished for session in parent.sessions.values())
    agreed = {
        key: session.login
        for key, session in parent.sessions.items()
        if session.rendezvous or session.step_folder
    }
    _registry = _Registry(RankFinder(parent.ranks, in_pass), parent.inherited | agreed)


os.register_at_fork(after_in_child=_reset_after_fork)
