"""libworker's handles. Calls that wait release the GIL, and raise muster.Error."""

from collections.abc import Mapping
from typing import Any, TypedDict

version: str

def parse_duration(text: str, source: str, /) -> float: ...
def fail_at_exit() -> None:
    """Turns an exit status of 0 into 1, once Python has finalised."""

def await_child_at_exit(pid: int, lifeline: int, timeout_ms: int, /) -> None:
    """If the process exits with 0: writes a byte to the descriptor, and waits for the child."""

def die_with_parent(pid: int, /) -> None:
    """Kills this process, and its group if it leads one, once that is no longer its parent."""

class MetricSummary(TypedDict):
    name: str
    expression: str
    status: int
    note: str
    value: float
    rows_used: int
    rows_ignored: int
    values: list[tuple[str, str | None, list[int], bytes]]  # part, slice, shape, doubles
    json: str
    promised_by: int

class Summary(TypedDict):
    name: str
    step: int
    generation: int
    complete: bool
    problem: str
    warning: str
    rows: int
    duplicates: int
    conflicts: int
    missing_ranks: list[int]
    pending_ranks: list[int]
    missing_ids: list[int]
    fields: list[tuple[str, int, list[int], int, bool]]  # name, type, shape, parent, has_missing
    metrics: list[MetricSummary]

class Worker:
    def __init__(
        self,
        main_thread: int,
        address: str | None = None,
        token: str | None = None,
        rank: int = 0,
        world_size: int = 0,
        reader: bool = False,
        connect_timeout_ms: int = 0,
    ) -> None: ...
    def stats(self) -> dict[str, Any]: ...
    def close(self, timeout_ms: int, /) -> None:
        """Raises only a kind of failure that no earlier call has raised."""

class Tensor:
    """Keeps a NumPy array or a DLPack producer's tensor alive, and says where its numbers are."""

    def __init__(self, source: object, stream: int = 0, /) -> None: ...
    def describe(self) -> tuple[int, list[int], list[int], bool, int, int]:
        """Type, shape, strides in bytes, whether it is contiguous, CUDA device or -1, address."""

class Result:
    def summary(self) -> Summary: ...
    def read(
        self, first_row: int, fields: list[int], /
    ) -> tuple[int, list[tuple[Any, Any, Any, Any]]]:
        """The count of rows, and for each field None or a buffer: data, shapes, offsets, valid."""

    def write(self, format: str, descriptor: int, name: str, /) -> None:
        """Fills an empty file with "jsonl", "csv" or "safetensors". The name is for errors."""

    def stream(self) -> object: ...
    def eval(self, metrics: list[tuple[str, str]], timeout_ms: int, /) -> Result: ...
    def publish(
        self,
        name: str,
        value: float = ...,
        json: str = "",
        parts: list[tuple[str, float]] = ...,
        error: bytes = ...,
    ) -> None: ...

class Dataset:
    _ids: Any
    _spent_ids: Any
    _rows_pushed: int
    _rows_with_own_id: int
    def push(self, columns: Mapping[str, Any] | None = None, /, **named: Any) -> None: ...
    def _push_columns(self, rows: int, columns: list[Any], has_own_id: bool, /) -> None: ...
    def _open(
        self,
        worker: Worker,
        name: str,
        metrics: list[tuple[str, str]],
        key: tuple[str, ...] | None,
        step: int,
        ranks: int,
        on_conflict: int,
        join_timeout_ms: int,
        resume: bool = False,
    ) -> tuple[int, int, bool]:
        """The step, the generation, and whether this rank was the first to open it."""

    def _attach(
        self, worker: Worker, name: str, step: int, generation: int, /
    ) -> tuple[int, int, bool]: ...
    def _expect(self, rows: int, /) -> None: ...
    def _promise(self, name: str, /) -> None: ...
    def _kept(self, timeout_ms: int, /) -> Result: ...
    def _flush(self, timeout_ms: int, /) -> None: ...
    def _finish(self) -> None: ...
    def _abort(self, reason: bytes, /) -> None: ...
    def _wait(
        self, timeout_ms: int, partial: bool = False, unpublished: bool = False
    ) -> Result: ...
