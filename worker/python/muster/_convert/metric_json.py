"""A Python metric's value as JSON, which unlike a pickle is safe to take from the network."""

import base64
import json
import math
from typing import Any

import numpy as np

from muster import _native
from muster._base.column_types import Type, widen_bf16
from muster._convert.arrays import Cell, is_torch
from muster._convert.cells import simplify


def _encode(value: Any) -> Any:
    value = simplify(value.cpu() if is_torch(value) else value)
    if isinstance(value, dict):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if not isinstance(value, Cell):
        return value
    if not value.shape:
        return value.to_python()
    data = widen_bf16(value.data) if value.type is Type.BF16 else value.data
    return {
        "dtype": data.dtype.str,
        "shape": value.shape,
        "data": base64.b64encode(data.tobytes()).decode(),
    }


def _decode(tagged: dict[str, Any]) -> Any:
    if "dict" in tagged:
        return {tuple(key) if isinstance(key, list) else key: item for key, item in tagged["dict"]}
    data = bytearray(base64.b64decode(tagged["data"]))
    return np.frombuffer(data, tagged["dtype"]).reshape(tagged["shape"])


def dumps(value: Any) -> str:
    return json.dumps(_encode(value))


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_decode)


def _named_numbers(value: Any) -> list[tuple[str, float]]:
    return [
        (key, float(item))
        for key, item in (value.items() if isinstance(value, dict) else ())
        if isinstance(key, str) and key and key.isprintable()
        if isinstance(item, float) or (isinstance(item, int) and abs(item) <= 2**53)
    ]


def publish(result: _native.Result, name: str, text: str) -> None:
    """Gives the aggregator its numbers as well, for the dashboard to chart over steps."""
    value = loads(text)
    number = float(value) if isinstance(value, int | float) else math.nan
    result.publish(name, number, text, _named_numbers(value))
