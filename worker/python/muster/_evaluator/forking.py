"""Forks a rank, and makes the fork safe to run a metric in while the rank goes on."""

import concurrent.futures
import contextlib
import ctypes
import functools
import gc
import multiprocessing.forkserver
import multiprocessing.pool
import os
import re
import signal
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

from muster._base.messages import can_write_to, flush_output
from muster._convert.references import References
from muster._convert.torch_tensors import is_tensor
from muster._native import die_with_parent, reserve_standard_descriptors

JOB_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
NO_THREAD_STATUS = 76  # of a process in which follow_parent fails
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
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)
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


def follow_parent(pid: int) -> None:
    """Has this process die with its parent, or exits now if there is no thread to see to that."""
    try:
        die_with_parent(pid)
    except OSError:
        os._exit(NO_THREAD_STATUS)


def _stop_openmp_threads() -> None:
    """Ends this thread's idle GNU OpenMP threads, which a fork would wait for. They restart on use.

    torch and scikit-learn each bring a copy of that library.
    """
    for path in set(re.findall(rb"/.*/libgomp[^/\n]*", Path("/proc/self/maps").read_bytes())):
        with contextlib.suppress(OSError, AttributeError):  # it is older than GCC 9
            ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _handle_job_signals(handler: Any) -> None:
    """Sets the handler of the signals that a scheduler sends to a job."""
    for number in JOB_SIGNALS:
        signal.signal(number, handler)


def ignore_job_signals() -> None:
    """Ignores a scheduler's signals here, but not in child processes, which a pool ends by one."""
    _handle_job_signals(lambda *_: None)  # SIG_IGN would outlast an exec
    block = functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, JOB_SIGNALS)
    unblock = functools.partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, JOB_SIGNALS)
    os.register_at_fork(after_in_child=lambda: _handle_job_signals(signal.SIG_DFL))
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=unblock)
    unblock()


def defer_job_signals() -> None:
    """Blocks a scheduler's signals, also across an exec, until `ignore_job_signals`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)


def reopen_output() -> None:
    """Makes a new sys.stdout and sys.stderr, on /dev/null in place of one that does not work.

    So what a metric prints neither fails it, nor lands in a file that has taken a stream's number.
    """
    reserve_standard_descriptors()
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        _replaced.append(old := getattr(sys, name))
        works = old is not None and can_write_to(descriptor)
        file = descriptor if works else os.devnull
        stream = open(file, "w", 1, errors="backslashreplace", closefd=not works)  # noqa: SIM115
        setattr(sys, name, stream)


def separate_from_rank() -> None:
    """In a fork: stops using the rank's output buffers and helper processes."""
    gc.freeze()  # a collection would copy the rank's pages, and finalize its garbage again
    reopen_output()  # another thread may hold the streams' locks
    vars(threading)["_SHUTTING_DOWN"] = False  # the rank may have forked in an exit handler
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
        if sys.version_info >= (3, 14):
            context = value._create_worker_context()
            return value._max_workers, "", context.initializer, context.initargs
        return value._max_workers, "", value._initializer, value._initargs
    if kind is concurrent.futures.ProcessPoolExecutor:
        return value._max_workers, value._mp_context, value._initializer, value._initargs
    if kind is multiprocessing.pool.ThreadPool:
        return value._processes, value._initializer, value._initargs
    if kind is multiprocessing.pool.Pool:
        initializer = value._initializer, value._initargs
        return value._processes, *initializer, value._maxtasksperchild, value._ctx
    return None


def restart_pools(objects: list[Any]) -> None:
    """In a fork: gives each pool and DataLoader among `objects` workers other than the rank's."""
    torch_data = sys.modules.get("torch.utils.data")
    for value in objects:
        if arguments := pool_arguments(value):
            _replaced.append(vars(value).copy())
            value.__init__(*arguments)
        elif torch_data and issubclass(type(value), torch_data.DataLoader):
            _replaced.append(vars(value).copy())
            vars(value)["_iterator"] = None  # which has any persistent workers


def clone_shared_tensors(functions: object) -> list[tuple[Any, Any]]:
    """Pairs each tensor in shared memory that the functions refer to with a private clone.

    A fork would see the rank's later changes to such a tensor.
    """
    if b"/dev/shm/torch_" not in Path("/proc/self/maps").read_bytes():
        return []
    tensors = filter(is_tensor, References(functions).objects.values())
    dense = (each for each in tensors if each.is_cpu and str(each.layout) == "torch.strided")
    return [(each, each.detach().clone()) for each in dense if each.is_shared()]
