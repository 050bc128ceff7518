"""Converts one row's value to a FlatArray."""

from typing import Any

from muster._base import typed_json
from muster._base.column_types import Type
from muster._convert.dict_keys import json_keys
from muster._convert.flat_array import FlatArray, NotRectangular, concatenate, from_scalars
from muster._convert.values import Json, simplify


def _to_json_value(value: Any) -> Any:
    """Converts a value, and all that it holds, to what typed_json.dumps can write.

    Raises TypeError for bytes, and for a dict whose keys JSON cannot have.
    """
    value = list(value) if isinstance(value, tuple) else simplify(value)  # a named tuple too
    if isinstance(value, dict):
        return dict(zip(json_keys(value), map(_to_json_value, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    if isinstance(value, bytes):
        raise TypeError(
            "bytes cannot be part of an irregular list; give them a column of their own"
        )
    if isinstance(value, FlatArray) and value.logical:
        if value.shape:
            return [_to_json_value(value.item(index)) for index in range(value.shape[0])]
        stored = value.data[0].decode() if value.type.is_string else int(value.data[0])
        return typed_json.TypedValue(value.logical, stored)
    if isinstance(value, FlatArray):
        return value.to_python()
    return _to_json_value(value.value) if isinstance(value, Json) else value


def _to_json_array(values: list[Any], shape: tuple[int, ...]) -> FlatArray:
    """An array with one JSON element for each value."""
    texts = [typed_json.dumps(_to_json_value(value)) for value in values]
    return FlatArray(Type.JSON, shape, texts)


def _to_rectangular_array(value: Any) -> FlatArray:
    """Converts a scalar, an array or nested lists of those, or raises NotRectangular."""
    value = simplify(value)
    if isinstance(value, FlatArray):
        return value
    if isinstance(value, Json):
        return _to_json_array([value.value], ())
    if not isinstance(value, list):
        if (scalar := from_scalars([value])) is None:
            raise NotRectangular
        scalar.shape = ()
        return scalar
    if (scalars := from_scalars(value)) is not None:
        return scalars
    items = [_to_rectangular_array(item) for item in value]
    if len({item.shape for item in items}) > 1:
        raise NotRectangular
    return concatenate(items, (len(items), *items[0].shape))


def rows_to_arrays(values: list[Any]) -> list[FlatArray]:
    """Converts each row's value to an array. If one is a list of JSON values, so are all lists."""
    arrays = [row_to_array(value) for value in values]
    is_json = [array.type is Type.JSON and len(array.shape) == 1 for array in arrays]
    for row, array in enumerate(arrays if any(is_json) else ()):
        if array.shape and not is_json[row]:
            # With no spaces, as the aggregator writes the lists of other pushes.
            items = _to_json_value(array if array.logical else array.to_python())
            texts = [typed_json.dumps(item, spaces=False) for item in items]
            arrays[row] = FlatArray(Type.JSON, array.shape[:1], texts)
    return arrays


def row_to_array(value: Any) -> FlatArray:
    """Converts one row's value, which is a scalar, a list, a FlatArray or a Json, to an array.

    A list that is not rectangular, such as one of dicts, becomes a list of JSON values.
    """
    try:
        array = _to_rectangular_array(value)
    except NotRectangular:
        return _to_json_array(value, (len(value),))
    # torch.tensor([]) and np.array([]) are floats only by default, so they fit any column.
    if array.shape == (0,) and array.type in (Type.F32, Type.F64):
        return FlatArray(Type.NULL, array.shape, [])
    return array
