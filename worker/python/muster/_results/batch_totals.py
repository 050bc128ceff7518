"""Watches what a Python metric does with a number that was pushed once for a whole batch.

Each row has that number. It may be the batch's total, which a sum would count once for each row, or
each row's own, such as a target. Nothing in the push tells which, but the metric's arithmetic does:
a number that it combines, row by row, with another column, or tests for a class, is each row's own.
"""

import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from muster._base.errors import Invalid

IF_IT_IS_EACH_ROWS = "if every row does have that value, repeat it for each"


def _names(text: str) -> frozenset[str]:
    """The words of a text, as a set."""
    return frozenset(text.split())


# Operations by their names in NumPy, torch and pandas, without underscores at either end.
_SUMS = _names("sum nansum cumsum")
_DIVISIONS = _names("div divide truediv true_divide")
_LINEAR = _DIVISIONS | _names("add radd sub rsub subtract mul rmul multiply neg negative")
_COMPARISONS = _names("eq equal ne not_equal and rand bitwise_and logical_and")
_TENSOR_COPIES = _names(
    "getitem clone cpu detach double flatten float int long reshape squeeze to unsqueeze view"
)


def batch_total_error(path: str) -> Invalid:
    """Makes the error for a metric that sums the column `path`, which had one value a batch."""
    return Invalid(
        f'column "{path}" was pushed as one value for a batch of rows, so a batch\'s total would '
        f"be counted once for each of its rows; push each row's own part of it; "
        f"{IF_IT_IS_EACH_ROWS}"
    )


class Watch:
    """What one call of a metric has done with one column that was pushed a batch at a time.

    The metric gets the column as subclasses of the usual types, which compute as those do. Their
    `batch_watch` is this object, which they tell of each sum and each piece of arithmetic.
    """

    def __init__(self, path: str) -> None:
        """Starts to track how a metric uses the column `path`, which had one value a batch."""
        self._path = path
        self.sums = 0  # of the column, or of what linear arithmetic has made of it
        self._is_each_rows = False
        self._number_types: dict[type, Any] = {}

    def check(self) -> None:
        """Raises Invalid if the metric has summed a column that may hold batches' totals.

        It holds no totals if the metric has also combined it, row by row, with another column.
        """
        if self.sums and not self._is_each_rows:
            raise batch_total_error(self._path)

    def note_operation(self, name: str, operands: Sequence[Any]) -> bool:
        """Records an elementwise operation, such as "add", on a column with one value a batch.

        Combining or comparing it with an ordinary column shows that its values are each row's own.
        Returns whether the result may still hold batches' totals, so that its sums must be tracked
        too.
        """
        arrays = [operand for operand in operands if getattr(operand, "ndim", 0) > 0]
        others = [array for array in arrays if _watch_of(array) is None and not _is_mask(array)]
        # A total may be tested for 0 before a division, but only a class for another number.
        is_class = name in _COMPARISONS and any(np.isscalar(each) and each for each in operands)
        if is_class or (others and name in _LINEAR | _COMPARISONS):
            self._is_each_rows = True
        is_spread_over_rows = name in _DIVISIONS and getattr(operands[1], "ndim", 0) > 0
        return name in _LINEAR and not others and not is_spread_over_rows

    def wrap(self, value: Any) -> Any:
        """Returns an array, tensor or number as a subclass that reports its sums to this object.

        Arrays and tensors also report arithmetic. Bool arrays and other values stay as they are.
        """
        if _is_mask(value):
            return value
        if isinstance(value, int | float | np.number):
            return self._number_type(type(value))(value)
        if isinstance(value, np.ndarray):
            watched = value.view(_WatchedArray)
        elif hasattr(value, "as_subclass"):
            watched = value.as_subclass(_watched_tensor_type())
        else:
            return value
        watched.batch_watch = self
        return watched

    def _number_type(self, base: Any) -> Any:
        """A subclass of the number type `base` that counts a sum here on each `0 + value`."""

        def add_to(number: Any, total: Any) -> Any:
            """Returns total + number, and counts a sum if `total` is the 0 that one begins with."""
            if type(total) in (int, float) and total == 0:
                self.sums += 1
            return total + base(number)

        if base not in self._number_types:
            members = {"__radd__": add_to, "__reduce__": lambda number: (base, (base(number),))}
            self._number_types[base] = type(base.__name__, (base,), members)
        return self._number_types[base]


def _watch_of(value: Any) -> Watch | None:
    """The object that tracks the sums of an array, tensor or Series, or None if none does."""
    return getattr(value, "batch_watch", None)


def _is_mask(value: Any) -> bool:
    """Whether a value is an array, tensor or Series of bools."""
    return "bool" in str(getattr(value, "dtype", ""))


def note_call(name: str, operands: Sequence[Any]) -> Watch | None:
    """Records a sum or other operation, by its name, on any operand that had one value a batch.

    Returns the tracker of such an operand if sums of the result must be tracked too, or else None.
    """
    name = name.strip("_")
    if name in _SUMS:
        if (watch := _watch_of(operands[0])) and not _is_mask(operands[0]):
            watch.sums += 1
        return None
    watches = filter(None, map(_watch_of, operands))
    return next(iter([each for each in watches if each.note_operation(name, operands)]), None)


class _WatchedArray(np.ndarray[Any, Any]):
    """A column's array, or what selecting, converting or linear arithmetic has made of it."""

    batch_watch: Watch | None = None

    def __array_finalize__(self, source: Any) -> None:
        """Makes a view or copy report its sums to the same tracker as the array it comes from."""
        self.batch_watch = _watch_of(source)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Records a ufunc's call on this column, which had one value a batch; returns the result.

        Sums of that are tracked too if it may still hold batches' totals.
        """
        plain = array.view(np.ndarray)
        watch = context and note_call(context[0].__name__, context[1][: context[0].nin])
        return plain[()] if not plain.ndim else watch.wrap(plain) if watch else plain

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Calls a NumPy function on plain arrays, and records the call if it is a sum.

        The arrays are plain so that a sum inside another function, such as a mean, is not recorded.
        """
        if function.__name__ in _SUMS:
            note_call("sum", [self])
        args = tuple(map(_plain, args))
        kwargs = {name: _plain(value) for name, value in kwargs.items()}
        return super().__array_function__(function, types, args, kwargs)

    def __iter__(self) -> Iterator[Any]:
        """Yields each row's value, in a form that records being summed."""
        return map(self._wrap, _plain(self))

    def __repr__(self) -> str:
        """The repr of the same values as a plain NumPy array."""
        return repr(_plain(self))

    def _wrap(self, value: Any) -> Any:
        """Returns one row's value in a form that records being summed, unless it is a bool."""
        return self.batch_watch.wrap(value) if self.batch_watch and self.dtype != bool else value

    def tolist(self) -> Any:
        """Returns the values as a list, whose numbers record being summed."""
        return list(map(self._wrap, _plain(self).tolist()))

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the sum, and records that the metric summed a column with one value a batch.

        A call from pandas is not recorded, since its means make one too.
        """
        if sys._getframe(1).f_globals.get("__package__") != "pandas.core":
            note_call("sum", [self])
        return _plain(self).sum(*args, **kwargs)


def _plain(value: Any) -> Any:
    """Returns a plain ndarray view of a _WatchedArray, and any other value as it is."""
    return value.view(np.ndarray) if isinstance(value, _WatchedArray) else value


@functools.cache
def _watched_tensor_type() -> Any:
    """Returns a subclass of torch.Tensor that reports sums and arithmetic to its `batch_watch`."""
    import torch

    call_plainly: Any = torch.Tensor.__torch_function__

    class WatchedTensor(torch.Tensor):
        def __deepcopy__(self, memo: Any) -> Any:
            """Returns a copy, which reports its sums to the same tracker."""
            return self.clone()

        def __reduce_ex__(self, protocol: Any) -> Any:
            """Pickles as a plain tensor."""
            return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

        @classmethod
        def __torch_function__(
            cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            """Calls a torch function as on plain tensors, and records any sum or arithmetic.

            Sums of the result are tracked too, if it may still hold batches' totals.
            """
            result = call_plainly(function, (), args, kwargs)
            name = getattr(function, "__name__", "").strip("_")
            operands = [*args, *(kwargs or {}).values()]
            if name in _TENSOR_COPIES:
                watch = _watch_of(operands[0])
            else:
                is_noted = name in _SUMS | _LINEAR | _COMPARISONS
                watch = note_call(name, operands) if is_noted else None
            return watch.wrap(result) if watch and torch.is_tensor(result) else result

    return WatchedTensor
