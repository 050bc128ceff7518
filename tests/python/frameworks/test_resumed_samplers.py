"""Runs that are cut short and resumed, with real samplers, their own ids and sampled outputs.

Each seed draws a job. MUSTER_TEST_SEEDS=FIRST:END runs other seeds than the usual ones.
"""

import itertools
import os
import random

import pytest
from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

import muster
from harness import aggregator_for_this_process

SEEDS = range(*map(int, os.environ.get("MUSTER_TEST_SEEDS", "0:150").split(":")))
WORLD = 5  # a run of fewer ranks leaves the rest idle
DRAWS = itertools.count()


@pytest.fixture(autouse=True)
def aggregator(tmp_path):
    with aggregator_for_this_process(tmp_path):
        yield


def distributed(samples, size, ranks, rank):
    return BatchSampler(DistributedSampler(range(samples), ranks, rank), size, False)


def accelerate(samples, size, ranks, rank):
    return BatchSamplerShard(BatchSampler(range(samples), size, False), ranks, rank)


def numbered_from_0(samples, size, ranks, rank):
    return BatchSampler(range(len(range(rank, samples, ranks))), size, False)


def shuffled_from_0(samples, size, ranks, rank):
    order = random.Random(samples).sample(range(samples), samples)
    return BatchSampler([i for i in order if i * ranks + rank < samples], size, False)


def open_ranks(name):
    return [muster.open(name, step=0, resume=True, rank=r, world_size=WORLD) for r in range(WORLD)]


class Job:
    """Up to three runs of one pass, of which all but the last are cut short."""

    def __init__(self, seed, samplers):
        self.rng = rng = random.Random(seed)
        self.name, self.share_out = f"job {seed}", rng.choice(samplers)
        self.samples, self.size = rng.randint(1, rng.choice([12, 60])), rng.choice([1, 2, 3, 4, 8])
        self.worlds = [rng.randint(2, WORLD)] * rng.randint(1, 3)
        if rng.random() < 0.3:
            self.worlds = [rng.randint(2, WORLD) for _ in self.worlds]
        self.skips_rows = rng.random() < 0.3  # and not only whole batches
        self.runs = []  # for each, the ids of each push of each rank that pushed

    def __repr__(self):
        return f"{self.name}: {self.samples} samples, {self.share_out.__name__}, {self.runs}"

    def run(self):
        """Returns the last run's result, or None if a Conflict ended the job."""
        for number, ranks in enumerate(self.worlds, 1):
            outs = open_ranks(self.name)
            try:
                self.push_shares(outs, ranks, is_cut=number < len(self.worlds))
                if number == len(self.worlds):
                    for out in outs:
                        out.finish()
                    return outs[0].result()
            except muster.Conflict:
                break
            finally:
                for out in outs:
                    out.abort()
        return None

    def push_shares(self, outs, ranks, is_cut):
        present, run = outs[0].present_ids(), []
        for rank, out in enumerate(outs[:ranks]):
            batches = self.share_out(self.samples, self.size, ranks, rank)
            batches = [ids for ids in batches if not present.issuperset(ids)]
            if self.skips_rows:
                batches = [[i for i in ids if i not in present] for ids in batches]
            if is_cut:
                count = len(batches)
                del batches[self.rng.choice([0, count - 1, count, self.rng.randint(0, count)]) :]
            for ids in batches:
                out.push(id=ids, drawn=[next(DRAWS) for _ in ids])
            out.flush()
            run += [batches] if batches else []
        self.runs += [run] if run else []

    def has_ranks_that_repeat_others(self):
        """Whether a sampler gives what ids that count within a rank, or within a host, would."""
        size = self.size if self.share_out is accelerate else 1
        fits = size % self.samples == 0 or (size > 1 and self.samples % size == 0)
        return fits and 2 * self.samples <= max(self.worlds) * size

    def may_be_numbered_from_0(self):
        """Whether ranks shared ids, no two had new ones in one run, and few samples were left."""
        seen, most_ranks, left = set(), 0, self.samples
        for run in self.runs:
            left, counts = self.samples - len(seen), {len(seen)}
            for pushes in run:
                seen.update(*pushes)
                counts.add(len(seen))
            most_ranks = max(most_ranks, len(counts) - 1)
        had_little_left = left <= max(self.samples / 2, self.size * WORLD)
        return self.ranks_shared_ids() and most_ranks == 1 and had_little_left

    def ranks_shared_ids(self):
        runs = ([set().union(*pushes) for pushes in run] for run in self.runs)
        return any(sum(map(len, run)) > len(set().union(*run)) for run in runs)


def test_a_samplers_repeats_conflict_only_if_colliding_ids_would_look_the_same():
    refused = []
    for job in (Job(seed, [distributed, accelerate, accelerate]) for seed in SEEDS):
        if result := job.run():
            assert result.table()["id"].tolist() == list(range(job.samples)), job
        elif not (job.has_ranks_that_repeat_others() or job.may_be_numbered_from_0()):
            refused.append(job)
    assert not refused, "\n".join(map(repr, refused))


def test_ranks_that_number_their_rows_from_0_conflict_if_two_pushed_an_id_in_one_run():
    passed = []
    for job in (Job(seed, [numbered_from_0, shuffled_from_0]) for seed in SEEDS):
        if job.run() and job.ranks_shared_ids():
            passed.append(job)
    assert not passed, "\n".join(map(repr, passed))


@pytest.mark.parametrize(("samples", "size"), [(1, 1), (8, 4), (4, 4)])
def test_iterate_cures_the_conflict_of_ranks_that_repeat_others(samples, size):
    def run(name, watch):
        outs = open_ranks(name)
        for rank, out in enumerate(outs):
            loader = DataLoader(
                range(samples), batch_sampler=accelerate(samples, size, WORLD, rank)
            )
            with out:
                for ids in watch(out, loader):
                    out.push(id=ids, drawn=[next(DRAWS) for _ in ids])
        return outs[0].result()

    with pytest.raises(muster.Conflict, match="draw the batches through iterate"):
        run("bare", lambda out, loader: loader)
    assert run("cured", muster.Dataset.iterate).rows == samples
