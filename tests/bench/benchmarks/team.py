"""Processes that each hold one rank, and run its methods when they are asked."""

import contextlib
import functools
import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from benchmarks.rows import Failure

ANSWER_TIMEOUT_SECONDS = 900  # for one pass, on a slow machine
EXIT_TIMEOUT_SECONDS = 20

P = ParamSpec("P")
T = TypeVar("T")


class Rank:
    """One rank's state. It is made in its own process, whose environment gives its number."""

    def call(self, function: Callable[[], T]) -> T:
        return function()

    def close(self) -> None:
        """Ends whatever it started."""


R = TypeVar("R", bound=Rank)


def _next_request(connection: Connection) -> Any:
    with contextlib.suppress(EOFError, ConnectionError):
        return connection.recv() if connection.poll(2 * ANSWER_TIMEOUT_SECONDS) else None
    return None


def _serve(connection: Connection, inherited: tuple[Connection, ...]) -> None:
    """The first request makes the rank, and the others are its methods. None ends it."""
    for other_end in inherited:
        other_end.close()  # or the death of the parent would go unnoticed
    rank = None
    try:
        while request := _next_request(connection):
            if rank is None:
                environment, make = request
                os.environ.update(environment)
                rank = make()
                connection.send((None, None))
            else:
                method, arguments, named = request
                connection.send((method(rank, *arguments, **named), None))
    except KeyboardInterrupt:
        pass
    except Exception as error:
        with contextlib.suppress(OSError):
            connection.send(
                (None, str(error) if isinstance(error, Failure) else traceback.format_exc())
            )
    finally:
        if rank:
            rank.close()


def start_serving(connection: Connection, *inherited: Connection) -> BaseProcess:
    """Forks a rank's process, so that torch is imported only once."""
    process = multiprocessing.get_context("fork").Process(
        target=_serve, args=(connection, inherited)
    )
    process.start()
    connection.close()
    return process


@contextlib.contextmanager
def local_process() -> Iterator[Connection]:
    """Gives a connection to a new process on this host."""
    near, far = multiprocessing.Pipe()
    process = start_serving(far, near)
    try:
        with near:
            yield near
    finally:
        process.join(EXIT_TIMEOUT_SECONDS)
        process.kill()
        process.join(EXIT_TIMEOUT_SECONDS)


class Team(Generic[R]):
    def __init__(self, connections: list[Connection]) -> None:
        self._connections = connections

    def begin(self, make: Callable[[], R], environments: list[dict[str, str]]) -> None:
        """Has each process make its rank, in its environment."""
        for connection, environment in zip(self._connections, environments, strict=True):
            connection.send((environment, make))
        self._collect()

    def each(
        self, method: Callable[Concatenate[R, P], T], /, *args: P.args, **named: P.kwargs
    ) -> list[T]:
        """Calls a method on every rank at once. Gives the values by rank."""
        for connection in self._connections:
            connection.send((method, args, named))
        return self._collect()

    def last(self, function: Callable[P, T], /, *args: P.args, **named: P.kwargs) -> T:
        """Calls a function in the last rank's process, and so on its host."""
        alone: Team[R] = Team(self._connections[-1:])
        return alone.each(Rank.call, functools.partial(function, *args, **named))[0]

    def end(self) -> None:
        """Tells every rank's process to exit."""
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.send(None)

    def _collect(self) -> list[Any]:
        """Gathers each rank's answer. Fails with the first rank that does."""
        values: dict[int, Any] = {}
        while waiting := [c for rank, c in enumerate(self._connections) if rank not in values]:
            ready = wait(waiting, ANSWER_TIMEOUT_SECONDS)
            if not ready:
                raise Failure(f"a rank gave no answer in {ANSWER_TIMEOUT_SECONDS} s")
            rank = next(rank for rank, c in enumerate(self._connections) if c in ready)
            try:
                values[rank], failure = self._connections[rank].recv()
            except (EOFError, ConnectionError):
                failure = "its process has gone"
            if failure:
                raise Failure(f"rank {rank}: {failure}")
        return [values[rank] for rank in sorted(values)]
