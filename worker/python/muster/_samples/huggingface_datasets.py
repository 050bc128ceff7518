"""What a dataset from Hugging Face's `datasets` says of the larger one that it is a part of."""

import sys
from typing import Any

import numpy as np

from muster._base.column_types import Array


def _is_instance(dataset: object, class_name: str) -> bool:
    """Whether a dataset is of that class of `datasets`, which is not imported to find out."""
    kind = getattr(sys.modules.get("datasets"), class_name, None)
    return isinstance(kind, type) and isinstance(dataset, kind)


def is_stream(dataset: object) -> bool:
    """Whether this is one of Hugging Face's iterable datasets."""
    return _is_instance(dataset, "IterableDataset")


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
    if not _is_instance(dataset, "Dataset"):
        return None
    if dataset._indices is None:
        rows = np.arange(len(dataset))
    else:
        rows = dataset._indices.column(0).to_numpy().astype(np.int64)
    return rows + _slice_start(dataset.data)


def _slice_start(table: Any) -> int:
    """Where a table begins in the file, or the block of memory, that its first row lies in."""
    while hasattr(table, "blocks"):  # of several files, or with a column added
        table = table.blocks[0][0]
    if hasattr(table, "replays"):  # the steps that made it of a file
        return sum(arguments[0] for step, arguments, _ in table.replays if step == "slice")
    chunks = table.column(0).chunks if table.num_columns else []
    return int(chunks[0].offset) if chunks else 0
