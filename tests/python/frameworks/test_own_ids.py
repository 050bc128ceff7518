"""With the user's own ids, real samplers' repeats and real models' rounding are no conflicts."""

import itertools

import pytest
import torch
from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import BatchSampler, DistributedSampler

import muster


@pytest.fixture(autouse=True)
def aggregator():
    with muster.serve():
        yield


def result_of(pushes_by_rank, **options):
    """Plays each rank in turn, in this process."""
    ranks = len(pushes_by_rank)
    options |= {"world_size": 4, "ranks": ranks}
    datasets = [muster.open(f"of {ranks}", rank=rank, **options) for rank in range(ranks)]
    for out, pushes in zip(datasets, pushes_by_rank, strict=True):
        with out:
            for push in pushes:
                out.push(push)
    return out.result()


def distributed(samples, size, ranks, rank):
    return BatchSampler(DistributedSampler(range(samples), ranks, rank), size, False)


def accelerate(samples, size, ranks, rank):
    return BatchSamplerShard(BatchSampler(range(samples), size, False), ranks, rank)


def accelerate_split(samples, size, ranks, rank):
    return BatchSamplerShard(BatchSampler(range(samples), size * ranks, False), ranks, rank, True)


@pytest.mark.parametrize("share_out", [distributed, accelerate, accelerate_split])
def test_a_sampled_output_may_differ_in_the_rows_that_are_repeated(share_out):
    draws = itertools.count()
    for ranks, size, samples in itertools.product((2, 4), (1, 3), range(7, 20)):
        pushes = [
            [
                {"id": ids, "drawn": [next(draws) for _ in ids]}
                for ids in share_out(samples, size, ranks, rank)
            ]
            for rank in range(ranks)
        ]
        assert result_of(pushes).table()["id"].tolist() == list(range(samples))


@pytest.mark.parametrize("share_out", [distributed, accelerate])
@pytest.mark.parametrize(("samples", "size"), [(2, 1), (3, 2), (3, 8), (5, 4)])
def test_a_dataset_may_be_too_small_to_give_each_rank_a_batch(share_out, samples, size):
    draws = itertools.count()
    shares = [share_out(samples, size, 4, rank) for rank in range(4)]
    pushes = [[{"id": ids, "drawn": [next(draws) for _ in ids]} for ids in s] for s in shares]
    assert result_of(pushes).rows == samples


@pytest.mark.parametrize("share_out", [distributed, accelerate])
def test_each_attempt_or_task_of_a_composite_key_is_padded_by_itself(share_out):
    draws = itertools.count()

    def push(ids, part):
        return {"id": ids, "part": part, "drawn": [next(draws) for _ in ids]}

    def attempts(rank):
        return [push(ids, attempt) for ids in share_out(11, 2, 3, rank) for attempt in range(4)]

    def tasks(rank):
        sizes = {"math": 11, "code": 12, "prose": 13}
        return [
            push(ids, [task] * len(ids))
            for task, samples in sizes.items()
            for ids in share_out(samples, 2, 3, rank)
        ]

    for pushes, rows in ((attempts, 44), (tasks, 36)):
        assert result_of([pushes(rank) for rank in range(3)], key=("id", "part")).rows == rows
        with pytest.raises(muster.Conflict):
            result_of([pushes(0) for _ in range(3)], key=("id", "part"))


@pytest.mark.parametrize("groups", [(0, 0, 1, 1), (0, 1, 0, 1)])
def test_replicas_that_agree_may_have_repeats_that_differ(groups):
    def pushes(group, seed):
        return [
            {"id": ids, "drawn": [f"{seed} {i}" for i in ids]}
            for ids in distributed(9, 2, 2, group)
        ]

    assert result_of([pushes(group, group) for group in groups]).rows == 9
    for seeds in (range(4), (*groups[:3], "other")):
        with pytest.raises(muster.Conflict):
            result_of(list(map(pushes, groups, seeds)))


def test_keys_that_collide_between_hosts_are_no_padding_of_many_tiny_series():
    pushes = [[{"step": n, "gpu": rank % 2, "x": rank} for n in range(9)] for rank in range(4)]
    with pytest.raises(muster.Conflict):
        result_of(pushes, key=("step", "gpu"))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@torch.no_grad()
def test_replicas_may_add_up_in_another_order_but_not_hold_other_samples(dtype):
    torch.manual_seed(0)
    features, weights = torch.randn(64, 256).to(dtype), torch.randn(256, 10).to(dtype)
    whole = features @ weights
    halves = features[:, :128] @ weights[:128] + features[:, 128:] @ weights[128:]
    assert not torch.equal(whole, halves)
    for form in (lambda x: x, lambda x: x.double(), lambda x: x[:, 0].tolist()):
        pushes = [[{"id": range(64), "x": form(x)}] for x in (whole, halves, whole.roll(1, 0))]
        assert result_of(pushes[:2]).rows == 64
        with pytest.raises(muster.Conflict):
            result_of(pushes[::2])
