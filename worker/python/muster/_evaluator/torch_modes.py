"""Reads torch's seeds, modes and switches, as calls that set them in a new interpreter."""

import contextlib
import functools
import operator
import re
import sys
from collections.abc import Callable
from typing import Any

# What torch._C's setters have in their names if they choose a kernel or a precision.
_SWITCH = r"_set_.*(cudnn|blas|mkldnn|onednn|miopen|nnpack|sdp|determin|precision|backend|qengine)"
# A backend's precision comes before that of its operations, which inherit it.
_PRECISIONS = [("generic", "all")] + [
    (backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "conv", "rnn", "matmul")
]

_entered: list[object] = []  # a mode ends when its context manager is freed


def uses_gpu() -> bool:
    """Whether torch has started CUDA in this process."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_initialized())


@functools.cache
def _switches() -> list[tuple[str, str, tuple[str, ...]]]:
    """The setter and getter in torch._C of each switch, and the arguments that select it."""
    names = dir(sys.modules["torch"]._C)
    switches: list[tuple[str, str, tuple[str, ...]]] = [
        (name, re.sub(r"sdp_use_(.*)", r"\1_sdp_enabled", name.replace("_set", "_get", 1)), ())
        for name in names
        if re.match(_SWITCH, name)
    ]
    accessors = "_set_fp32_precision_setter", "_get_fp32_precision_getter"
    switches += [(*accessors, key) for key in _PRECISIONS]  # last, since older switches set them
    return [switch for switch in switches if switch[1] in names]


def current() -> list[Callable[[], object]]:
    """The calls that give another process this thread's state of torch, if that is imported."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    calls: list[Callable[[], object]] = []

    def add(path: str, *arguments: object, **options: object) -> None:
        """Adds a call of one of torch's functions."""
        calls.append(functools.partial(_call, path, *arguments, **options))

    for setter, getter, key in _switches():
        with contextlib.suppress(RuntimeError):  # newer switches have replaced it
            value = getattr(torch._C, getter)(*key)
            calls.append(functools.partial(_set_switch, setter, getter, key, value))
    if torch.is_deterministic_algorithms_warn_only_enabled():
        is_on = torch.are_deterministic_algorithms_enabled()
        add("_C._set_deterministic_algorithms", is_on, warn_only=True)
    add("manual_seed", torch.initial_seed())  # also of GPUs that are not yet in use
    add("set_rng_state", torch.get_rng_state())
    if uses_gpu():
        calls.append(functools.partial(_set_gpu, torch.cuda.current_device()))
        add("cuda.set_rng_state_all", torch.cuda.get_rng_state_all())
    if torch.is_inference_mode_enabled():
        calls.append(_enter_inference_mode)
    add("set_grad_enabled", torch.is_grad_enabled())
    add("set_anomaly_enabled", torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
    add("set_default_dtype", torch.get_default_dtype())
    add("set_printoptions", **vars(torch._tensor_str.PRINT_OPTS))
    add("set_num_threads", torch.get_num_threads())
    add("set_flush_denormal", sys.float_info.min / 2 == 0)
    if hasattr(torch, "get_autocast_dtype"):
        for device in ("cpu", "cuda"):
            add("set_autocast_enabled", device, torch.is_autocast_enabled(device))
            add("set_autocast_dtype", device, torch.get_autocast_dtype(device))
    else:  # before torch 2.4
        add("set_autocast_enabled", torch.is_autocast_enabled())
        add("set_autocast_gpu_dtype", torch.get_autocast_gpu_dtype())
        add("set_autocast_cpu_enabled", torch.is_autocast_cpu_enabled())
        add("set_autocast_cpu_dtype", torch.get_autocast_cpu_dtype())
    if hasattr(torch, "get_default_device") and torch.get_default_device().type != "cpu":
        add("set_default_device", torch.get_default_device())
    return calls


def _call(path: str, *arguments: object, **options: object) -> Any:
    """Calls the function with this path in torch."""
    return operator.attrgetter(path)(sys.modules["torch"])(*arguments, **options)


def _set_gpu(ordinal: int) -> None:
    """Makes a GPU current, even one with no room for a context, which a metric may not need."""
    try:
        _call("cuda.set_device", ordinal)
    except RuntimeError:
        _call("cuda._maybe_exchange_device", ordinal)


def _set_switch(setter: str, getter: str, key: tuple[str, ...], value: object) -> None:
    """Sets a switch unless it has that value, since setting one may also change others."""
    with contextlib.suppress(RuntimeError):
        if _call(f"_C.{getter}", *key) == value:
            return
    _call(f"_C.{setter}", *key, *(value if isinstance(value, tuple) else [value]))


def _enter_inference_mode() -> None:
    """Turns inference mode on for good in this thread."""
    mode = _call("inference_mode")
    mode.__enter__()
    _entered.append(mode)
