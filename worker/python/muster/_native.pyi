"""libworker's handles. Calls that wait release the GIL, and raise muster.Error."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, final, type_check_only

from numpy.typing import NDArray
from typing_extensions import Self

VERSION: str
DEFAULT_KEY: str
PADDING_COLUMN: str
ORIGIN_COLUMN: str
DEFAULT_TIMEOUT: int  # as a `timeout_ms`: the worker's own timeout
MAX_COLUMNS: int
MAX_DURATION_MS: int
MAX_NAME_BYTES: int
MAX_NESTING: int
MAX_PUSH_BYTES: int
MAX_WORLD_SIZE: int
FILE_FORMATS: dict[str, tuple[str, bool]]  # by suffix: the name, and whether pyarrow writes it

# The enums of muster/types.h, by their members' names without the prefix.
STATUSES: dict[str, int]
COLUMN_TYPES: dict[str, int]
COLUMN_FLAGS: dict[str, int]
CLAIMS: dict[str, int]
CONFLICT_POLICIES: dict[str, int]
FIELD_FLAGS: dict[str, int]

def parse_duration(text: str, source: str, /) -> float:
    """Converts a setting such as "10m" to seconds. `source` names the setting in an error."""

def create_memory_file(name: str, /) -> int:
    """As os.memfd_create, which some builds of Python lack, but never descriptor 0, 1 or 2."""

def merge_logical_types(a: str, b: str, /) -> str:
    """The logical type that holds the values of both, or "" if there is none."""

def public_key_of(private_key: bytes, /) -> bytes:
    """The X25519 public key of 32 random bytes. Raises ValueError for another length."""

def encrypt_to(public_key: bytes, message: bytes, /) -> bytes:
    """Encrypts up to 1 KiB for the key's owner. Raises ValueError for a bad key or more bytes."""

def decrypt_with(private_key: bytes, encrypted: bytes, /) -> bytes:
    """Undoes `encrypt_to`. Raises ValueError if that was for another key, or has been altered."""

def job_spans_hosts(world_size: int, /) -> bool | None:
    """Whether the job has several hosts, by the launcher's variables. None if they do not say."""

def rank_from_environment() -> tuple[int, int]:
    """The rank and world size in Muster's variables or a launcher's, and otherwise (0, 1)."""

def identify_launch(world_size: int, /) -> str | None:
    """The "LAUNCHER-HASH" by which libworker tells this process's launch from others, or None."""

def describe_program(rank: int, world_size: int, /) -> bytes:
    """What sets this process's program apart from the others that its rank runs at once."""

def programs_differ(a: bytes, b: bytes, /) -> bool:
    """Whether two results of `describe_program` must not be taken for one program's."""

def torchrun_attempt() -> str | None:
    """A text that the ranks of one torchrun attempt on this host share, and no others have."""

def fail_at_exit() -> None:
    """Turns an exit status of 0 into 1, once Python has finalised. Close the workers first."""

def watch_exit_code() -> None:
    """Begins to note the code of a SystemExit that ends the interpreter."""

def exit_code_is_failure() -> bool:
    """Whether a SystemExit with a failing code is ending the interpreter."""

def set_unsaved(defers_sigterm: bool, lines: bytes, /) -> None:
    """Sets whether SIGTERM is to be put off, and the lines that name the unsaved files."""

def defer_sigterm() -> None:
    """Handles SIGTERM, if it has its default action. A thread then has to call `await_sigterm`."""

def await_sigterm(grace_ms: int, /) -> None:
    """Waits until SIGTERM has been put off. The process then has `grace_ms` to live."""

def stop_if_terminated() -> None:
    """If SIGTERM has been put off, stops the calling thread until the process dies."""

def obey_sigterm() -> None:
    """Names the unsaved files and ends the process, if SIGTERM has been put off."""

def report_success() -> None:
    """Tells the aggregator that this process has succeeded, which `os._exit(0)` would not."""

def await_child_at_exit(pid: int, stop_pipe: int, timeout_ms: int, /) -> None:
    """Arranges that an exit with 0 first writes a byte to `stop_pipe`, and waits for child `pid`.

    If the child outlasts the timeout, the exit status becomes 1.
    """

def reserve_standard_descriptors() -> None:
    """Opens /dev/null as each of descriptors 0 to 2 that is closed, so that no new one takes it."""

def die_with_parent(pid: int, /) -> None:
    """Starts a thread that kills this process once `pid` is no longer its parent.

    If the process leads a group, it kills the group.
    """

@type_check_only
class MetricSummary(TypedDict):
    """struct muster_metric."""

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

@type_check_only
class Summary(TypedDict):
    """struct muster_summary."""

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
    # Each field's name, type, shape, parent, has_missing and flags.
    fields: list[tuple[str, int, list[int], int, bool, int, str | None, str]]
    metrics: list[MetricSummary]

@final
class TensorView:
    """Keeps a NumPy array or a DLPack producer's tensor alive, and says where its numbers are."""

    def __new__(cls, source: object, stream: int = 0, /) -> Self:
        """Views an array, with no copy. A DLPack export has the CUDA `stream` wait for it."""

    def describe(self) -> tuple[int, list[int], list[int], bool, int, int]:
        """Type, shape, strides in bytes, whether it is contiguous, CUDA device or -1, address."""

@final
class DraftFile:
    """A hidden file that is to replace `path`, whose directory it makes. Errors name no path."""

    def __new__(cls, path: os.PathLike[str], /) -> Self: ...
    def check(self) -> None:
        """Raises unless the file could be written and renamed."""

    def restrict(self, name: bytes | None, /) -> None:
        """Lets in nobody whom that file in its directory keeps out or, for None, no other user."""

    def create(self) -> tuple[int, bool]:
        """Creates the file. Returns its descriptor, and whether `check` found that it can seek."""

    def sync(self) -> None:
        """Syncs the file, once it is written."""

    def publish(self, old_name: bytes, /) -> None:
        """Renames the synced file, after giving any `old_name` to the file that is there.

        If it cannot be renamed it is kept, and the error says where.
        """

    def close(self) -> None:
        """Closes the file, and removes it unless it has been published or kept."""

@final
class Memory:
    """One buffer of a fetched batch, which it keeps alive."""

@final
class ResultHandle:
    def summary(self) -> Summary:
        """The result's counts, fields, metrics and warnings."""

    def read(
        self, first_row: int, fields: list[int], /
    ) -> tuple[int, list[tuple[Any, Any, Any, Any, Any]]]:
        """Fetches one batch of rows from `first_row` on, of the fields with these indices.

        Returns the count of rows, and each field's Memory or None: data, shapes, offsets, valid
        and element_valid.
        """

    def write(
        self, format: str, formula_guard: bool, descriptor: int, can_seek: bool, name: str, /
    ) -> None:
        """Writes all rows to an empty file as "jsonl", "csv" or "safetensors".

        `name` is the file's, for errors.
        """

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...
    def eval(self, metrics: list[tuple[str, str]], timeout_ms: int, /) -> ResultHandle:
        """Has the aggregator compute (name, expression) metrics on these rows, as a new result."""

    def publish(
        self,
        name: str,
        value: float = ...,
        json: str = "",
        parts: list[tuple[str, float]] = ...,
        error: bytes = ...,
    ) -> None:
        """Sends the aggregator a promised metric's value or, if `error` is given, its failure.

        `json` is the whole value. `value` and `parts` are its numbers, for the dashboard.
        """

@final
class PushIds:
    """The current batch's ids for a push with no "id" column, and when `slow_push` must run."""

    array: NDArray[Any] | None
    origin: int | None  # the value of ORIGIN_COLUMN for a push that takes `array`
    fast_rows: int  # a push of any other count of rows goes to `slow_push`; -1 for any
    needs_id: bool  # so does one with no "id" column, if there is no `array`
    single_use: bool  # only one push may take `array`
    used: bool  # set by that push
    @property
    def has_ids(self) -> bool:
        """Whether some rows of the dataset were pushed with ids."""

@final
class DatasetHandle:
    slow_push: Callable[..., None]  # gets this handle, and the arguments that C cannot push
    @staticmethod
    def open(
        worker: WorkerHandle,
        name: str,
        metrics: list[tuple[str, str]],
        key: tuple[str, ...] | None,
        step: int,
        ranks: int,
        on_conflict: int,
        join_timeout_ms: int,
        resume: bool = False,
        mask: str | None = None,
    ) -> DatasetHandle:
        """Joins a dataset as one of its ranks. An empty key, or a step of -1, means the default."""

    @staticmethod
    def attach(worker: WorkerHandle, name: str, step: int, generation: int, /) -> DatasetHandle:
        """Finds a dataset in order to read it, without becoming one of its ranks."""

    @property
    def ids(self) -> PushIds:
        """Where `iterate` sets the ids for a push that has no "id" column."""

    @property
    def rows_pushed(self) -> int: ...
    @property
    def rows_with_own_id(self) -> int:
        """How many rows this rank has pushed with an "id" column that the caller gave."""

    @property
    def empty_pushes(self) -> int:
        """How many of its pushes had no rows, where a sample need not make exactly one."""

    @property
    def step(self) -> int: ...
    @property
    def generation(self) -> int: ...
    @property
    def opened_first(self) -> bool:
        """Whether this rank was the first to open the dataset."""
    @property
    def inherits_promises(self) -> bool:
        """Whether, at the open, some promised metric had no rank left to compute it."""

    def push(self, columns: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Pushes a batch of rows. If any value needs converting, `slow_push` does it instead."""

    def push_columns(self, rows: int, columns: list[Any], has_own_id: bool, /) -> None:
        """Pushes a list of muster._convert.columns.Column.

        `has_own_id` says that the user gave the "id" column, and not `iterate`.
        """

    def expect(self, rows: int, /) -> None:
        """Sets how many distinct rows the whole dataset must have."""

    def expect_samples(self, digest: str, /) -> None:
        """Gives a digest of the samples that the ranks share out. Each must give the same."""

    def promise(self, name: str, /) -> None:
        """Tells the aggregator that this rank will publish the metric of that name."""

    def resumed_rows(self, timeout_ms: int, /) -> ResultHandle:
        """A result of only the rows that `resume` carried over."""

    def claim_partial(self, claim: int, timeout_ms: int, /) -> ResultHandle:
        """Waits for a turn to write a failed dataset's rows. Raises NotFound if it needs none."""

    def progress(self, timeout_ms: int, /) -> tuple[int, int, int]:
        """The counts of rows so far, of ranks yet to open it, and of ranks that have it open."""

    def note_partial(
        self, timeout_ms: int, claimed: ResultHandle = ..., note: str | None = None, /
    ) -> str:
        """The note that says where a failed dataset's rows are, after ending any claim given."""

    def flush(self, timeout_ms: int, /) -> None:
        """Waits until the aggregator has stored this dataset's pushes."""

    def finish(self) -> None:
        """Tells the aggregator that this rank has no more rows, without waiting."""

    def abort(self, reason: bytes, /) -> None:
        """Ends this rank's part of the dataset as failed."""

    def wait(
        self, timeout_ms: int, partial: bool = False, unpublished: bool = False
    ) -> ResultHandle:
        """Waits for every rank to finish and for the metrics, and returns the result.

        `partial` accepts an incomplete one. `unpublished` does not wait for promised metrics.
        """

@final
class WorkerHandle:
    def __new__(
        cls,
        main_thread: int,
        address: str | None = None,
        token: str | None = None,
        rank: int = 0,
        world_size: int = 0,
        reader: bool = False,
        connect_timeout_ms: int = 0,
        launch: str | None = None,
        launch_id: str | None = None,
    ) -> Self:
        """Connects to the aggregator. A `reader` claims no rank, and cannot push.

        `main_thread` is the ident of the thread whose waits run signal handlers. None or 0 leaves a
        setting to the environment.
        """

    def stay_connected(self, host: object, /) -> None: ...
    def stats(self) -> dict[str, Any]:
        """This worker's rank, transport and counters: struct muster_stats."""

    def close(self, timeout_ms: int, /) -> None:
        """Interrupts other threads' calls, waits for the pushes to be stored, and disconnects.

        It raises only a timeout, or a kind of failure that no earlier call has raised.
        """
