"""This process's connection: made at the first open, and closed at exit."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from muster import _native
from muster._base import deadlines as _waiting
from muster._base.errors import Error, Invalid, tell
from muster._evaluator.parent import Evaluator
from muster._session.aggregator import Aggregator, Rendezvous, process_group

# After an uncaught exception: long enough to tell the other ranks, and no more.
PARTING_MS = 1000
_SETTINGS = ("ADDRESS", "TOKEN", "TOKEN_FILE", "RANK", "WORLD_SIZE", "LAUNCH", "TRANSPORT")


class Session:
    def __init__(self, rank: int, world_size: int) -> None:
        """A world size of 0 leaves it to libworker, which reads the launcher's variables."""
        main_thread = threading.main_thread().ident or 0
        credentials: tuple[str | None, str | None] = None, None

        def connect(address: str | None, token: str | None) -> _native.Worker:
            nonlocal credentials
            credentials = address, token
            return _native.Worker(main_thread, address, token, rank, world_size)

        self.hosted: Aggregator | None = None
        self.rendezvous: Rendezvous | None = None
        if os.environ.get("MUSTER_ADDRESS", "").strip():
            self.worker = connect(os.environ["MUSTER_ADDRESS"], os.environ.get("MUSTER_TOKEN"))
        elif (rendezvous := Rendezvous.find()) is not None:
            self.rendezvous = rendezvous
            self.worker, self.hosted = rendezvous.join(connect)
        else:
            self.hosted = Aggregator("127.0.0.1")
            with contextlib.ExitStack() as unless_alone:
                unless_alone.callback(self.hosted.stop)
                self.worker = connect(self.hosted.address, self.hosted.token)
                _check_alone(self.worker)
                unless_alone.pop_all()

        stats = self.worker.stats()
        self.rank: int = stats["rank"]
        self.world_size: int = stats["world_size"]
        self.evaluator = Evaluator(*credentials, self.rank)
        self.unfinished: dict[int, tuple[_native.Dataset, str]] = {}
        self.most_ranks = 1  # that any of its datasets expects
        self.join_timeout = 0.0
        self._keeping = threading.Lock()
        self._kept: list[tuple[int, object]] = []

    def keep_until_stored(self, arrays: object) -> None:
        """Keeps GPU arrays alive for the last push's copies, and lets go of earlier ones."""
        stats = self.worker.stats()
        stored = stats["bytes"] - stats["unacknowledged_bytes"]
        with self._keeping:
            self._kept = [kept for kept in self._kept if kept[0] > stored]
            self._kept.append((stats["bytes"], arrays))

    def check_not_stranded(self) -> None:
        """mp.spawn tells its children nothing of each other, so each would stand alone."""
        alone = self.hosted and not self.rendezvous and _process.group == (0, 0)
        if alone and _caller("torch.multiprocessing.spawn", "_wrap"):
            raise Invalid(
                "this process was started by mp.spawn, and does not know its rank; call "
                "torch.distributed.init_process_group first, or pass ranks=1 if it works alone"
            )

    def close(self, crashed: bool) -> bool:
        """Waits for whatever still needs this process. Returns whether all went well."""
        troubles: list[BaseException] = []

        @contextlib.contextmanager
        def step() -> Iterator[None]:
            nonlocal crashed
            try:
                yield
            except (Error, KeyboardInterrupt) as error:
                crashed |= isinstance(error, KeyboardInterrupt)
                troubles.append(error)
                tell(str(error) or "interrupted")

        for dataset, title in list(self.unfinished.values()):
            with contextlib.suppress(Error):
                dataset._abort(b"its process exited without finishing")
            if not crashed:
                troubles.append(Error(title))
                tell(f"{title} was never finished, so it is incomplete; use `with`, or finish()")
        with step():
            if not crashed:
                self.evaluator.drain(_waiting.exit_timeout())
        self.evaluator.stop()
        with step():
            self.worker.close(PARTING_MS if crashed else -1)
        with step():
            if self.rendezvous and not self.hosted and not crashed:
                self.rendezvous.outlive_arrivals(self.most_ranks, self.join_timeout)
        with step():
            if self.hosted and crashed:
                self.hosted.stop()
            elif self.hosted and multiprocessing.parent_process() is None:
                self.hosted.stop_when_unneeded_after_python(_waiting.exit_timeout())
            elif self.hosted:
                self.hosted.stop_when_unneeded(_waiting.exit_timeout())
        return not troubles and not self.evaluator.unsaved


def _check_alone(worker: _native.Worker) -> None:
    if (world_size := worker.stats()["world_size"]) > 1:
        worker.close(PARTING_MS)
        raise Invalid(
            f"this is one of {world_size} ranks, and they have no way to agree on an aggregator; "
            "call torch.distributed.init_process_group first, start the job with `muster run -- "
            "COMMAND`, or set MUSTER_ADDRESS"
        )


class _Process:
    """What a forked child must not inherit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sessions: list[tuple[object, Session]] = []  # with the settings of each
        self.group = 0, 0
        self.bootstrap: FrameType | None = None


_process = _Process()


def current() -> Session:
    """The session for this process's rank and settings. It changes only if they do."""
    process = _process
    with process.lock:
        dist = process_group()
        if dist and not os.environ.get("MUSTER_RANK", "").strip():
            process.group = dist.get_rank(), dist.get_world_size()
        settings = tuple(os.environ.get(f"MUSTER_{name}") for name in _SETTINGS)
        for known, session in process.sessions:
            if known == settings and process.group in ((0, 0), (session.rank, session.world_size)):
                return session
        if not process.sessions:
            _watch_exit(process)
        session = Session(*process.group)
        process.sessions.append((settings, session))
        return session


def _watch_exit(process: _Process) -> None:
    if multiprocessing.parent_process() is None:
        atexit.register(_close_all, process)
        return
    # A forked child runs no atexit handlers. The lowest priority runs last.
    multiprocessing.util.Finalize(None, _close_all, (process,), exitpriority=-sys.maxsize)
    process.bootstrap = _caller("multiprocessing.process", "_bootstrap")


def _caller(module: str, function: str) -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (module, function):
        frame = frame.f_back
    return frame


def _has_crashed(process: _Process) -> bool:
    """Whether an exception is ending the process. Where that shows depends on its start."""
    if process.bootstrap and process.bootstrap.f_locals.get("exitcode"):
        return True
    error = sys.exc_info()[1]
    if isinstance(error, SystemExit):
        return bool(error.code)
    return error is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


def _close_all(process: _Process) -> None:
    if process is not _process:
        return
    crashed = _has_crashed(process)
    for thread in [] if crashed else threading.enumerate():  # before 3.12, a child has not yet
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(_waiting.exit_timeout())
    sessions, process.sessions = process.sessions, []
    went_well = [session.close(crashed) for _, session in sessions]
    if crashed or all(went_well):
        return
    if multiprocessing.parent_process() is None:
        _native.fail_at_exit()
        return
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(1)


def _forget_parent() -> None:
    global _process
    for _, session in _process.sessions:
        session.evaluator.forget()
        if session.hosted:
            session.hosted.forget()
    _inherited.append(_process)
    _process = _Process()


# Kept alive, because a torch store that is freed in a child shuts down its parent's server.
_inherited: list[_Process] = []
os.register_at_fork(after_in_child=_forget_parent)
