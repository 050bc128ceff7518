"""The loader that Trainer's loop is given in place of its own."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

from muster import Unsupported
from muster.huggingface._loaders import read_steps
from muster.huggingface._patching import overriding
from muster.huggingface._spare_ranks import leaving_out_spare_ranks
from muster.huggingface._spare_requests import SpareRequests, count_collectives
from muster.huggingface._steps import NO_DIGEST, Step

_ENDED_EARLY = (
    "the evaluation's only collective was in the step that the loader's length makes the last, so "
    "it missed the short batch, which has a step of its own after that; find the last step by "
    "accelerator.gradient_state.end_of_dataloader"
)


class Pass:
    """Yields this rank's inputs for one pass over a loader, and has that loader's attributes.

    A rank with no batch for a step gets a spare: a copy of another rank's. It runs that only if
    this step or an earlier one makes collective calls, or if one has read `end_of_dataloader`.
    """

    remainder = 0  # which tells Accelerate's gather_for_metrics that there is nothing to cut off

    def __init__(
        self,
        loader: Any,
        trainer: Any,
        name: str,
        after_step: Callable[[Step, bool], None] | None,
    ) -> None:
        """Wraps an evaluation loader for the trainer's loop, and reads nothing from it yet.

        `name` keys this evaluation's messages between the ranks: it is the same on all, and new.
        `after_step` is called after every step, even one that this rank skips, with the step and
        whether it is the last.
        """
        self._loader, self._accelerator, self._after_step = loader, trainer.accelerator, after_step
        self._names = (f"{name}/{attempt}" for attempt in itertools.count())
        self._timeout = trainer.args.ddp_timeout
        self._batches: Generator[Any, None, None] | None = None
        self._is_last_step = self._is_end_watched = False
        self._steps_with_collectives: set[int] = set()  # the indices of the first two
        self.step: Step | None = None  # the one that is being run
        self.makes_collectives = False  # whether a step has made one, or may have
        self.digest = NO_DIGEST  # as for Step
        self.total_samples = 0  # over all ranks, so far
        self.total_batches: int | None = None  # over all ranks, once the pass has ended

    def __getattr__(self, name: str) -> Any:
        """The loader's attribute of that name."""
        return getattr(object.__getattribute__(self, "_loader"), name)

    def __len__(self) -> int:
        """The loader's count of steps, for progress bars. The pass may differ at its end."""
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        """Returns an iterator of this rank's batches, after closing any earlier one."""
        self.close()
        self._batches = self._run(SpareRequests(next(self._names), self._timeout))
        return self._batches

    def close(self) -> None:
        """Ends a pass that was left in mid-step, which undoes its changes to other libraries."""
        if self._batches is not None:
            self._batches.close()

    @property
    def end_of_dataloader(self) -> bool:
        """Whether this is the last step, as Accelerate's loaders say.

        Code that reads it may gather what it has kept, which must be as much on every rank. So from
        then on, a rank with no batch of its own in a step runs a copy of another rank's.
        """
        self._is_end_watched = True
        return self._is_last_step

    def _run(self, requests: SpareRequests) -> Generator[Any, None, None]:
        """Yields the inputs of each step that this rank must run, and counts all ranks' batches.

        Through `requests`, rank 0 tells a rank with no batch of its own whether to run a copy of
        another's. After each step, run or skipped, it calls the `after_step` callback.
        """
        self.total_samples, batches = 0, 0
        steps = itertools.chain(read_steps(self._loader, self._accelerator), [None])
        try:
            for index, (step, following) in enumerate(itertools.pairwise(steps)):
                assert step is not None
                self._is_last_step = following is None
                self.total_samples += step.total_samples
                batches += len(step.reporters)
                self.digest = step.digest
                yield from self._run_step(step, index, requests)
                if self._after_step:
                    self._after_step(step, self._is_last_step)
        finally:
            if self._accelerator.process_index == 0 and self._accelerator.num_processes > 1:
                requests.release()
        self.total_batches = batches

    def _run_step(self, step: Step, index: int, requests: SpareRequests) -> Iterator[Any]:
        """Yields the inputs of step `index`, unless they copy another rank's and are not needed.

        A copy is needed only to join in collectives, as rank 0 says through `requests`. During the
        yield, `self.step` is `step`, and this object is Accelerate's active loader. Raises
        Unsupported if the evaluation's only collective came before its last step, and so missed
        that batch.
        """
        accelerator, before = self._accelerator, count_collectives()
        # Replicas share a model, whose collectives may bypass torch.distributed.
        self.makes_collectives |= before is None or step.active_ranks > len(step.reporters)
        has_spares = step.active_ranks < accelerator.num_processes
        with contextlib.ExitStack() as stack:
            if has_spares and not (self.makes_collectives or self._is_end_watched):
                if step.is_spare and not requests.is_needed(index):
                    return
                if accelerator.process_index == 0:
                    stack.enter_context(requests.answering(index))
            stack.enter_context(overriding(self, step=step))
            accelerator.gradient_state._add_dataloader(self)
            stack.callback(accelerator.gradient_state._remove_dataloader, self)
            if has_spares:
                stack.enter_context(self._hiding_spares(step, is_first=index == 0))
            yield step.batch.content
        if count_collectives() != before:
            self.makes_collectives = True
            if len(self._steps_with_collectives) < 2:
                self._steps_with_collectives.add(index)
        elif self._is_last_step and self._has_counted_to_the_end(index):
            raise Unsupported(_ENDED_EARLY)

    def _has_counted_to_the_end(self, last: int) -> bool:
        """Whether only the step before the last, whose index is `last`, has made collectives.

        That step must also be the last by the loader's length. The code then seems to have counted
        steps to find the end, and missed the extra step of a short batch.
        """
        with contextlib.suppress(TypeError):  # it has no length
            return self._steps_with_collectives == {last - 1} and len(self._loader) == last
        return False

    def _hiding_spares(self, step: Step, is_first: bool) -> contextlib.AbstractContextManager[None]:
        """A context manager in which collectives leave out ranks that have only a copied batch.

        If this is not the first step and earlier ones made no collectives, this one's may carry
        what each rank has kept from those. Then only `gather_for_metrics`, which is for the step's
        own samples, leaves any rank out.
        """
        accelerator = self._accelerator
        if is_first or self.makes_collectives:
            return leaving_out_spare_ranks(step.active_ranks, accelerator)
        gather = accelerator.gather_for_metrics

        def gather_active(*values: Any, **named: Any) -> Any:
            """Gathers the values of the ranks that have batches of their own."""
            with leaving_out_spare_ranks(step.active_ranks, accelerator):
                return gather(*values, **named)

        return overriding(accelerator, gather_for_metrics=gather_active)
