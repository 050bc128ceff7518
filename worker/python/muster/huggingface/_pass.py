"""The loader that Trainer's loop is given in place of its own."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch.distributed as dist

from muster.huggingface._loaders import read_steps
from muster.huggingface._patching import overriding
from muster.huggingface._spare_ranks import leaving_out_spare_ranks
from muster.huggingface._steps import Step


class Pass:
    """Yields this rank's inputs for one pass over a loader, and has that loader's attributes.

    A rank with no batch for a step gets a spare: a copy of another rank's. It skips that if the
    earlier steps made no collective calls and never read `end_of_dataloader`.
    """

    remainder = 0  # which tells Accelerate's gather_for_metrics that there is nothing to cut off

    def __init__(
        self, loader: Any, accelerator: Any, after_step: Callable[[Step, bool], None] | None
    ) -> None:
        """Reads nothing yet. `after_step` gets every step, run or not, and whether it is last."""
        self._loader, self._accelerator, self._after_step = loader, accelerator, after_step
        self._batches: Generator[Any, None, None] | None = None
        self._is_last_step = self._is_end_watched = False
        self.step: Step | None = None  # the one that is being run
        self.makes_collectives = True  # until the first step shows otherwise
        self.reporters: set[int] = set()  # the ranks that have had a batch of their own
        self.checksum = 0  # as for Step
        self.total_samples = 0  # over all ranks, so far
        self.total_batches: int | None = None  # over all ranks, once the pass has ended

    def __getattr__(self, name: str) -> Any:
        """The loader's attribute of that name."""
        return getattr(object.__getattribute__(self, "_loader"), name)

    def __len__(self) -> int:
        """The loader's count of steps, for progress bars. The pass may differ at its end."""
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        """Begins the pass, and ends any earlier one."""
        self.close()
        self._batches = self._run()
        return self._batches

    def close(self) -> None:
        """Ends a pass that was left in mid-step, which undoes its changes to other libraries."""
        if self._batches is not None:
            self._batches.close()

    @property
    def end_of_dataloader(self) -> bool:
        """Whether this is the last step. Once it has been read, this rank runs every spare batch.

        Code that reads it may make a collective call in the last step, which needs all ranks.
        """
        self._is_end_watched = True
        return self._is_last_step

    def _run(self) -> Generator[Any, None, None]:
        """Yields the inputs of each step that this rank must run, and counts all ranks' batches.

        After each step, run or skipped, it updates `makes_collectives` and calls `after_step`.
        """
        self.total_samples, batches = 0, 0
        steps = itertools.chain(read_steps(self._loader, self._accelerator), [None])
        for index, (step, following) in enumerate(itertools.pairwise(steps)):
            assert step is not None
            self._is_last_step = following is None
            self.total_samples += step.total_samples
            batches += len(step.reporters)
            self.reporters.update(step.reporters)
            self.checksum = step.checksum
            # Replicas share a model, whose collectives may bypass torch.distributed.
            has_replicas = step.active_ranks > len(step.reporters)
            before = _count_collectives()
            if self.makes_collectives or self._is_end_watched or not step.is_spare:
                with self._running(step):
                    yield step.batch.content
            has_made_some = has_replicas or before is None or _count_collectives() != before
            self.makes_collectives = has_made_some or (index > 0 and self.makes_collectives)
            if self._after_step:
                self._after_step(step, self._is_last_step)
        self.total_batches = batches

    @contextlib.contextmanager
    def _running(self, step: Step) -> Iterator[None]:
        """In the block, `self.step` is `step`, and this pass is Accelerate's active loader.

        If steps make collective calls, the ranks that only have a spare batch are left out of them.
        """
        accelerator = self._accelerator
        with contextlib.ExitStack() as stack:
            stack.enter_context(overriding(self, step=step))
            accelerator.gradient_state._add_dataloader(self)
            stack.callback(accelerator.gradient_state._remove_dataloader, self)
            if self.makes_collectives and step.active_ranks < accelerator.num_processes:
                stack.enter_context(leaving_out_spare_ranks(step.active_ranks, accelerator))
            yield


def _count_collectives() -> int | None:
    """How many collectives this process has begun in all its groups, or None if that is unknown."""
    if not dist.is_initialized():
        return None
    try:
        groups: Any = dist.distributed_c10d._world.pg_map
        return sum(group._get_sequence_number_for_group() for group in groups)
    except RuntimeError:  # the backend does not number them, as MPI does not
        return None
