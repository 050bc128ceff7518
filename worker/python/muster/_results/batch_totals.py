"""Numbers that were pushed once for a batch, in forms that refuse to be added up.

Each row has such a number, so if it is the batch's total, a sum counts it once for each row. It may
as well be a label or a mean, so everything else works as it does on plain arrays and numbers.
"""

import functools
import sys
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from muster._base.errors import Invalid

IF_IT_IS_EACH_ROWS = "if every row does have that value, repeat it for each"
_SELECTIONS_AND_CONVERSIONS = ("__getitem__", "double", "float", "int", "long", "to")


def batch_total_error(path: str) -> Invalid:
    """The error for a metric that would add up a column which was pushed a batch at a time."""
    return Invalid(
        f'column "{path}" was pushed as one value for a batch of rows, so a batch\'s total would '
        f"be counted once for each of its rows; push each row's own part of it; "
        f"{IF_IT_IS_EACH_ROWS}"
    )


def refusing_sums(values: Any, path: str) -> Any:
    """An array or number of the column at `path`, in a form whose sum raises Invalid.

    Anything else is returned as it is.
    """
    if isinstance(values, np.ndarray):
        array = values.view(_Unsummable)
        array.path = path
        return array
    if isinstance(values, int | float | np.number):
        number_type: Any = type(values)
        return _unsummable_number(number_type, path)(values)
    return values


def tensor_refusing_sums(tensor: Any, path: str) -> Any:
    """The tensor of the column at `path`, as a subclass whose `sum` and `nansum` raise Invalid.

    Indexing it, or converting it to a type other than bool, keeps the subclass. Anything else that
    is computed from it is a plain tensor.
    """
    import torch

    call_plainly: Any = torch.Tensor.__torch_function__

    class Unsummable(torch.Tensor):
        def __deepcopy__(self, memo: Any) -> Any:
            """A copy that refuses sums too."""
            return self.clone().as_subclass(Unsummable)

        @classmethod
        def __torch_function__(
            cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            """Raises Invalid for a sum. Calls any other function as on plain tensors."""
            name = getattr(function, "__name__", "")
            if name in ("sum", "nansum"):
                raise batch_total_error(path)
            result = call_plainly(function, (), args, kwargs)
            is_the_column = name in _SELECTIONS_AND_CONVERSIONS and isinstance(args[0], cls)
            is_guarded = is_the_column and result.dtype != torch.bool
            return result.as_subclass(cls) if is_guarded else result

    return tensor.as_subclass(Unsummable)


def frame_refusing_sums(frame: Any, names: Collection[str]) -> Any:
    """A pandas DataFrame in a form whose columns of those names raise Invalid for their sums."""
    import pandas

    class Unsummable(pandas.Series):
        def sum(self, *args: Any, **kwargs: Any) -> Any:
            """Raises Invalid, naming the column."""
            raise batch_total_error(str(self.name))

    class Frame(pandas.DataFrame):
        def __getitem__(self, key: Any) -> Any:
            """As a DataFrame's, but a column that is one of `names` refuses sums."""
            found = super().__getitem__(key)
            is_guarded = isinstance(key, str) and key in names and found.dtype != bool
            return Unsummable(found) if is_guarded else found

    return Frame(frame) if names else frame


@functools.cache
def _unsummable_number(base: Any, path: str) -> Any:
    """A subclass of the number type `base` for which `0 + value`, as in `sum`, raises Invalid."""

    def add_to(number: Any, total: Any) -> Any:
        """Returns total + number, or raises Invalid if `total` is the 0 that a sum begins with."""
        if type(total) in (int, float) and total == 0:
            raise batch_total_error(path)
        return total + base(number)

    members = {"__radd__": add_to, "__reduce__": lambda number: (base, (base(number),))}
    return type(base.__name__, (base,), members)


class _Unsummable(np.ndarray[Any, Any]):
    """A column's array, or a selection of it, whose sum raises Invalid.

    What is computed from it is a plain array.
    """

    path = ""

    def __array_finalize__(self, source: Any) -> None:
        """Gives a selection or a conversion the path of the array that it is made from."""
        self.path = getattr(source, "path", "")

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Makes a ufunc's result a plain array or number."""
        plain = array.view(np.ndarray)
        return plain if plain.ndim else plain[()]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Refuses NumPy's sums. Its other functions get plain arrays, as they may sum inside."""
        if function in (np.sum, np.nansum) and self.dtype != bool:
            raise batch_total_error(self.path)
        args = tuple(map(_plain, args))
        kwargs = {name: _plain(value) for name, value in kwargs.items()}
        return super().__array_function__(function, types, args, kwargs)

    def __iter__(self) -> Iterator[Any]:
        """Yields each row's value, which refuses sums too."""
        return (refusing_sums(value, self.path) for value in _plain(self))

    def __repr__(self) -> str:
        """As a plain array's."""
        return repr(_plain(self))

    def tolist(self) -> Any:
        """Each row's value in Python's own types, which refuse sums too."""
        return [refusing_sums(value, self.path) for value in _plain(self).tolist()]

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """Raises Invalid, except for bools, and for pandas, whose means call this too."""
        if self.dtype == bool or sys._getframe(1).f_globals.get("__package__") == "pandas.core":
            return _plain(self).sum(*args, **kwargs)
        raise batch_total_error(self.path)


def _plain(value: Any) -> Any:
    """The plain array of one that refuses sums, or any other value as it is."""
    return value.view(np.ndarray) if isinstance(value, _Unsummable) else value
