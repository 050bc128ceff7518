"""Leaves the ranks that have a spare batch out of the collectives that a step's code makes.

To that code the job has only the active ranks. A spare rank acts as the one whose batch it has, and
gets the same results. The model's own collectives keep all ranks, since each may hold some weights.
"""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from accelerate.state import PartialState

from muster.huggingface._patching import overriding

# Code that moves weights even outside a module's methods, by the start of its modules' names.
_SHARDING_CODE = ("deepspeed.", "torch.distributed.")
_NOT_SHARDING_CODE = "torch.distributed.nn."


class _SpareRank(int):
    """A spare rank's number. As an index or offset it is that of the rank whose batch it has.

    But it equals no rank, so that what `if rank == 0` guards is still done once.
    """

    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        """Whether `other` is a _SpareRank too. It equals no int, so `rank == 0` holds only once."""
        return isinstance(other, _SpareRank)

    def __ne__(self, other: object) -> bool:
        """Whether `other` is anything but a _SpareRank, even an int of the same value."""
        return not self == other

    def __bool__(self) -> bool:
        """Always True, so that a rank which copies rank 0's batch is not taken for rank 0."""
        return True


class _ActiveRanks:
    """Functions of torch.distributed, by their names, for a job of only the first ranks.

    Each takes the original's arguments. A collective returns its finished Work, or None.
    """

    def __init__(self, count: int) -> None:
        """Imitates a job of only the first `count` ranks, which have batches of their own.

        Each later rank takes the number of the one whose batch it runs a copy of.
        """
        self._count, self._ranks = count, dist.get_world_size()
        self._is_spare = dist.get_rank() >= count
        self._rank = _SpareRank(dist.get_rank() % count) if self._is_spare else dist.get_rank()
        self._real = dist.distributed_c10d

    def get_world_size(self, **_: Any) -> int:
        """The count of ranks that have a batch of their own in this step."""
        return self._count

    def get_rank(self, **_: Any) -> int:
        """This rank's number or, if it runs a copy of another rank's batch, that rank's."""
        return self._rank

    def all_reduce(self, tensor: torch.Tensor, op: Any, **_: Any) -> Any:
        """As dist.all_reduce, but over only the ranks that have a batch of their own.

        It waits, and returns the finished Work.
        """
        kinds = dist.ReduceOp
        averages = op == kinds.AVG
        # A copy of another rank's value changes no minimum, maximum, AND or OR.
        if self._is_spare and op not in (kinds.MIN, kinds.MAX, kinds.BAND, kinds.BOR):
            tensor.detach().fill_(op == kinds.PRODUCT)
        work = self._real.all_reduce(tensor, kinds.SUM if averages else op, async_op=True)
        work.wait()
        if averages:
            tensor.detach().div_(self._count)
        return work

    reduce = all_reduce

    def all_gather(self, tensor_list: list[torch.Tensor], tensor: torch.Tensor, **_: Any) -> Any:
        """As dist.all_gather, but over only the ranks that have a batch of their own.

        It removes the list's further entries, and returns the finished Work.
        """
        del tensor_list[self._count :]
        # A spare rank's tensor has the shape of the one that it is a copy of.
        spares = [tensor_list[rank % self._count] for rank in range(self._count, self._ranks)]
        work = self._real.all_gather(
            [*tensor_list, *map(torch.empty_like, spares)], tensor, async_op=True
        )
        work.wait()
        return work

    def gather(self, tensor: torch.Tensor, gather_list: Any, **_: Any) -> Any:
        """As dist.gather, but over only the ranks with a batch of their own. Returns the Work."""
        parts = gather_list or [torch.empty_like(tensor) for _rank in range(self._count)]
        return self.all_gather(parts, tensor)

    def all_gather_into_tensor(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, **_: Any
    ) -> Any:
        """As dist.all_gather_into_tensor, but over only the ranks with a batch of their own.

        It shrinks an output that has room for all ranks, and returns the finished Work.
        """
        if input_tensor.numel() and output_tensor.numel() == input_tensor.numel() * self._ranks:
            rows = len(output_tensor) // self._ranks * self._count
            output_tensor.resize_(rows, *output_tensor.shape[1:])
        parts = output_tensor.view(self._count, *input_tensor.shape).unbind()
        return self.all_gather(list(parts), input_tensor)

    all_gather_single = all_gather_into_tensor

    def all_gather_object(self, object_list: list[Any], obj: Any, **_: Any) -> None:
        """As dist.all_gather_object, but keeps only those of ranks with a batch of their own."""
        gathered = [None] * self._ranks
        self._real.all_gather_object(gathered, obj)
        object_list[:] = gathered[: self._count]

    def gather_object(self, obj: Any, object_gather_list: Any, **_: Any) -> None:
        """As dist.gather_object, but keeps only those of ranks with a batch of their own."""
        self.all_gather_object(object_gather_list or [], obj)


@contextlib.contextmanager
def leaving_out_spare_ranks(active_ranks: int, accelerator: Any) -> Iterator[None]:
    """In the block, this thread's code outside the model sees a job of only the first ranks.

    It changes Accelerate's rank and count of ranks, and torch.distributed's functions under every
    name that a module outside torch has for them.
    """
    active = _ActiveRanks(active_ranks)
    names = [name for name in vars(_ActiveRanks) if name[0] != "_" and hasattr(dist, name)]
    threads = {threading.get_ident()}
    replacements = {
        id(getattr(dist, name)): _for_step_code(getattr(dist, name), getattr(active, name), threads)
        for name in names
    }
    place = {"num_processes": active_ranks, "process_index": active.get_rank()}
    with contextlib.ExitStack() as stack:
        for state in (PartialState(), accelerator.state):
            stack.enter_context(overriding(state, **place))
        for name, module in list(sys.modules.items()):
            if inspect.ismodule(module) and (module is dist or not name.startswith("torch.")):
                found = [item for item in list(vars(module).items()) if id(item[1]) in replacements]
                if found:
                    changes = {alias: replacements[id(function)] for alias, function in found}
                    stack.enter_context(overriding(module, **changes))
        stack.callback(threads.clear)  # a module that is imported in the block keeps a replacement
        yield


def _for_step_code(
    real: Callable[..., Any], replacement: Callable[..., Any], threads: set[int]
) -> Callable[..., Any]:
    """Wraps `real`, a function of torch.distributed, so that some calls go to `replacement`.

    Those are the calls on the default group that are made in one of `threads`, outside the model.
    """
    signature = inspect.signature(real)

    @functools.wraps(real)
    def choose(*positional: Any, **named: Any) -> Any:
        """Calls `replacement` on the default group in `threads`, outside the model; else `real`.

        As torch does, it returns a collective's Work only if `async_op` is set.
        """
        bound = signature.bind(*positional, **named)
        bound.apply_defaults()
        is_default_group = bound.arguments["group"] in (None, dist.group.WORLD)
        if threading.get_ident() not in threads or not is_default_group or _is_called_by_model():
            return real(*positional, **named)
        result = replacement(**bound.arguments)
        return result if bound.arguments.get("async_op", True) else None

    return choose


def _is_called_by_model() -> bool:
    """Whether a torch Module's method or a library that shards weights is among the callers.

    Accelerate's operations do not count even there, since they only ever gather samples' values.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module == "accelerate.utils.operations":
            return False
        if module.startswith(_SHARDING_CODE) and not module.startswith(_NOT_SHARDING_CODE):
            return True
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return True
    return False
