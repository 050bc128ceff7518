"""The value of a Python metric: its JSON, and the numbers in it.

Values travel as JSON because, unlike a pickle, it is safe to take from the network. Journals store
that JSON, so every form that `dumps` has ever written must stay readable.
"""

import base64
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from muster._base.column_types import to_numpy
from muster._convert import torch_tensors
from muster._convert.flat_array import FlatArray
from muster._convert.values import simplify


def _encode(value: Any) -> Any:
    """Converts a metric's value to plain data that json.dumps can write without loss.

    A dict becomes {"dict": its pairs}, and an array an object of its dtype, shape and base64 data.
    """
    value = simplify(value.cpu() if torch_tensors.is_tensor(value) else value)
    if isinstance(value, dict):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if not isinstance(value, FlatArray):
        return value
    if not value.shape or not value.type.is_number or value.logical or value.valid is not None:
        return value.to_python()
    data = to_numpy(value.data, value.type)
    return {
        "dtype": data.dtype.str,
        "shape": value.shape,
        "data": base64.b64encode(data.tobytes()).decode(),
    }


def _decode(tagged: dict[str, Any]) -> Any:
    """Restores a dict or a NumPy array from the JSON object that a metric's value holds for it."""
    if "dict" in tagged:
        return {tuple(key) if isinstance(key, list) else key: item for key, item in tagged["dict"]}
    data = bytearray(base64.b64decode(tagged["data"]))
    return np.frombuffer(data, tagged["dtype"]).reshape(tagged["shape"])


def dumps(value: Any) -> str:
    """A metric's value as JSON. It may hold numbers, text, arrays, lists and dicts."""
    text = json.dumps(_encode(value), ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # escapes lone surrogates, as JSON does


def loads(text: str) -> Any:
    """Restores a metric's value from the JSON that `dumps` made. Tensors become NumPy arrays."""
    return json.loads(text, object_hook=_decode)


def find_numbers(value: Any) -> Iterator[tuple[tuple[Any, ...], float]]:
    """Yields (path of keys, number) for each number in a value or its dicts. Skips arrays."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            for keys, number in find_numbers(item):
                yield (key, *keys), number
    elif isinstance(value, int | float):
        yield (), value
