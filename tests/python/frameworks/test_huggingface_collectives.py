"""Collectives in a Trainer's step and compute_metrics, and the memory of scoring by batch."""

import itertools
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torchmetrics
import transformers
from accelerate.utils import gather_object
from torch.distributed import all_reduce as reduce_by_another_name
from torch.utils.data import IterableDataset, get_worker_info

import muster
from harness import wait_until
from muster.huggingface import Trainer


class Model(torch.nn.Linear):
    """Predicts its input. Its loss is the mean of that, since all labels are 0."""

    def __init__(self, width=None):
        super().__init__(1, 1)
        self.width = width

    def forward(self, x, labels):
        logits = x[:, None].repeat(1, self.width) if self.width else x
        return {"loss": (x - labels).mean(), "logits": logits}


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.rows[worker.id :: worker.num_workers] if worker else self.rows)


def numbers(count):
    return [{"x": float(n), "labels": 0.0} for n in range(1, count + 1)]


def make_trainer(in_step=None, model=None, compute_metrics=None, kind=Trainer, **arguments):
    """A trainer that calls `in_step(trainer, x)` before each step."""

    class Subclass(kind):
        def prediction_step(self, model, inputs, *more, **named):
            if in_step:
                in_step(self, inputs["x"])
            return super().prediction_step(model, inputs, *more, **named)

    defaults = {"per_device_eval_batch_size": 2, "report_to": "none", "disable_tqdm": True}
    backend = "gloo" if "WORLD_SIZE" in os.environ else None
    settings = transformers.TrainingArguments(
        "run", use_cpu=True, ddp_backend=backend, **defaults | arguments
    )
    return Subclass(model or Model(), settings, compute_metrics=compute_metrics)


def gathers(trainer, x, ranks):
    """The step's samples of all ranks, got in each of many ways."""
    accelerator, size = trainer.accelerator, dist.get_world_size()
    listed, flat = [torch.empty_like(x) for _ in range(size)], x.new_empty(size * len(x))
    dist.all_gather(listed, x)
    dist.all_gather_into_tensor(flat, x, async_op=True).wait()
    # These three are sized by the count of ranks from before the pass.
    roomy, roomy_flat = [torch.empty_like(x) for _ in range(ranks)], x.new_empty(ranks, len(x))
    objects = [None] * ranks
    dist.all_gather(roomy, x, group=dist.group.WORLD)
    dist.all_gather_into_tensor(roomy_flat, x[None])
    dist.all_gather_object(objects, x)
    ragged = x[:, None].repeat(1, int(x[0]))
    scattered = x.new_zeros(size, len(x))
    scattered[dist.get_rank()] = x
    dist.all_reduce(scattered)
    everyones = accelerator.gather(x)
    assert everyones[accelerator.process_index * len(x) :][: len(x)].equal(x)
    return [
        everyones,
        accelerator.gather_for_metrics(x),
        accelerator.gather_for_metrics({"x": x})["x"],
        torch.tensor(accelerator.gather_for_metrics(x.tolist())),
        torch.tensor(gather_object(x.tolist())),
        accelerator.gather(accelerator.pad_across_processes(ragged, dim=1))[:, 0],
        accelerator.gather(accelerator.pad_across_processes(x)),
        torch.stack(listed).flatten(),
        flat,
        torch.cat(roomy),
        roomy_flat.flatten(),
        torch.cat(objects),
        scattered.flatten(),
    ]


def check_reductions(trainer, x, everyones):
    """Checks each kind of reduction against the step's samples of all ranks."""
    accelerator = trainer.accelerator
    total, mean, most, product = x.sum(), x.mean(), x.max(), x.prod()
    reduce_by_another_name(total)
    dist.all_reduce(mean)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    dist.all_reduce(product, op=dist.ReduceOp.PRODUCT)
    sums = total, accelerator.reduce(x.sum()), accelerator.gather_for_metrics(x.sum()).sum()
    means = mean / dist.get_world_size(), mean / trainer.args.world_size
    means += mean / accelerator.num_processes, accelerator.reduce(x.mean(), "mean")
    assert [value.item() for value in sums] == [everyones.sum().item()] * 3
    assert [value.item() for value in means] == [everyones.mean().item()] * 4
    assert (most, product) == (everyones.max(), everyones.prod())


def gather_on_rank_0(x):
    """The step's samples of all ranks, on the rank that takes itself for rank 0; else none."""
    is_first = dist.get_rank() == 0
    parts = [torch.empty_like(x) for _ in range(dist.get_world_size())] if is_first else None
    objects, total = [None] * len(parts) if is_first else None, x.sum()
    dist.gather(x, parts)
    dist.gather_object(x, objects)
    dist.reduce(total, 0)
    if not is_first:
        return []
    assert torch.cat(parts).equal(torch.cat(objects))
    assert torch.cat(parts).sum() == total
    return torch.cat(parts).tolist()


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_steps_collectives_see_each_sample_once(on_ranks, ranks):
    def evaluate(data, **config):
        seen, seen_on_rank_0 = [], []

        def in_step(trainer, x):
            first, *others = gathers(trainer, x, ranks)
            assert [other.tolist() for other in others] == [first.tolist()] * len(others)
            check_reductions(trainer, x, first)
            seen.extend(first.tolist())
            seen_on_rank_0.extend(gather_on_rank_0(x))

        trainer = make_trainer(in_step, accelerator_config=config)
        loss = trainer.evaluate(data)["eval_loss"]
        assert dist.get_world_size() == trainer.accelerator.num_processes == ranks
        return seen, seen_on_rank_0, loss

    def evaluate_all():
        found = [(count, evaluate(numbers(count))) for count in (1, 3, 7, 8, 11)]
        found.append((7, evaluate(numbers(7), even_batches=False)))
        for dispatches in (True, False):
            found.append((9, evaluate(Stream(numbers(9)), dispatch_batches=dispatches)))
        return found

    for rank, found in enumerate(on_ranks(ranks, evaluate_all)):
        for count, got in found:
            samples = list(range(1, count + 1))
            assert got == (samples, [] if rank else samples, (count + 1) / 2)


def test_short_batches_in_the_middle_of_a_stream_weigh_as_their_samples(on_ranks):
    def evaluate(dispatches):
        config = {"dispatch_batches": dispatches}
        trainer = make_trainer(accelerator_config=config, dataloader_num_workers=2)
        return trainer.evaluate(Stream(numbers(6)))["eval_loss"]

    assert on_ranks(2, lambda: (evaluate(True), evaluate(False))) == [(3.5, 3.5)] * 2


def test_the_models_own_collectives_keep_every_rank(on_ranks):
    class Sharded(Model):
        """Each rank has one of the weights 1, 2 and 3."""

        def forward(self, x, labels):
            weights = [torch.empty(1) for _ in range(dist.get_world_size())]
            dist.all_gather(weights, torch.tensor([dist.get_rank() + 1.0]))
            inputs = [torch.empty_like(x) for _ in weights]
            dist.all_gather(inputs, x)  # which needs the same shape on all ranks
            return super().forward(x * sum(weights), labels)

    def predict():
        trainer = make_trainer(lambda trainer, x: trainer.accelerator.gather(x), Sharded())
        return trainer.predict(numbers(9)).predictions.tolist()

    assert on_ranks(3, predict) == [[6 * n for n in range(1, 10)]] * 3


def test_a_collective_in_only_the_last_step_finds_every_rank(on_ranks):
    def evaluate():
        ends, kept = [], []

        def in_step(trainer, x):
            kept.append(x)
            if trainer.accelerator.gradient_state.end_of_dataloader:
                ends.append(trainer.accelerator.reduce(torch.tensor(1)).item())
                assert set(trainer.accelerator.gather(torch.cat(kept)).tolist()) == {*range(1, 10)}

        return make_trainer(in_step).evaluate(numbers(9))["eval_loss"], ends

    assert on_ranks(3, evaluate) == [(5, [3])] * 3


def test_a_last_step_that_is_found_by_counting_or_by_its_size_may_make_a_collective(on_ranks):
    def evaluate(data, is_last):
        steps, seen = itertools.count(1), []

        def in_step(trainer, x):
            if is_last(next(steps), x):
                seen.extend(trainer.accelerator.gather_for_metrics(x).tolist())
                dist.barrier()

        return make_trainer(in_step).evaluate(data)["eval_loss"], seen

    def evaluate_all():
        with pytest.raises(muster.Error, match=r"missed the short batch.*end_of_dataloader"):
            evaluate(numbers(9), lambda step, x: step == 2)
        return [
            evaluate(numbers(10), lambda step, x: step == 2),
            evaluate(numbers(9), lambda step, x: len(x) == 1),
            evaluate(Stream(numbers(9)), lambda step, x: len(x) == 1),
        ]

    assert on_ranks(3, evaluate_all) == [[(5.5, [7, 8, 9, 10]), (5, [9]), (5, [9])]] * 3


def test_a_rank_with_no_batch_does_not_wait_for_a_rank_0_that_failed_or_is_stuck(on_ranks):
    def evaluate():
        is_first = dist.get_rank() == 0
        with pytest.raises(ZeroDivisionError if is_first else muster.Incomplete):
            make_trainer(lambda *_: is_first and 1 / 0).evaluate(numbers(5))

        stuck = make_trainer(lambda *_: wait_until(Path("late").exists, lambda: "rank 1"))
        stuck.args.ddp_timeout = 0.2
        with pytest.raises(muster.Error, match="rank 0 has not finished step 0"):
            try:
                stuck.evaluate(numbers(1))
            finally:
                Path("late").touch()

    on_ranks(2, evaluate)


def test_a_collective_in_only_some_steps_sees_each_of_their_samples_once(on_ranks):
    def evaluate():
        steps, seen = itertools.count(), []

        def in_step(trainer, x):
            if next(steps) % 2:
                seen.extend(trainer.accelerator.gather(x).tolist())

        return make_trainer(in_step).evaluate(numbers(14))["eval_loss"], seen

    assert on_ranks(2, evaluate) == [(7.5, [5, 6, 7, 8, 13, 14])] * 2


def test_an_error_in_a_step_leaves_torch_and_accelerate_as_they_were(on_ranks):
    def evaluate():
        trainer, before = (
            make_trainer(lambda *_: dist.barrier() or 1 / 0),
            (dist.all_gather, dist.get_rank),
        )
        with pytest.raises(ZeroDivisionError) as caught:  # which keeps the loop's frames alive
            trainer.evaluate(numbers(1))
        assert caught.traceback
        assert not trainer.accelerator.gradient_state.in_dataloader
        return (dist.all_gather, dist.get_rank) == before, trainer.accelerator.num_processes

    assert on_ranks(2, evaluate) == [(True, 2)] * 2


def test_collectives_in_compute_metrics_work_as_under_trainer(on_ranks):
    def synced(outputs):
        metric = torchmetrics.MeanAbsoluteError()
        metric.update(torch.tensor(outputs.predictions), torch.tensor(outputs.label_ids))
        return {"value": metric.compute()}

    def after_barrier(outputs):
        dist.barrier()
        return {"value": outputs.predictions.sum()}

    def reduced(outputs):
        share = torch.tensor(outputs.predictions[int(os.environ["RANK"]) :: 3].sum())
        reduce_by_another_name(share, group=dist.group.WORLD)
        return {"value": share}

    def score(kind):
        values = []
        for function in (synced, after_barrier, reduced):
            trainer = make_trainer(compute_metrics=function, kind=kind)
            values.append(trainer.evaluate(numbers(7))["eval_value"])
            values.append(trainer.predict(numbers(7)).metrics["test_value"])
        return values

    expected = [4, 4, 28, 28, 28, 28]
    assert (
        on_ranks(3, lambda: (score(Trainer), score(transformers.Trainer))) == [(expected,) * 2] * 3
    )


def test_a_metric_that_steps_update_and_compute_metrics_syncs_counts_each_sample_once(on_ranks):
    def evaluate(count):
        metric = torchmetrics.SumMetric()

        trainer = make_trainer(
            lambda _, x: metric.update(x), compute_metrics=lambda _: {"sum": metric.compute()}
        )
        return trainer.evaluate(numbers(count))["eval_sum"]

    assert on_ranks(3, lambda: [evaluate(count) for count in (1, 4, 9)]) == [[1, 10, 45]] * 3


def test_scoring_by_batch_may_make_collectives(on_ranks):
    def evaluate():
        batches = []

        def compute_metrics(outputs, compute_result):
            dist.barrier()
            batches.append((outputs.predictions.tolist(), compute_result))
            return {"calls": len(batches)}

        trainer = make_trainer(compute_metrics=compute_metrics, batch_eval_metrics=True)
        return trainer.evaluate(numbers(7))["eval_calls"], batches

    batches = [([1, 2], False), ([3, 4], False), ([5, 6], False), ([7], True)]
    assert on_ranks(3, evaluate) == [(4, batches)] * 3


def family(pid):
    """The process and its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for path in lists for child in path.read_text().split()]
    return [pid, *itertools.chain(*map(family, children))]


def peak_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) >> 10


def test_scoring_by_batch_keeps_no_logits_in_a_rank_or_in_the_aggregator(on_ranks):
    def evaluate():
        total = 0

        def compute_metrics(outputs, compute_result):
            nonlocal total
            total += outputs.predictions[:, -1].sum().item()
            return {"total": total}

        model = Model(width=2**18)  # 1 MiB for each sample
        trainer = make_trainer(None, model, compute_metrics, batch_eval_metrics=True)
        trainer.evaluate(numbers(8))
        processes = family(os.getpid())
        before, total = sum(map(peak_mib, processes)), 0
        metrics = trainer.evaluate(numbers(512))
        return metrics["eval_total"], len(processes), sum(map(peak_mib, processes)) - before

    totals, processes, growths = zip(*on_ranks(2, evaluate), strict=True)
    assert totals == (512 * 513 / 2,) * 2
    assert sum(processes) > 2, "the aggregator was not measured"
    assert max(growths) < 64
