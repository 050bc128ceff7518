"""What the adapters for training frameworks have in common."""

from typing import Any

from muster import _session
from muster._api import dataset as _dataset


def open_among(ranks: int, name: str, **options: Any) -> _dataset.Dataset:
    """Opens a dataset for a trainer's ranks. A trainer of one may be inside a larger job."""
    session = _session.current()
    if ranks == 1 < session.world_size:
        name = f"{name}/rank_{session.rank}"
    return _dataset.open(name, ranks=ranks, **options)
