"""Forks a rank, and makes the fork safe to run a metric in while the rank goes on."""

import concurrent.futures
import contextlib
import ctypes
import fcntl
import functools
import gc
import multiprocessing.forkserver
import multiprocessing.pool
import os
import re
import signal
import stat
import sys
import warnings
from pathlib import Path
from typing import Any

from muster._base.messages import flush_output
from muster._convert.references import References
from muster._convert.torch_tensors import is_tensor

_JOB_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_OMP_PAUSE_SOFT = 1
_FORK_WARNING = r".*multi-?threaded.*fork|os\.fork.*multi-?threaded"

# The rank's objects that a fork has replaced. Freeing one would flush or stop what the rank uses.
_replaced: list[object] = []


def fork() -> int:
    """As os.fork, but quiet, and the child begins a session of its own and can use OpenMP.

    The child ignores the signals that a scheduler sends to every process of a job, since the rank
    decides whether those are the end.
    """
    flush_output()
    _stop_openmp_threads()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
    try:
        # Python and JAX warn that a fork may deadlock, which Muster detects.
        warnings.filterwarnings("ignore", _FORK_WARNING, module=__name__)
        pid = os.fork()
        if pid == 0:
            warnings.filterwarnings("ignore", _FORK_WARNING)
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _handle_job_signals(lambda *_: None)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid


def _stop_openmp_threads() -> None:
    """Ends this thread's idle GNU OpenMP threads, which a fork would wait for. They restart on use.

    torch and scikit-learn each bring a copy of that library.
    """
    for path in set(re.findall(rb"/.*/libgomp[^/\n]*", Path("/proc/self/maps").read_bytes())):
        with contextlib.suppress(OSError, AttributeError):  # it is older than GCC 9
            ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _handle_job_signals(handler: Any) -> None:
    """Sets the handler of the signals that a scheduler sends to a job."""
    for number in _JOB_SIGNALS:
        signal.signal(number, handler)


def ignore_job_signals() -> None:
    """Ignores a scheduler's signals here, but not in child processes, which a pool ends by one."""
    _handle_job_signals(lambda *_: None)  # SIG_IGN would outlast an exec
    block = functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, _JOB_SIGNALS)
    unblock = functools.partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, _JOB_SIGNALS)
    os.register_at_fork(after_in_child=lambda: _handle_job_signals(signal.SIG_DFL))
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=unblock)
    unblock()


def defer_job_signals() -> None:
    """Blocks a scheduler's signals, also across an exec, until `ignore_job_signals`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)


def separate_from_rank() -> None:
    """In a fork: stops using the rank's output buffers and helper processes."""
    gc.freeze()  # a collection would copy the rank's pages, and finalize its garbage again
    for name, descriptor in (("stdout", 1), ("stderr", 2)):  # another thread may hold their locks
        _replaced.append(getattr(sys, name))
        setattr(sys, name, None)
        with contextlib.suppress(OSError):
            stream = open(descriptor, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
            setattr(sys, name, stream)

    vars(multiprocessing.current_process())["_config"]["daemon"] = False  # so it may have children
    vars(multiprocessing.forkserver)["_forkserver"].__init__()
    for name in ("joblib.externals.loky.reusable_executor", "loky.reusable_executor"):
        if module := sys.modules.get(name):
            _replaced.append(module._executor)
            vars(module)["_executor"] = None


def pool_arguments(value: Any) -> tuple[Any, ...] | None:
    """The arguments that make a new pool like `value`, or None if that is no standard pool."""
    kind = type(value)
    if kind is concurrent.futures.ThreadPoolExecutor:
        state = vars(value)
        return value._max_workers, "", state.get("_initializer"), state.get("_initargs", ())
    if kind is concurrent.futures.ProcessPoolExecutor:
        return value._max_workers, value._mp_context, value._initializer, value._initargs
    if kind is multiprocessing.pool.ThreadPool:
        return value._processes, value._initializer, value._initargs
    if kind is multiprocessing.pool.Pool:
        initializer = value._initializer, value._initargs
        return value._processes, *initializer, value._maxtasksperchild, value._ctx
    return None


def restart_pools(objects: list[Any]) -> None:
    """In a fork: gives each pool among `objects` workers of its own, in place of the rank's."""
    for value in objects:
        if arguments := pool_arguments(value):
            _replaced.append(vars(value).copy())
            value.__init__(*arguments)


def clone_shared_tensors(functions: object) -> list[tuple[Any, Any]]:
    """Pairs each tensor in shared memory that the functions refer to with a private clone.

    A fork would see the rank's later changes to such a tensor.
    """
    if b"/dev/shm/torch_" not in Path("/proc/self/maps").read_bytes():
        return []
    tensors = filter(is_tensor, References(functions).objects.values())
    dense = (each for each in tensors if each.is_cpu and str(each.layout) == "torch.strided")
    return [(each, each.detach().clone()) for each in dense if each.is_shared()]


def read_positions() -> dict[int, int]:
    """The position in each regular file that this process has open to read only, by descriptor."""
    positions = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if mode == os.O_RDONLY and stat.S_ISREG(os.fstat(descriptor).st_mode):
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def reopen_files(positions: dict[int, int]) -> None:
    """In a fork: opens the files of `read_positions` anew, so that reading moves no one else's."""
    for descriptor, position in positions.items():
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{descriptor}", "rb", 0) as file:
            file.seek(position)
            os.dup2(file.fileno(), descriptor, os.get_inheritable(descriptor))
