"""Lets a metric read the results of earlier passes, whose handles work only in the rank."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from muster._base.errors import Invalid
from muster._native import DEFAULT_TIMEOUT, DatasetHandle, ResultHandle, WorkerHandle
from muster._results.result import Result
from muster._results.table import Table

_worker: WorkerHandle  # this metric's process's


def read_through(worker: WorkerHandle) -> None:
    """Sets the connection through which this process reads earlier results."""
    global _worker
    _worker = worker


class EarlierResult:
    """Stands in for one of the rank's ResultHandles, and asks for that result on first use."""

    def __init__(self, handle: ResultHandle) -> None:
        """Keeps the handle's summary, which needs no connection. The object can be pickled."""
        self._summary = handle.summary()

    def summary(self) -> Any:
        """The summary that the rank has."""
        return self._summary

    @functools.cached_property
    def _handle(self) -> ResultHandle:
        """The result's handle in this process. Raises Invalid if the result was partial."""
        summary = self._summary
        if not summary["complete"]:
            raise Invalid(
                "a metric cannot fetch the rows of a partial result; fetch its columns before "
                "finish, and have the metric use those"
            )
        identity = summary["name"], summary["step"], summary["generation"]
        return DatasetHandle.attach(_worker, *identity).wait(DEFAULT_TIMEOUT, unpublished=True)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Any other method of a ResultHandle."""
        if name not in vars(ResultHandle):
            raise AttributeError(name)
        method: Callable[..., Any] = getattr(self._handle, name)
        return method


def replace_handles(objects: Iterable[Any]) -> None:
    """In a fork: gives each Result and Table among `objects` a handle that works here."""
    for value in objects:
        if type(value) in (Result, Table) and type(value._handle) is ResultHandle:
            vars(value)["_handle"] = EarlierResult(value._handle)
