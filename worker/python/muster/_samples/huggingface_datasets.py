"""What a dataset from Hugging Face's `datasets` says of the larger one that it is a part of."""

import contextlib
import copy
import re
from pathlib import Path
from typing import Any

import numpy as np

from muster._base.column_types import Array
from muster._samples.library_classes import is_instance

_NUMBERED_FILE = re.compile(r"(.*[-_])(\d{5})([-_]of[-_]\d{5}\.arrow)")
_STREAM_MARK = b"\xff" * 4  # what each message of an Arrow stream begins with


def is_stream(dataset: object) -> bool:
    """Whether this is one of Hugging Face's iterable datasets."""
    return is_instance(dataset, "datasets", "IterableDataset")


def stream_shard(dataset: Any) -> tuple[int, int] | None:
    """The rank and count of ranks that `split_dataset_by_node` gave a stream, or None."""
    split = dataset._distributed if is_stream(dataset) else None
    return None if split is None else (split.rank, split.world_size)


def is_resumed_stream(dataset: Any) -> bool:
    """Whether this is a stream that `load_state_dict` has set to begin in its middle."""
    return is_stream(dataset) and bool(getattr(dataset, "_starting_state_dict", None))


def rows_beneath(dataset: Any) -> Array | None:
    """For each row of a map-style dataset, its position in the Arrow table that it was cut from.

    `shard`, `select` and `split_dataset_by_node` keep a list of rows, or take a slice. Returns None
    for a dataset that is not Hugging Face's.
    """
    if not is_instance(dataset, "datasets", "Dataset"):
        return None
    if dataset._indices is None:
        rows = np.arange(len(dataset))
    else:
        rows = dataset._indices.column(0).to_numpy().astype(np.int64)
    return rows + _slice_start(dataset.data)


def slice_beneath(dataset: Any) -> tuple[int, Any]:
    """Undoes any shuffling or filtering of a map-style dataset, which leaves a slice of a table.

    Returns the position in the table at which the slice begins, and the slice as a dataset.
    """
    stored = copy.copy(dataset)
    stored._indices = None
    return _slice_start(dataset.data), stored


def _slice_start(table: Any) -> int:
    """The row at which a Hugging Face table begins in the larger one that it was sliced from.

    It goes by the table's first block, and is 0 if that shows no slicing.
    """
    while hasattr(table, "blocks"):  # of several files, or with a column added
        table = table.blocks[0][0]
    if hasattr(table, "replays"):  # the steps that made it of a file
        start = sum(arguments[0] for step, arguments, _ in table.replays if step == "slice")
        return int(start) + _rows_in_earlier_files(Path(table.path))
    chunks = table.column(0).chunks if table.num_columns else []
    return int(chunks[0].offset) + _rows_in_earlier_batches(chunks[0]) if chunks else 0


def _rows_in_earlier_files(path: Path) -> int:
    """Counts the rows in the Arrow files numbered before this one, as in data-00002-of-00004.arrow.

    A missing file counts as empty. Returns 0 if the name has no such number.
    """
    import pyarrow  # which `datasets` needs

    if not (match := _NUMBERED_FILE.fullmatch(path.name)):
        return 0
    stem, number, rest = match.groups()
    files = (path.with_name(f"{stem}{earlier:05}{rest}") for earlier in range(int(number)))
    return sum(
        len(batch)
        for file in filter(Path.exists, files)
        for batch in pyarrow.ipc.open_stream(pyarrow.memory_map(str(file)))
    )


def _rows_in_earlier_batches(chunk: Any) -> int:
    """For a chunk of an Arrow stream in memory, as `map` makes, the rows in the batches before it.

    Returns 0 if the chunk's memory is not part of such a stream.
    """
    import pyarrow

    own = _addresses(chunk)
    stream = next((buffer for buffer in chunk.buffers() if buffer), None)
    while stream is not None and stream.parent is not None:
        stream = stream.parent
    if stream is None or stream[:4].to_pybytes() != _STREAM_MARK:
        return 0
    rows = 0
    with contextlib.suppress(pyarrow.ArrowException, OSError):
        for batch in pyarrow.ipc.open_stream(stream):
            if any(own & _addresses(column) for column in batch.columns):
                return rows
            rows += len(batch)
    return 0


def _addresses(chunk: Any) -> set[int]:
    """Where an Arrow array's buffers begin in memory."""
    return {buffer.address for buffer in chunk.buffers() if buffer}
