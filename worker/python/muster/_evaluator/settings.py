"""Carries a rank's settings of Python and of libraries to a new interpreter.

A library gets its settings when the metric imports it, so none is imported for their sake.
"""

import contextlib
import contextvars
import decimal
import importlib
import locale
import logging
import os
import pickle
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from muster._convert.references import is_library_file
from muster._evaluator import assignments, torch_modes

Call = tuple[str, Callable[[], object]]  # a module's name, and what restores one of its settings
_Pickled = dict[str, list[bytes]]  # calls, by the module's name

_is_deferred = contextvars.ContextVar("is_deferred", default=False)


class Settings(NamedTuple):
    """All that `restoring` needs."""

    options: _Pickled  # which unpickling the metric may need
    modes: _Pickled  # which unpickling it would change, or must not see
    filters: list[tuple[Any, ...]]  # of warnings, with the names of their classes
    modules: set[str]  # those that the rank has imported


def read_in_rank() -> list[Call]:
    """The settings that a fork cannot read: it reseeds `random`, and has no GPU."""
    calls: list[Call] = [("random", partial(_set_random_state, random.getstate()))]
    return calls + [("torch", call) for call in torch_modes.current()]


def gather(from_rank: list[Call]) -> Settings:
    """The settings of this rank or fork of one, with those that `read_in_rank` returned."""
    filters = [(*each[:2], _name_of(each[2]), *each[3:]) for each in warnings.filters]
    modes: list[Call] = [
        *from_rank,
        ("numpy", partial(_set_numpy_state, np.random.get_state(legacy=False))),
        ("numpy", partial(np.seterr, **np.geterr())),
        ("numpy", partial(np.set_printoptions, **np.get_printoptions())),
        ("decimal", partial(decimal.setcontext, decimal.getcontext())),
        ("locale", partial(locale.setlocale, locale.LC_ALL, locale.setlocale(locale.LC_ALL))),
        ("sys", partial(sys.setrecursionlimit, sys.getrecursionlimit())),
        *_log_levels(),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        modes += [(each[0], partial(assignments.assign, *each)) for each in assignments.find()]
        return Settings(_pickle(_options()), _pickle(modes), filters, set(sys.modules))


def _options() -> Iterator[Call]:
    """All options of the libraries that have a registry of them."""
    if sklearn := sys.modules.get("sklearn"):
        yield "sklearn", partial(sklearn.set_config, **sklearn.get_config())
    if jax := sys.modules.get("jax"):
        for name, value in jax.config.values.items():
            yield "jax", partial(_set_jax_option, name, value)
    if pandas := sys.modules.get("pandas"):
        for name in pandas._config.config._registered_options:
            yield "pandas", partial(_set_pandas_option, name, pandas.get_option(name))


def _log_levels() -> Iterator[Call]:
    """Each logger's level, for after the import of the module of its name, which may set one."""
    yield "logging", partial(logging.disable, logging.root.manager.disable)
    for name, logger in [("", logging.root), *logging.root.manager.loggerDict.items()]:
        if isinstance(logger, logging.Logger) and logger.level:
            module = name if name in sys.modules else "logging"
            yield module, partial(_set_log_level, name, logger.level)


def _set_log_level(name: str, level: int) -> None:
    """Sets the level of the logger with this name."""
    logging.getLogger(name).setLevel(level)


def _pickle(calls: Iterable[Call]) -> _Pickled:
    """Pickles each call that can be, alone, since unpickling it may import its module."""
    pickled: _Pickled = {}
    for module, call in calls:
        with contextlib.suppress(Exception):
            pickled.setdefault(module, []).append(cloudpickle.dumps(call))
    return pickled


def _set_random_state(state: Any) -> None:
    """Seeds `random`. Its own method would be pickled with a copy of the generator."""
    random.setstate(state)


def _set_numpy_state(state: Any) -> None:
    """Seeds NumPy. Its own method would be pickled with a copy of the generator."""
    np.random.set_state(state)


def _set_jax_option(name: str, value: object) -> None:
    """Sets an option of JAX, or the variable that it reads when a later import defines that."""
    config = sys.modules["jax"].config
    if name not in config.values:
        os.environ.update({} if value is None else {name.upper(): str(value)})
    elif config.values[name] != value:
        config.update(name, value)


def _set_pandas_option(name: str, value: object) -> None:
    """Sets an option of pandas, unless it has that value, or another library defines it."""
    pandas = sys.modules["pandas"]
    if name in pandas._config.config._registered_options and pandas.get_option(name) != value:
        pandas.set_option(name, value)


def _name_of(category: Any) -> set[tuple[str, str]]:
    """The module and name of a warning's class, or of each in a tuple."""
    classes = category if isinstance(category, tuple) else (category,)
    return {(re.sub("^__mp_", "__", each.__module__), each.__name__) for each in classes}


class _NamedCategory(type):
    """Stands in a filter for a class of warnings whose module may not have been imported."""

    names: set[tuple[str, str]]

    def __subclasscheck__(cls, category: type) -> bool:
        """Whether a class is the named one, or derives from it."""
        return bool(cls.names & _name_of(category.__mro__))


def _set_filters(filters: list[tuple[Any, ...]]) -> None:
    """Replaces the warnings filters."""
    warnings.resetwarnings()
    for action, message, names, module, line in filters:
        category = _NamedCategory("Category", (Warning,), {"names": names})
        vars(warnings)["filters"].append((action, message, category, module, line))


@contextlib.contextmanager
def restoring(settings: Settings) -> Iterator[None]:
    """In a new interpreter: restores the options before the block, and all settings after it.

    A module that has not been imported by then gets them when it is.
    """
    pending = settings.options
    # A finder of sys.meta_path would have to replace each module's loader to see an import end.
    machinery = vars(importlib)["_bootstrap"]
    machinery._load_unlocked = partial(
        _load_module, machinery._load_unlocked, settings.modules, pending
    )
    with _restoring_after(pending):
        _restore_imported(pending)
        yield
    with _restoring_after(pending):
        for module, calls in settings.modes.items():
            pending.setdefault(module, []).extend(calls)
    _set_filters(settings.filters)


def _load_module(
    load: Callable[[ModuleSpec], object], ranks: set[str], pending: _Pickled, spec: ModuleSpec
) -> object:
    """Imports a module with `load`, and then restores settings if `ranks` has it too.

    Those wait for the outermost library, since a script sets values after its import statement.
    """
    if _is_deferred.get() or spec.name not in ranks:
        return load(spec)
    is_library = is_library_file(str(spec.origin))
    with assignments.preserving(), _restoring_after(pending), _deferring(is_library):
        return load(spec)


@contextlib.contextmanager
def _deferring(is_deferred: bool = True) -> Iterator[None]:
    """Keeps this thread's imports in the block from restoring settings."""
    token = _is_deferred.set(is_deferred)
    try:
        yield
    finally:
        _is_deferred.reset(token)


@contextlib.contextmanager
def _restoring_after(pending: _Pickled) -> Iterator[None]:
    """Restores settings after a block of imports, again if it did, as a user's module may set some.

    It drops the block's warnings and new filters, which the rank has already had.
    """
    before = pending.copy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
        pending.update(before | pending)
        _restore_imported(pending)


def _restore_imported(pending: _Pickled) -> None:
    """Makes, and removes from `pending`, the calls of the modules whose import is complete."""
    with _deferring():
        while names := list(filter(_is_imported, list(pending))):  # a call may import more
            for name in names:
                for call in pending.pop(name, ()):
                    pickle.loads(call)()


def _is_imported(name: str) -> bool:
    """Whether a module's import is complete."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return name in sys.modules and not getattr(spec, "_initializing", False)
