"""`muster.serve`: an aggregator for a program that has no launcher."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from muster._base import deadlines
from muster._base.errors import Error, Invalid
from muster._base.resource_limits import explaining_limits
from muster._session import close_sessions_of, stay_connected
from muster._session.aggregator import EmbeddedAggregator
from muster._session.served import SERVED_BY, address_file


class _Host:
    """Stops an aggregator when the last connection that refers to this object is freed."""

    def __init__(self, aggregator: EmbeddedAggregator) -> None:
        """Takes charge of the aggregator, in this process and not in its forks."""
        self._aggregator, self._pid = aggregator, os.getpid()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Stops the aggregator, or lets it end by itself if this process is a fork or exiting.

        An exiting Python may have emptied its modules, and so `is_finalizing` is bound early.
        """
        if is_finalizing() or os.getpid() != self._pid:
            self._aggregator.disown()
        else:
            self._aggregator.close()


@contextlib.contextmanager
def serve(host: str = "127.0.0.1") -> Iterator[dict[str, str]]:
    """Runs an aggregator that the `with` block and its child processes use, as one launch.

    Each child passes `rank` and `world_size` to `open`. The block's end waits for metrics and files
    that are being made, and stops the aggregator once this process holds none of its datasets or
    results.

    Args:
        host: The address of this host to listen on.

    Yields:
        MUSTER_ADDRESS and MUSTER_TOKEN, for processes that do not inherit the environment.
    """
    pid = os.getpid()
    if os.environ.get(SERVED_BY) == str(pid):
        raise Invalid("this process is already in a muster.serve block; use that one")
    with explaining_limits("start an aggregator"):
        aggregator = EmbeddedAggregator(host, address_file=address_file(pid))
    variables = {"MUSTER_ADDRESS": aggregator.address, "MUSTER_TOKEN": aggregator.token}
    failure = None
    try:
        with _environment_with({**variables, SERVED_BY: str(pid), "MUSTER_LAUNCH": ""}):
            yield variables
    except BaseException as error:
        failure = error
        raise
    finally:
        if os.getpid() == pid:  # a forked child may leave the block too
            _stop(aggregator, failure)
        del failure  # which refers to this frame


@contextlib.contextmanager
def _environment_with(variables: dict[str, str]) -> Iterator[None]:
    """Sets environment variables for the block, and then puts back what they were."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _stop(aggregator: EmbeddedAggregator, failure: BaseException | None) -> None:
    """Closes this process's connections to the aggregator, and stops it once the files are saved.

    Unless a `failure` has ended the block, it also waits for metrics, and raises Error if this
    process's rows, or any files, were lost.
    """
    host = _Host(aggregator)
    stay_connected(aggregator.address, host)
    try:
        nothing_lost = close_sessions_of(aggregator.address, aggregator.token, failure)
        if failure:
            return
        aggregator.wait_until_scored(deadlines.exit_timeout())
    finally:
        aggregator.end_block()
        del host  # which an error's traceback must not keep
    if not nothing_lost:
        raise Error("rows or files of this muster.serve block were lost, as was printed above")
