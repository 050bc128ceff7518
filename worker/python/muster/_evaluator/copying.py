"""Copies a metric for a new interpreter to run."""

import contextlib
import copy
import io
import multiprocessing.reduction
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from muster._convert import torch_tensors
from muster._convert.references import References
from muster._evaluator.earlier_results import EarlierResult
from muster._evaluator.forking import pool_arguments
from muster._evaluator.torch_modes import uses_gpu
from muster._native import ResultHandle
from muster._results.metric_forms import Function

_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


def _has_polars_threads() -> bool:
    """Whether Polars has started its pool of threads in this process."""
    for file in Path("/proc/self/task").glob("*/comm") if "polars" in sys.modules else ():
        with contextlib.suppress(OSError):
            if file.read_bytes() == b"polars-0\n":
                return True
    return False


def _packages_with_threads() -> set[str]:
    """The packages whose threads have started here, and which would wait for those in a fork."""
    jax_backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    return {*["polars"] * _has_polars_threads(), *["jax", "jaxlib"] * bool(jax_backends)}


def _package_of(value: object) -> str:
    """The name of the package that has this module, class or function, or this object's class."""
    if issubclass(type(value), ModuleType):
        return str(vars(value).get("__name__")).partition(".")[0]
    definition = value if issubclass(type(value), type | FunctionType) else type(value)
    return str(definition.__module__).partition(".")[0]


def _is_gpu_memory(value: object) -> bool:
    """Whether a value is a tensor on a GPU, or in pinned memory."""
    return torch_tensors.is_tensor(value) and (value.is_cuda or value.is_pinned())


def copy_unforkable(functions: Mapping[str, Function]) -> dict[str, bytes]:
    """Pickles the functions that refer to what a fork lacks: GPU memory, or a package's threads.

    One that cannot be pickled is left out, since it may not use all that it refers to.
    """
    tests: list[Callable[[object], bool]] = [_is_gpu_memory] if uses_gpu() else []
    if packages := _packages_with_threads():
        tests.append(lambda value: _package_of(value) in packages)
    copies = {}
    for name, function in functions.items() if tests else ():
        with contextlib.suppress(Exception):
            if any(test(each) for each in References(function).objects.values() for test in tests):
                copies[name] = dumps(function)
    return copies


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Pickles as cloudpickle does, and also results, and locks and pools as new ones."""

    def reducer_override(self, value: Any) -> Any:
        """Says how to rebuild an object, as pickle's protocol has it."""
        if type(value) in _LOCKS:
            return _LOCKS[type(value)], ()
        if type(value) is ResultHandle:
            return copy.copy, (EarlierResult(value),)
        if arguments := pool_arguments(value):
            return type(value), arguments
        return super().reducer_override(value)


def _pickle(value: object) -> bytes:
    """Pickles a value, with the code of what the script defines."""
    # A spawned child knows its script as __mp_main__, which no other process can import.
    script = sys.modules.get("__mp_main__")
    by_value = script is not None and script.__name__ == "__mp_main__"
    with contextlib.ExitStack() as stack, io.BytesIO() as file:
        if by_value and "__mp_main__" not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(script)
            stack.callback(cloudpickle.unregister_pickle_by_value, script)
        _Pickler(file).dump(value)
        return file.getvalue()


def dumps(function: Function) -> bytes:
    """Pickles a function, with the present values that it uses of the user's modules and classes.

    Such a value that cannot be pickled, as a client cannot, is left for an import to make again.
    """
    attributes = []
    for (owner, name), value in References(function).attributes.items():
        module_name = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
        if module_name not in ("__main__", "__mp_main__") and not name.startswith("__"):
            with contextlib.suppress(Exception):
                _pickle((owner, value))
                attributes.append((owner, name, value))
    return _pickle((function, attributes))


class _HostUnpickler(pickle.Unpickler):
    """Puts torch's tensors on the host, wherever they were."""

    def find_class(self, module: str, name: str) -> Any:
        """Finds a class or function by its name, as pickle's protocol has it."""
        if (module, name) != ("torch.storage", "_load_from_bytes"):
            return super().find_class(module, name)
        load = super().find_class("torch", "load")
        return lambda stored: load(io.BytesIO(stored), map_location="cpu", weights_only=False)


def _load_on_gpu_or_host(pickled: bytes, notes: list[str]) -> Any:
    """Unpickles a value, with its tensors on the host if a GPU will not take them."""
    try:
        return _load_script_code(pickled)
    except RuntimeError as error:
        if "CUDA" not in str(error):
            raise
        cause = str(error).partition("\n")[0]
    notes.append(
        f"Its GPU tensors were put on the host, since its process could not use the GPU "
        f"({cause}); leave room there, or have it compute on the host"
    )
    return _HostUnpickler(io.BytesIO(pickled)).load()


def loads(pickled: bytes, notes: list[str]) -> Function:
    """In a new interpreter: restores the function that `dumps` pickled.

    If a GPU will not take its tensors, as when training has filled it, they all go on the host.
    It then adds that to `notes`, to be shown if the function fails.
    """
    loaded: tuple[Function, list[tuple[object, str, object]]] = _load_on_gpu_or_host(pickled, notes)
    function, attributes = loaded
    for owner, name, value in attributes:
        if vars(owner).get(name, attributes) is not value:
            setattr(owner, name, value)
    return function


def _load_script_code(pickled: bytes) -> Any:
    """Unpickles a value. This process, which has no script, then sends pools the script's code."""
    pickler: Any = multiprocessing.reduction.ForkingPickler
    pickler.reducer_override = _reduce_by_value
    return pickle.loads(pickled)


def _reduce_by_value(_: object, value: object) -> Any:
    """For multiprocessing's pickler: sends the script's functions and classes with their code."""
    is_code = isinstance(value, type | FunctionType)
    if is_code and value.__module__ in ("__main__", "__mp_main__"):
        return _load_script_code, (cloudpickle.dumps(value),)
    return NotImplemented
