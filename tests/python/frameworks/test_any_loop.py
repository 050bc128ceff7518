"""Any loop, on any number of ranks, gives the one-process value in silence, or one of our errors.

Each seed draws a case. MUSTER_TEST_SEEDS=FIRST:END runs other seeds than the usual ones.
"""

import contextlib
import itertools
import logging
import os
import random
import warnings
from dataclasses import dataclass

import datasets
import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Sampler, Subset
from torchdata.stateful_dataloader import StatefulDataLoader
from tqdm import tqdm
from transformers.trainer_pt_utils import ShardSampler

import muster
from harness import DEADLINE_SECONDS
from muster.huggingface import Trainer
from muster.lightning import Aggregate

FIRST_SEED, END_SEED = map(int, os.environ.get("MUSTER_TEST_SEEDS", "0:300").split(":"))
SEEDS_PER_START = 300  # of the ranks, which have one deadline for all their cases
VALUES = np.random.default_rng(0).random(64)
WIDTH = 4

SAMPLERS = {
    "plain": [
        *("distributed", "distributed shuffled", "regrouped", "strided", "subset", "replicas"),
        *("hf shard", "hf split stream", "own split stream", "own dataset", "contiguous"),
        "by batch",
    ],
    "accelerate": ["default", "shuffled", "own", "stream", "hf stream", "hf stream of files"],
    "lightning": ["default", "shuffled", "own", "hf split stream", "own split stream"],
    "trainer": ["default", "stream"],
}
UNNUMBERED = {"own split stream", "own dataset"}  # nothing says which part of the whole a rank has
UNPADDED = {"strided", "subset", "replicas", "hf shard", "hf split stream", *UNNUMBERED}
UNMARKED = {"replicas", "contiguous"}  # only their keys and values show their repeats
NUMBERED_BY_SHARD = {"hf split stream", "hf stream of files"}  # their ids need not be indices
TRACKED_LOOPS = ["iterate", "own ids", "composite key", "batch means", "key=None"]
BARE_LOOPS = ["bare with ids", "bare with no ids"]  # these do not use iterate


@dataclass
class Case:
    seed: int
    ranks: int
    adapter: str
    sampler: str
    loader: str
    collate: str
    loop: str
    length: int
    batch_size: int
    drop_last: bool
    workers: int
    accelerate: dict


def draw(seed):
    rng = random.Random(seed)
    ranks = rng.choice([1, 2, 2, 3, 3])
    adapter = rng.choices(list(SAMPLERS), [8, 6, 3, 1])[0]
    sampler = rng.choice(SAMPLERS[adapter])
    loops = TRACKED_LOOPS + BARE_LOOPS * (adapter in ("plain", "accelerate"))
    if sampler == "replicas":  # key=None would keep their rows, as it is asked to
        loops.remove("key=None")
    loop = rng.choice(loops)
    may_lose = loop not in BARE_LOOPS  # Muster sees the loader
    case = Case(
        seed=seed,
        ranks=ranks,
        adapter=adapter,
        sampler=sampler,
        loader=rng.choice(list(LOADERS) if adapter == "plain" else ["torch"]),
        collate=rng.choice([name for name in COLLATES if may_lose or name != "drops"]),
        loop=loop,
        length=rng.choice([rng.randint(1, 6), rng.randint(1, 40), rng.randint(1, 40)]),
        batch_size=rng.randint(1, 7),
        drop_last=may_lose and rng.random() < 0.15,
        workers=rng.choices([0, 1, 2], [18, 1, 1])[0],
        accelerate={},
    )
    if adapter == "accelerate":
        names = "dispatch_batches", "split_batches", "even_batches", "use_stateful_dataloader"
        case.accelerate = {name: rng.random() < 0.4 for name in names}
        case.accelerate["even_batches"] ^= True
    if case.drop_last and (adapter == "lightning" or case.accelerate.get("dispatch_batches")):
        case.length += ranks * case.batch_size  # with no batch, one skips the pass and one fails
    if adapter == "trainer":
        case.collate, case.loop = rng.choice(["default", "encodes"]), "iterate"
    if sampler.startswith("hf"):
        case.length = max(case.length, ranks)
    if "stream" in sampler and (not sampler.startswith("hf") or adapter == "accelerate"):
        case.workers = min(case.workers, 1)  # or each would yield all of it, or a short batch
    return case


def is_knowable(case):
    """Whether Muster has all that it takes to give the value, and so must not refuse."""
    if case.adapter == "trainer":
        return True
    may_drop = case.length % (case.ranks * case.batch_size) > 0 or "stream" in case.sampler
    if (case.drop_last and may_drop) or (case.collate == "drops" and case.length > 3):
        return False
    if case.sampler == "own split stream" and case.loop == "composite key":
        return False
    if case.ranks == 1:
        return True
    if case.loop == "bare with no ids":
        return False
    if case.sampler == "contiguous" and case.loop == "key=None":
        return case.length > 4 * case.ranks  # or its indices may also fit its base class's padding
    if case.sampler in UNNUMBERED:
        return case.loop in ("own ids", "bare with ids", "key=None")
    is_even = case.length % (case.ranks * case.batch_size) == 0 and "stream" not in case.sampler
    return case.loop != "batch means" or case.sampler in UNPADDED or is_even


def encode(samples):
    """Like a tokenizer, it passes on nothing that a sample holds."""
    codes = [[s["index"] + 1] * s["length"] + [0] * (WIDTH - s["length"]) for s in samples]
    return {"codes": torch.tensor(codes, dtype=torch.int64).reshape(-1, WIDTH)}


def sort_in_place(samples):
    samples.sort(key=lambda sample: sample["length"])
    return torch.utils.data.default_collate(samples)


COLLATES = {
    "default": None,
    "stacks": lambda samples: {"index": torch.tensor([s["index"] for s in samples])},
    "encodes": encode,
    "adds noise": lambda samples: encode(samples) | {"noise": torch.rand(len(samples), 2)},
    "sorts": lambda samples: encode(sorted(samples, key=lambda s: -s["length"])),
    "sorts in place": sort_in_place,
    "shuffles": lambda samples: encode(random.sample(samples, len(samples))),
    "drops": lambda samples: encode([s for s in samples if s["index"] % 5 != 3]),
}


def indices_in(batch):
    return batch["index"] if "index" in batch else batch["codes"][:, 0] - 1


class Copying(DataLoader):
    def __iter__(self):
        for batch in super().__iter__():
            yield {name: column.clone() for name, column in batch.items()}


class Prefetcher:
    """Holds a DataLoader, and reads one batch ahead."""

    def __init__(self, *given, **named):
        self.loader = DataLoader(*given, **named)

    def __iter__(self):
        return (batch for batch, _ in itertools.pairwise(itertools.chain(self.loader, [None])))


LOADERS = {
    "torch": DataLoader,
    "torchdata": StatefulDataLoader,
    "subclass": Copying,
    "wrapper": Prefetcher,
    "tqdm": lambda *given, **named: tqdm(DataLoader(*given, **named), disable=True),
    "unordered": lambda *given, **named: DataLoader(*given, **named, in_order=False),
}


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


class Backwards(Sampler):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __iter__(self):
        return reversed(range(self.length))


class Contiguous(DistributedSampler):
    """Pads as its base class does, but gives each rank one run of the indices."""

    def __iter__(self):
        start = self.rank * self.num_samples
        return (index % len(self.dataset) for index in range(start, start + self.num_samples))


class Regrouped(Sampler):
    """Makes batches of another sampler's indices in an order of its own, as bucketing does."""

    def __init__(self, sampler, batch_size, drop_last):
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self):
        indices = sorted(self.sampler, key=lambda index: index % 3)
        return iter(torch.utils.data.BatchSampler(indices, self.batch_size, self.drop_last))


def make_dataset(case, rank):
    samples = [{"index": i, "length": 1 + (i * i + i // 3) % WIDTH} for i in range(case.length)]
    if case.sampler.startswith("hf"):
        table = datasets.Dataset.from_list(samples)
        files = min(case.length, 1 + case.seed % 6)
        if case.sampler == "hf shard":
            return table.shard(case.ranks, rank, contiguous=case.seed % 2 == 0)
        if case.sampler == "hf split stream":
            return split_dataset_by_node(table.to_iterable_dataset(files), rank, case.ranks)
        return table.to_iterable_dataset(1 if case.sampler == "hf stream" else files)
    return {
        "stream": Stream(samples),
        "own split stream": Stream(samples[rank :: case.ranks]),
        "own dataset": samples[rank :: case.ranks],
        "subset": Subset(samples, range(rank, case.length, case.ranks)),
    }.get(case.sampler, samples)


def make_loader(case, rank):
    dataset = make_dataset(case, rank)
    size = case.batch_size * (case.ranks if case.accelerate.get("split_batches") else 1)
    options = {"batch_size": size, "drop_last": case.drop_last}
    if case.sampler.startswith(("distributed", "regrouped")):
        drops = case.drop_last and case.seed % 2 == 0
        sampler = DistributedSampler(dataset, case.ranks, rank, " " in case.sampler, 0, drops)
        if case.sampler == "regrouped":
            options = {"batch_sampler": Regrouped(sampler, **options)}
        else:
            options |= {"sampler": sampler, "drop_last": case.drop_last and not drops}
    options |= {
        "shuffled": {"shuffle": True},
        "own": {"sampler": Backwards(case.length)},
        "contiguous": {"sampler": Contiguous(range(case.length), case.ranks, rank)},
        "by batch": {"sampler": ShardSampler(range(case.length), size, False, case.ranks, rank)},
        "strided": {"sampler": range(rank, case.length, case.ranks)},
    }.get(case.sampler, {})
    collate = COLLATES[case.collate]
    return LOADERS[case.loader](dataset, collate_fn=collate, num_workers=case.workers, **options)


def columns_of(case, batch):
    """What the loop pushes for a batch. `sampled` differs between the copies of a sample."""
    indices = indices_in(batch)
    x = torch.from_numpy(VALUES)[indices]
    columns = {"x": x.mean() if case.loop == "batch means" else x, "index": indices}
    if case.loop in TRACKED_LOOPS and case.sampler not in UNMARKED:
        columns["sampled"] = [os.urandom(4).hex() for _ in indices]
    if case.loop in ("own ids", "bare with ids"):
        columns["id"] = indices + 100
    return columns | {"attempt": 0} if case.loop == "composite key" else columns


def key_of(case):
    return {"composite key": ("id", "attempt"), "key=None": None}.get(case.loop, ())


def run_loop(case, rank):
    loader = make_loader(case, rank)
    if case.adapter == "accelerate":
        config = DataLoaderConfiguration(**case.accelerate)
        loader = Accelerator(cpu=True, dataloader_config=config).prepare(loader)
    with muster.open(f"case-{case.seed}", {"mean": "mean(x)"}, key=key_of(case)) as out:
        batches = iter(loader) if case.loop in BARE_LOOPS else out.iterate(loader)
        try:
            for batch in batches:
                out.push(columns_of(case, batch))
        finally:
            for _ in batches:  # the other ranks wait for this one in a dispatcher's collectives
                pass
    return out.result(DEADLINE_SECONDS)


def run_lightning(case, rank):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.allow_zero_length_dataloader_with_multiple_devices = True

        def validation_step(self, batch):
            return columns_of(case, batch)

    aggregate = Aggregate({"mean": "mean(x)"}, key=key_of(case), timeout=DEADLINE_SECONDS)
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
    strategy = "ddp" if case.ranks > 1 else "auto"
    trainer = pl.Trainer(
        accelerator="cpu", devices=case.ranks, strategy=strategy, callbacks=[aggregate], **quiet
    )
    trainer.validate(Model(), make_loader(case, rank), verbose=False)
    return aggregate.result


class Scorer(torch.nn.Linear):
    """Its loss is a batch's mean value, and its predictions are the samples' indices."""

    def forward(self, index=None, length=None, codes=None, labels=None):
        return {"loss": torch.from_numpy(VALUES)[labels].mean(), "logits": labels}


def run_trainer(case, rank):
    def collate(samples):
        batch = (COLLATES[case.collate] or torch.utils.data.default_collate)(samples)
        return batch | {"labels": indices_in(batch)}

    arguments = transformers.TrainingArguments(
        "run",
        per_device_eval_batch_size=case.batch_size,
        dataloader_num_workers=case.workers,
        dataloader_drop_last=case.drop_last,
        remove_unused_columns=False,
        ddp_backend="gloo" if case.ranks > 1 else None,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(Scorer(1, 1), arguments, data_collator=collate)
    return trainer.predict(make_dataset(case, rank))


def find_fault(case, rank):
    """Runs a case on this rank, and says what is wrong with its outcome: None if nothing."""
    try:
        if case.adapter == "trainer":
            output = run_trainer(case, rank)
            mean, indices = output.metrics["test_loss"], output.predictions.tolist()
        else:
            result = (run_lightning if case.adapter == "lightning" else run_loop)(case, rank)
            mean = result["mean"]
            table = result.table()
            indices = table["index"].tolist()
            has_indices = case.loop in ("iterate", "composite key", "batch means")
            has_indices &= "id" in table.keys() and case.sampler not in NUMBERED_BY_SHARD  # noqa: SIM118
            if has_indices and table["id"].tolist() != indices:
                return f"the ids {table['id']} were given to the samples {indices}"
    except muster.Timeout as error:
        return f"it hung: {error}"
    except muster.Error as error:
        return f"it was refused: {error!r}" if is_knowable(case) else None
    if sorted(indices) != list(range(case.length)):
        return f"it counted the samples {sorted(indices)}"
    right = VALUES[: case.length].mean()
    return None if mean == pytest.approx(right) else f"it gave {mean} for {right}"


@contextlib.contextmanager
def naming(case):
    """Adds the case to an exception that is none of Muster's."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"in {case}") from error


@pytest.mark.parametrize("first", range(FIRST_SEED, END_SEED, SEEDS_PER_START))
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_it_is_the_one_process_value_or_an_error(on_ranks, capfd, ranks, first):
    seeds = range(first, min(first + SEEDS_PER_START, END_SEED))
    cases = [case for case in map(draw, seeds) if case.ranks == ranks]

    def run_cases():
        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", muster.MusterWarning)
        torch.set_num_threads(1)
        rank, faults = int(os.environ.get("RANK", 0)), []
        for case in cases:
            torch.manual_seed(case.seed * 3 + rank)
            random.seed(case.seed * 3 + rank)
            with naming(case):
                if fault := find_fault(case, rank):
                    faults.append(f"{case}: on rank {rank}, {fault}")
        return faults

    faults = [fault for found in on_ranks(ranks, run_cases) for fault in found]
    assert not faults, "\n".join(faults)
    printed = [line for line in capfd.readouterr().err.splitlines() if line.startswith("muster")]
    assert [line for line in printed if "waiting" not in line] == []
