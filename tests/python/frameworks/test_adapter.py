"""An adapter for another framework, made only of what docs/adapters.md shows."""

import json
import pickle
import re
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

import muster
from harness import ROOT
from muster.adapter import Samples

DATA = torch.arange(11.0)
METRICS = {"mean": "mean(x)", "range": lambda table: {"high": table["x"].max(), "all": table["x"]}}


def documented_adapter(*arguments):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adapters.md").read_text(), re.S)
    scope = {}
    exec(source, scope)
    return scope["Collect"](*arguments)


class Trainer:
    """The framework that the page describes."""

    def __init__(self, rank=0, world_size=1):
        self.rank, self.world_size, self.logged = rank, world_size, {}
        self.log = self.logged.update

    def evaluate(self, hooks, loader):
        hooks.on_setup(self)
        for batch in hooks.on_evaluation_start(self, loader):
            hooks.on_batch_end(self, {"x": batch})
        hooks.on_evaluation_end(self)
        return self.logged


def test_three_ranks_log_the_one_process_values_and_save_each_row_once(on_ranks):
    def evaluate():
        loader = DataLoader(DATA, 3, sampler=DistributedSampler(DATA))
        adapter = documented_adapter(METRICS, "rows.jsonl")
        return Trainer(dist.get_rank(), 3).evaluate(adapter, loader)

    assert on_ranks(3, evaluate) == [{"mean": 5, "range/high": 10}] * 3
    rows = [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]
    assert rows == [{"x": index, "id": index} for index in range(11)]


def test_a_framework_may_read_ahead_and_join_batches(on_ranks):
    def evaluate():
        samples = Samples(DataLoader(DATA, 2, sampler=DistributedSampler(DATA)), 2)
        with muster.open("test", key=None) as out:
            out.track(samples)
            batches, known = zip(*samples, strict=True)
            for part in [slice(1), slice(1, None)]:
                out.begin_batch(*known[part])
                out.push(x=torch.cat(batches[part]))
        return sorted(out.result().table()["x"].tolist())

    assert on_ranks(2, evaluate) == [DATA.tolist()] * 2


def test_lost_samples_are_named():
    with pytest.raises(muster.Incomplete) as caught:
        Trainer().evaluate(documented_adapter(METRICS), DataLoader(DATA, 3, drop_last=True))
    assert caught.value.missing_ids == [9, 10]


def test_mistakes_show_before_the_first_batch():
    with pytest.raises(muster.Invalid, match="cannot tell a format"):
        documented_adapter(METRICS, "rows.xlsx")
    with pytest.raises(muster.Invalid, match="Not a directory"):
        documented_adapter(METRICS, "/dev/null/rows.csv").on_setup(Trainer())


def test_a_promised_metric_need_not_pickle_and_every_rank_reads_it(on_ranks):
    def evaluate():
        lock, publishes = threading.Lock(), dist.get_rank() == 1
        with muster.open("test") as out:
            out.push(id=dist.get_rank())
            if publishes:
                out.promise("rows")
                with pytest.raises(muster.Invalid, match="would wait for itself"):
                    out.publish("rows", len)
        if publishes:
            out.publish("rows", lambda table: len(table) + lock.locked())
        return out.result()["rows"]

    assert on_ranks(2, evaluate) == [2, 2]


def test_a_failed_metric_does_not_flatten_to_nan():
    with pytest.raises(muster.MetricError, match="no column"):
        muster.Metric("mean", error="there is no column").flatten()


def test_a_pickled_metric_names_no_private_module():
    assert b"muster._" not in pickle.dumps([muster.Metric("mean", 1.0), muster.Json(1)])
