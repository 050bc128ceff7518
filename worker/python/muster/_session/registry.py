"""This process's sessions: made at the first open, closed at exit, and not inherited by a fork."""

import os
import threading

from muster._base.optional import refuse_if_old
from muster._session.connection import Session
from muster._session.exit import close_at_exit
from muster._session.rendezvous import torch_rank_and_size

# A change to any of these variables makes a new session.
_SETTINGS = ("ADDRESS", "TOKEN", "TOKEN_FILE", "RANK", "WORLD_SIZE", "LAUNCH", "TRANSPORT")


class _Registry:
    """The sessions of one process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sessions: list[tuple[object, Session]] = []  # with the settings of each
        self.torch_rank: tuple[int, int] | None = None  # remembered past destroy_process_group

    def take_sessions(self) -> list[Session]:
        """Removes all the sessions from the registry, and returns them."""
        sessions, self.sessions = self.sessions, []
        return [session for _, session in sessions]


_registry = _Registry()

# Kept alive, because a torch store that is freed in a child shuts down its parent's server.
_inherited: list[_Registry] = []


def current() -> Session:
    """Returns the session for this process's rank and MUSTER_* settings, making one if need be.

    A new one connects to an aggregator, or starts one, and is closed at exit. Raises Unsupported if
    the program has imported a torch that is too old.
    """
    refuse_if_old("torch", "Muster")
    registry = _registry
    with registry.lock:
        if not os.environ.get("MUSTER_RANK", "").strip():
            registry.torch_rank = torch_rank_and_size() or registry.torch_rank
        settings = tuple(os.environ.get(f"MUSTER_{name}") for name in _SETTINGS)
        for known, session in registry.sessions:
            same_rank = registry.torch_rank in (None, (session.rank, session.world_size))
            if known == settings and same_rank:
                session.has_torch_rank = registry.torch_rank is not None
                return session
        if not registry.sessions:
            close_at_exit(registry.take_sessions)
        session = Session(registry.torch_rank)
        registry.sessions.append((settings, session))
        return session


def _reset_after_fork() -> None:
    """In a forked child: lets go of the parent's child processes, and begins with no session."""
    global _registry
    for _, session in _registry.sessions:
        session.evaluator.disown()
        if session.hosted:
            session.hosted.disown()
    _inherited.append(_registry)
    _registry = _Registry()


os.register_at_fork(after_in_child=_reset_after_fork)
