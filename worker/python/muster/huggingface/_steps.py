"""Deals the batches that one process would run to the ranks, a step at a time.

No batch is filled up with other samples, since that would change its loss. A rank for which a step
has no batch is given a copy of another rank's: a spare batch.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

NO_DIGEST = "none"  # of a pass with no indices, which must be so on all ranks


class Layout(NamedTuple):
    """This process's place among the ranks."""

    rank: int
    ranks: int
    replicas: int = 1  # how many adjacent ranks run the same batch, as under tensor parallelism

    @property
    def width(self) -> int:
        """The count of different batches that the ranks can run at once."""
        return self.ranks // self.replicas


class Batch(NamedTuple):
    """One of the batches that a single process would run."""

    number: int  # unique, and rising in that process's order
    samples: int
    content: Any  # the inputs, or what to make them from


class Step(NamedTuple):
    """One step of all ranks, as one of them sees it."""

    batch: Batch  # this rank's
    is_spare: bool  # whether another rank reports this batch's outputs
    reporters: list[int]  # for each different batch in order, the rank that reports its outputs
    active_ranks: int  # the ranks from this one on have copies of the batches of those before
    total_samples: int  # in the different batches
    digest: str = NO_DIGEST  # of the dataset and the sampler's indices; all ranks must agree

    def with_content(self, content: Any) -> "Step":
        """A copy of the step in which this rank's batch has that content."""
        return self._replace(batch=self.batch._replace(content=content))


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields the items in lists of `size`, of which the last may be shorter."""
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def deal(batches: Iterable[Batch], layout: Layout, same_sizes: bool) -> Iterator[Step]:
    """Shares the batches out among the ranks, and yields this rank's part of each step.

    Every rank gets equally many steps: one with no batch left gets a copy of another's. With
    `same_sizes`, a short batch gets a step of its own, so that the tensors of a collective have the
    same shape on all ranks.
    """
    for at_once in chunks(batches, layout.width):
        for _, equals in itertools.groupby(at_once, lambda batch: same_sizes and batch.samples):
            yield _make_step(list(equals), layout)


def _make_step(group: Sequence[Batch], layout: Layout) -> Step:
    """Assigns a group of batches to the ranks for one step, and returns this rank's view of it.

    The first ranks each run a batch and push its outputs, and the others run copies. Adjacent ranks
    that always run the same batch, as under tensor parallelism, count as one.
    """
    reporters = [place * layout.replicas for place in range(len(group))]
    return Step(
        batch=group[layout.rank // layout.replicas % len(group)],
        is_spare=layout.rank not in reporters,
        reporters=reporters,
        active_ranks=len(group) * layout.replicas,
        total_samples=sum(batch.samples for batch in group),
    )


def count_replicas(values: Sequence[object]) -> int:
    """How many adjacent ranks share each value, given one for each rank; 1 if that varies."""
    runs = {len(list(run)) for _, run in itertools.groupby(values)}
    return runs.pop() if len(runs) == 1 else 1
