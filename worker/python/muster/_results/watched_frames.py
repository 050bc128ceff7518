"""pandas' types as subclasses that tell a Watch what a metric does with a batch's numbers."""

import functools
from collections.abc import Mapping
from typing import Any

import pandas
from pandas.core.groupby import DataFrameGroupBy, SeriesGroupBy

from muster._results.batch_totals import Watch, note_call


def watched_frame(frame: Any, watches: Mapping[str, Watch]) -> Any:
    """Returns the DataFrame as a subclass that reports sums of some columns to their trackers.

    `watches` has the tracker for each such column's name. Selections and groups report too.
    """
    watched = _Frame(frame)
    watched.batch_watches = watches
    return watched


def _watched_series(values: Any, watch: Watch | None) -> Any:
    """Returns a Series as a subclass that reports its sums and arithmetic to `watch`.

    If `watch` is None, or `values` is no Series, it is returned as it is.
    """
    if watch and isinstance(values, pandas.Series):
        values = _Series(values)
        values.batch_watch = watch
    return values


def _watched_groups(groups: Any) -> Any:
    """Returns a pandas GroupBy, changed to record sums of columns that had one value a batch.

    It changes the object's class, as pandas offers no other way.
    """
    groups.__class__ = _SeriesGroups if isinstance(groups, SeriesGroupBy) else _FrameGroups
    return groups


class _Series(pandas.Series):
    """A column, or what selecting, converting or linear arithmetic has made of it."""

    batch_watch: Watch | None = None

    def __getitem__(self, key: Any) -> Any:
        """Indexes as a Series does. A selection of rows still records being summed."""
        return _watched_series(super().__getitem__(key), self.batch_watch)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        """Converts as Series.astype does. The result still records being summed."""
        return _watched_series(super().astype(*args, **kwargs), self.batch_watch)

    def _arith_method(self, other: Any, op: Any) -> Any:
        """Applies an operator such as +, and records it for the check on batches' totals.

        Sums of the result are tracked too, if it may still hold such totals.
        """
        result = super()._arith_method(other, op)  # type: ignore[misc]
        return _watched_series(result, note_call(op.__name__, [self, other]))

    def _cmp_method(self, other: Any, op: Any) -> Any:
        """Notes the call of an operator such as ==, and returns its result."""
        note_call(op.__name__, [self, other])
        return super()._cmp_method(other, op)  # type: ignore[misc]

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the sum, and records that the metric summed a column with one value a batch."""
        note_call("sum", [self])
        return super().sum(*args, **kwargs)

    def groupby(self, *args: Any, **kwargs: Any) -> Any:
        """Groups as Series.groupby does. Summing the groups is recorded as summing the column."""
        return _watched_groups(super().groupby(*args, **kwargs))


# Python gives `plain - watched` to the right operand if its class has its own reflected method.
# pandas' way to the same end, __pandas_priority__, makes `plain -= watched` fail.
for _name in ("__radd__", "__rsub__", "__rmul__", "__rtruediv__"):
    setattr(_Series, _name, functools.partialmethod(getattr(pandas.Series, _name)))


class _Frame(pandas.DataFrame):
    """A table's rows, or a selection of them."""

    batch_watches: Mapping[str, Watch] = {}  # by column

    def __getitem__(self, key: Any) -> Any:
        """Indexes as a DataFrame does. Per-batch columns in the result record being summed."""
        found = super().__getitem__(key)
        if isinstance(found, pandas.DataFrame):
            return watched_frame(found, self.batch_watches)
        return _watched_series(found, self.batch_watches.get(key) if type(key) is str else None)

    def drop_duplicates(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the distinct rows as a plain DataFrame, whose sums are not tracked.

        With one row for each batch, batches' totals add up rightly.
        """
        return pandas.DataFrame(self).drop_duplicates(*args, **kwargs)

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the columns' sums, and records those of columns that had one value a batch."""
        return _noted_sums(super().sum(*args, **kwargs), self)

    def groupby(self, *args: Any, **kwargs: Any) -> Any:
        """Groups as DataFrame.groupby does. The groups' sums of per-batch columns are recorded."""
        return _watched_groups(super().groupby(*args, **kwargs))


class _SeriesGroups(SeriesGroupBy):  # type: ignore[type-arg]
    """The groups of one column."""

    def sum(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Returns the groups' sums, and records that if the column had one value a batch."""
        note_call("sum", [self.obj])
        return super().sum(*args, **kwargs)


class _FrameGroups(DataFrameGroupBy):  # type: ignore[type-arg]
    """The groups of several columns."""

    def _gotitem(self, *args: Any, **kwargs: Any) -> Any:
        """pandas' hook to select columns of a GroupBy. The result still records its sums."""
        return _watched_groups(super()._gotitem(*args, **kwargs))  # type: ignore[misc]

    def sum(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Returns the groups' sums, and records those of per-batch columns other than the keys."""
        return _noted_sums(super().sum(*args, **kwargs), self.obj, self.exclusions)


def _noted_sums(sums: Any, frame: Any, keys: Any = ()) -> Any:
    """Records which per-batch columns of `frame` were summed in `sums`, and returns `sums`.

    That is a Series or a DataFrame by column; the group keys in `keys` do not count. Programs often
    sum all columns and select one afterwards, so a selection withdraws the other records.
    """
    summed = {
        name: watch
        for name, watch in getattr(frame, "batch_watches", {}).items()
        if name in sums and name not in keys
    }
    unselected = list(summed.values())
    for watch in unselected:
        watch.sums += 1

    class Sums(type(sums)):  # type: ignore[misc]
        def __getitem__(self, key: Any) -> Any:
            """Returns the selected sums, and forgets that the other columns were summed."""
            if isinstance(key, str | list):
                while unselected:
                    unselected.pop().sums -= 1
                for name in summed.keys() & ([key] if isinstance(key, str) else key):
                    summed[name].sums += 1
            return super().__getitem__(key)

        def reset_index(self, *args: Any, **kwargs: Any) -> Any:
            """The sums with their groups as columns, from which one can still be selected."""
            result = super().reset_index(*args, **kwargs)
            is_frame = isinstance(self, pandas.DataFrame) and result is not None
            return Sums(result) if is_frame else result

    return Sums(sums) if summed else sums
