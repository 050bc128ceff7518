"""pandas' types as subclasses that tell a Watch what a metric does with a batch's numbers."""

from collections.abc import Mapping
from typing import Any

import pandas
from pandas.core.groupby import DataFrameGroupBy, SeriesGroupBy

from muster._results.batch_totals import Watch, note_call


def watched_frame(frame: Any, watches: Mapping[str, Watch]) -> Any:
    """The DataFrame with those columns watched, also in its selections and groups."""
    watched = _Frame(frame)
    watched.batch_watches = watches
    return watched


def _watched_series(values: Any, watch: Watch | None) -> Any:
    """A Series with that Watch. Any other value, or one that needs no Watch, stays the same."""
    if watch and isinstance(values, pandas.Series):
        values = _Series(values)
        values.batch_watch = watch
    return values


def _watched_groups(groups: Any) -> Any:
    """Makes groups note their sums. It changes their class, as pandas offers no other way."""
    groups.__class__ = _SeriesGroups if isinstance(groups, SeriesGroupBy) else _FrameGroups
    return groups


class _Series(pandas.Series):
    """A column, or what selecting, converting or linear arithmetic has made of it."""

    batch_watch: Watch | None = None
    __pandas_priority__ = 3001  # just above a plain Series, so that `plain - watched` is noted

    def __getitem__(self, key: Any) -> Any:
        """The selected rows, watched."""
        return _watched_series(super().__getitem__(key), self.batch_watch)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        """The converted values, watched."""
        return _watched_series(super().astype(*args, **kwargs), self.batch_watch)

    def _arith_method(self, other: Any, op: Any) -> Any:
        """Notes the call of an operator such as +, and watches its result if need be."""
        result = super()._arith_method(other, op)  # type: ignore[misc]
        return _watched_series(result, note_call(op.__name__, [self, other]))

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """Notes the sum, and returns it."""
        note_call("sum", [self])
        return super().sum(*args, **kwargs)

    def groupby(self, *args: Any, **kwargs: Any) -> Any:
        """Groups whose sums are noted."""
        return _watched_groups(super().groupby(*args, **kwargs))


class _Frame(pandas.DataFrame):
    """A table's rows, or a selection of them."""

    batch_watches: Mapping[str, Watch] = {}  # by column

    def __getitem__(self, key: Any) -> Any:
        """The selected column, columns or rows, watched."""
        found = super().__getitem__(key)
        if isinstance(found, pandas.DataFrame):
            return watched_frame(found, self.batch_watches)
        return _watched_series(found, self.batch_watches.get(key) if type(key) is str else None)

    def drop_duplicates(self, *args: Any, **kwargs: Any) -> Any:
        """The distinct rows, not watched: with one for each batch, totals add up rightly."""
        return pandas.DataFrame(self).drop_duplicates(*args, **kwargs)

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """The columns' sums, of which the watched ones are noted."""
        return _noted_sums(super().sum(*args, **kwargs), self)

    def groupby(self, *args: Any, **kwargs: Any) -> Any:
        """Groups whose sums are noted."""
        return _watched_groups(super().groupby(*args, **kwargs))


class _SeriesGroups(SeriesGroupBy):  # type: ignore[type-arg]
    """The groups of one column."""

    def sum(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Notes the groups' sums, and returns them."""
        note_call("sum", [self.obj])
        return super().sum(*args, **kwargs)


class _FrameGroups(DataFrameGroupBy):  # type: ignore[type-arg]
    """The groups of several columns."""

    def _gotitem(self, *args: Any, **kwargs: Any) -> Any:
        """The groups of the selected columns, whose sums are noted."""
        return _watched_groups(super()._gotitem(*args, **kwargs))  # type: ignore[misc]

    def sum(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[misc]
        """The groups' sums, of which those of watched columns are noted. A key is no sum."""
        return _noted_sums(super().sum(*args, **kwargs), self.obj, self.exclusions)


def _noted_sums(sums: Any, frame: Any, keys: Any = ()) -> Any:
    """Notes a frame's sums, which are a Series or a DataFrame by column, and returns them.

    Programs often add up all columns and select one afterwards. That withdraws the other notes.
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
            """The selected sums. Those of a watched column stay noted only if they are selected."""
            if isinstance(key, str | list):
                while unselected:
                    unselected.pop().sums -= 1
                for name in summed.keys() & ([key] if isinstance(key, str) else key):
                    summed[name].sums += 1
            return super().__getitem__(key)

    return Sums(sums) if summed else sums
