"""Aggregate counts each sample once, or says why not, whatever the loader and the step."""

import contextlib
import os
import pickle
import random
import re

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.callbacks import Checkpoint, LambdaCallback, OnExceptionCheckpoint
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
)

import muster
from muster.lightning import Aggregate

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"
)

ALL = list(range(11))  # each sample is its own index. 2 ranks repeat one, and so do 3.
TWICE = sorted(ALL * 2)


def ranks():
    return int(os.environ.get("WORLD_SIZE", 1))


def rank():
    return int(os.environ.get("RANK", 0))


def make_trainer(*callbacks, **options):
    quiet = dict.fromkeys(["logger", "enable_model_summary", "enable_progress_bar"], False)
    strategy = "ddp" if ranks() > 1 else "auto"
    return pl.Trainer(
        accelerator="cpu",
        devices=ranks(),
        strategy=strategy,
        callbacks=list(callbacks),
        enable_checkpointing=any(isinstance(c, Checkpoint) for c in callbacks),
        **quiet,
        **options,
    )


def plain(batch):
    return {"x": batch}


def own_ids(batch):
    """Ids that are not the indices, and outputs that differ each time, as sampled ones do."""
    return {"id": [f"case-{x}" for x in batch.tolist()], "x": batch, "noise": os.urandom(8).hex()}


def two_rows_each(batch):
    return {"x": batch.repeat(2), "view": [0] * len(batch) + [1] * len(batch)}


class Model(pl.LightningModule):
    def __init__(self, step=plain):
        super().__init__()
        self.step, self.weight = step, torch.nn.Parameter(torch.zeros(()))

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.step(batch)

    predict_step = validation_step

    def training_step(self, batch):
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class DrawsItsBatches(Model):
    def validation_step(self, dataloader_iter):
        return self.step(dataloader_iter)


def outcome(loader, step=plain, *, stage="validate", model=Model, trainer=None, **options):
    """The sorted column x of a pass's result, or its value "m" if it has one, or else the error."""
    aggregate = Aggregate(timeout=60, **options)
    try:
        getattr(make_trainer(aggregate, **trainer or {}), stage)(model(step), loader)
    except muster.Error as error:
        return f"{type(error).__name__}: {error}"
    result, table = aggregate.result, aggregate.result.table()
    assert result.complete
    if "m" in result.metrics:
        return result["m"]
    if step is plain and "id" in table:
        assert table["id"].tolist() == table["x"].tolist()
    return sorted(table["x"].tolist())


@pytest.fixture
def check(on_ranks):
    """Runs cases on each count of ranks. Each is an outcome, with its value or error's words."""

    def run(cases, counts=(1, 2, 3)):
        for count in counts:
            wrong = []
            for found in on_ranks(count, lambda: list(cases())):
                for index, (got, wanted) in enumerate(found):
                    is_error = isinstance(wanted, str)
                    if not (re.search(wanted, str(got)) if is_error else got == wanted):
                        wrong.append(f"on {count} ranks, case {index} gave {got}, not {wanted}")
            assert not wrong, "\n".join(wrong)

    return run


def loader(data=ALL, batch_size=4, **options):
    return DataLoader(data, batch_size, **options)


class OwnSampler:
    def __init__(self, indices, shuffles=False):
        self.indices, self.shuffles = list(indices), shuffles

    def __len__(self):
        return len(self.indices)

    def __iter__(self):
        if self.shuffles:  # in a way that no seed reaches
            random.SystemRandom().shuffle(self.indices)
        return iter(self.indices)


class ReversedBatches(BatchSampler):
    def __iter__(self):
        return (batch[::-1] for batch in reversed(list(super().__iter__())))


class OwnLoader(DataLoader):
    def __iter__(self):
        for batch in super().__iter__():
            yield batch.clone()


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class UnderstatedStream(Stream):
    def __len__(self):
        return 4


def descending(samples):
    return torch.tensor(sorted(samples, reverse=True))


def test_any_sampler_or_loader_of_a_map_style_dataset(check):
    def cases():
        torch.manual_seed(rank())  # so that the ranks shuffle differently
        for stage in ("validate", "predict"):
            yield outcome(loader(sampler=OwnSampler(ALL[::-1])), stage=stage), ALL
            yield outcome(loader(sampler=OwnSampler(ALL, shuffles=True)), stage=stage), ALL
            yield outcome(loader(shuffle=True), stage=stage), ALL
        yield outcome(loader(sampler=SubsetRandomSampler(ALL[4:]))), ALL[4:]
        yield outcome(loader(sampler=OwnSampler(ALL, shuffles=True)), key=None), ALL
        yield outcome(loader(sampler=OwnSampler(ALL, shuffles=True)), own_ids), ALL
        yield outcome(loader(sampler=OwnSampler(ALL, shuffles=True), num_workers=1)), ALL
        yield outcome(OwnLoader(ALL, 4)), ALL
        yield outcome(loader(collate_fn=descending)), ALL
        yield outcome(loader(collate_fn=descending), key=None), ALL
        yield outcome(loader(sampler=OwnSampler([7]))), [7]  # fewer samples than ranks
        yield outcome(loader(sampler=OwnSampler([7])), key=None), [7]
        yield outcome(loader(sampler=OwnSampler([3, 3, 1, 3, 2]))), [1, 2, 3]
        yield outcome(loader(sampler=OwnSampler([3, 3, 1, 3, 2])), key=None), [1, 2, 3, 3, 3]
        for key in (), None:
            batches = ReversedBatches(ALL, 4, False)
            yield outcome(DataLoader(ALL, batch_sampler=batches), key=key), ALL
            # Here each index is a list, so Lightning repeats a whole batch.
            yield outcome(loader(torch.tensor(ALL), None, sampler=batches), key=key), ALL
            own = DistributedSampler(ALL, ranks(), rank())
            yield outcome(loader(sampler=own), key=key), ALL
        unshared = {"use_distributed_sampler": False}
        yield outcome(loader(Subset(ALL, ALL[rank() :: ranks()])), trainer=unshared), ALL
        yield outcome(loader(), trainer=unshared), ALL

    check(cases)


def test_a_sampler_that_gives_all_ranks_one_order_keeps_it(on_ranks):
    order = [3, 9, 0, 10, 4, 1, 8, 2, 7, 5]

    def batches_seen():
        seen = []
        outcome(loader(sampler=OwnSampler(order)), lambda b: seen.extend(b.tolist()) or plain(b))
        return seen

    assert on_ranks(2, batches_seen) == [order[::2], order[1::2]]


def test_every_pass_of_a_fit_is_whole_with_persistent_workers_and_two_callbacks(on_ranks):
    def fit():
        aggregates, passes = [Aggregate(timeout=60), Aggregate({"m": "sum(x)"}, key=None)], []

        def note(trainer, _):
            for aggregate in () if trainer.sanity_checking else aggregates:
                passes.extend(sorted(each.table()["x"].tolist()) for each in aggregate.results)

        shuffled = OwnSampler(ALL, shuffles=True)
        workers = {"batch_size": 2, "num_workers": 1, "persistent_workers": True}
        loaders = [loader(sampler=shuffled, **workers), loader(collate_fn=descending, **workers)]
        trainer = make_trainer(*aggregates, LambdaCallback(on_validation_end=note), max_epochs=2)
        trainer.fit(Model(), loader(), loaders)
        return passes

    assert on_ranks(2, fit) == [[ALL] * 8] * 2


def test_steps_with_ids_of_their_own_several_rows_a_mean_or_a_mask(check):
    def cases():
        def padded(refusal, value):
            return refusal if ranks() > 1 else value

        def batch_mean(batch):
            return {"x": batch, "loss": batch.double().mean()}

        def evens(batch):
            return {"x": batch, "keep": batch % 2 == 0}

        yield outcome(loader(), own_ids), ALL
        yield outcome(loader(), key=None), ALL
        yield outcome(loader(), two_rows_each, key=("x", "view")), TWICE
        yield outcome(loader(), two_rows_each), r'samples but the push has \d rows.*"id"'
        yield outcome(loader(), two_rows_each, key=None), padded("padding.*no key", TWICE)
        yield outcome(loader(range(12)), two_rows_each, key=None), sorted([*range(12)] * 2)

        mean = {"metrics": {"m": "mean(loss)"}}
        yield outcome(loader(), batch_mean, **mean), padded("MetricError.*loss", 5)
        yield outcome(loader(batch_size=1), batch_mean, **mean), 5
        yield outcome(loader(range(12)), batch_mean, **mean), 5.5

        yield outcome(loader(), evens, mask="keep"), ALL[::2]
        yield outcome(loader(), evens, mask=None), ALL
        yield outcome(loader(), evens), 'mask="keep"'

        def one_batch(batches):
            return plain(next(batches)[0])

        def two_batches(batches):
            return plain(torch.cat([next(batches)[0], next(batches)[0]]))

        yield outcome(loader(), one_batch, model=DrawsItsBatches), ALL
        yield outcome(loader(range(23), 2), two_batches, model=DrawsItsBatches), [*range(23)]

    check(cases)


def test_a_step_may_return_a_tensor_whose_memory_is_not_its_values(check):
    def cases():
        def freed(batch):
            whole = batch.clone()
            whole.untyped_storage().resize_(0)
            return {"x": whole}

        def replicated(batch):
            # The oldest torch has these only under this name.
            from torch.distributed._tensor import DTensor, Replicate, init_device_mesh

            mesh = init_device_mesh("cpu", (ranks(),))
            return {"x": DTensor.from_local(batch, mesh, [Replicate()], run_check=False)}

        yield outcome(loader(), freed), "freed or shrunk"
        if ranks() > 1:
            yield outcome(loader(), replicated), ALL

    check(cases)


def test_a_step_that_reorders_its_rows_needs_ids(check):
    def cases():
        pairs = [(x + 0.5, x % 2) for x in ALL]
        records = [{"x": x, "kind": x % 2} for x in ALL]

        def flipped(**members):
            return lambda batch: {name: batch[key].flip(0) for name, key in members.items()}

        def guesses_backwards(batch):
            return {"x": batch["x"], "y": batch["kind"].flip(0)}

        def only_predicts(batch):
            return {"x": batch[1].flip(0)}

        def inverts(batch):
            return {"x": batch["x"] + 100, "kind": 1 - batch["kind"]}

        def guesses_labels(batch):
            return {"x": batch["x"] + 100, "kind": batch["kind"].roll(1)}

        refusal = 'returned ".*" in another order.*"id"'
        yield outcome(loader(pairs), flipped(x=0)), refusal
        yield outcome(loader([(0, x) for x in range(64)]), flipped(label=1)), refusal
        yield outcome(loader(records), flipped(x="x")), refusal
        yield outcome(loader(records), flipped(x="x", id="x")), ALL
        yield outcome(loader(records), flipped(x="x"), key="x"), ALL
        yield outcome(loader(records), guesses_backwards), ALL
        yield len(outcome(loader(pairs), only_predicts)), 11
        mixed = DataLoader([(0.1, 0.9), (0.1, 0.1), (0.9, 0.1)], 3)  # each is the other, reordered
        yield outcome(mixed, lambda batch: {"x": batch[0]}), [0.1, 0.1, 0.9]
        halves = [{"x": x, "kind": x // 2 % 2} for x in range(80)]
        yield len(outcome(loader(halves), inverts)), 80
        yield len(outcome(loader(halves[:8]), guesses_labels, stage="predict")), 8

    check(cases, counts=(1, 2))


def test_samples_that_no_step_returned_are_an_error_unless_that_is_meant(check):
    def cases():
        def dropping():
            return loader(range(14), drop_last=True, batch_size=3 if ranks() < 3 else 2)

        def without_5(batch):
            return None if 5 in batch else own_ids(batch)

        def stops_at_5(batch):
            if 5 in batch:
                raise StopIteration
            return own_ids(batch)

        missing, twelve = "Incomplete.*expect=False", list(range(12))
        yield outcome(dropping()), missing
        yield outcome(dropping(), own_ids), missing
        yield outcome(dropping(), key=None), missing
        yield outcome(dropping(), two_rows_each, key=("x", "view")), missing
        yield outcome(dropping(), trainer={"limit_val_batches": 100}), missing
        yield (
            outcome(
                loader(sampler=OwnSampler(ALL), batch_size=5, drop_last=True),
                trainer={"use_distributed_sampler": False},
            ),
            missing,
        )
        yield outcome(dropping(), expect=False), twelve
        yield outcome(loader(), without_5), missing
        yield outcome(loader(), stops_at_5), missing
        yield outcome(loader(), trainer={"limit_val_batches": 1}), ALL[: 4 * ranks()]

        if ranks() > 1:  # Lightning shards this sampler's shard again
            shard = OwnSampler(range(12)[rank() :: ranks()])
            twice = "other samples on each rank.*use_distributed_sampler=False"
            yield outcome(loader(twelve, sampler=shard)), twice
            unshared = {"use_distributed_sampler": False}
            yield outcome(loader(twelve, sampler=shard), trainer=unshared), twelve
            part = Subset(twelve, range(rank(), 12, ranks()))
            yield outcome(loader(part)), twice
            yield outcome(loader(part), trainer=unshared), twelve
            pair = CombinedLoader([loader(part), loader(part)], "max_size")
            yield outcome(pair, lambda batches: plain(batches[0])), twice
            yield outcome(loader(Subset(twelve, ALL))), ALL

    check(cases, counts=(1, 2))


def test_iterable_datasets_which_lightning_does_not_shard(check):
    def cases():
        def with_ids(batch):
            return {"id": batch, "x": batch}

        def without_5(batch):
            return None if 5 in batch else with_ids(batch)

        whole, shard = Stream(ALL), Stream(ALL[rank() :: ranks()])
        no_key = 'no key.*iterable dataset has no indices.*"id".*key=None' if ranks() > 1 else ALL
        yield outcome(loader(whole)), no_key
        yield outcome(loader(shard)), no_key
        yield outcome(loader(whole), with_ids), ALL
        yield outcome(loader(shard), with_ids), ALL
        yield outcome(loader(shard), key=None), ALL
        yield outcome(Stream(torch.tensor(shard.rows).split(4)), with_ids), ALL
        yield outcome(loader(shard, drop_last=True), with_ids), "Incomplete.*drop_last"
        yield outcome(loader(shard), without_5), "Incomplete.*expect=False"
        yield outcome(loader(UnderstatedStream(ALL)), with_ids), "Incomplete.*expect=False"

    check(cases, counts=(1, 2))


def test_combined_loaders_in_every_mode(check):
    def cases():
        def combined(mode, a, b):
            return CombinedLoader({"a": a, "b": b}, mode)

        def rows_of(name):
            return lambda batch: None if batch[name] is None else plain(batch[name])

        def both(batch):
            return plain(torch.cat([part for part in batch.values() if part is not None]))

        def both_with_ids(batch):
            return own_ids(both(batch)["x"])

        others = list(range(100, 105))
        for mode in ("min_size", "max_size", "max_size_cycle"):
            yield outcome(combined(mode, loader(), loader()), rows_of("b")), ALL
            yield outcome(combined(mode, loader(), loader()), rows_of("a"), key=None), ALL
            streams = [loader(Stream(ALL[rank() :: ranks()])) for _ in "ab"]
            yield outcome(combined(mode, *streams), rows_of("a"), key=None), ALL

        def unequal(mode):
            return combined(mode, loader(batch_size=2), loader(others, 3))

        for mode in ("max_size", "max_size_cycle"):
            yield outcome(unequal(mode), rows_of("a")), ALL
            yield outcome(unequal(mode), rows_of("b")), others
            yield outcome(unequal(mode), rows_of("b"), key=None), others
            yield outcome(unequal(mode), both_with_ids), ALL + others
        needs_ids = 'several loaders.*("id"|key)'
        yield outcome(unequal("max_size"), both), needs_ids if ranks() > 1 else ALL + others
        yield outcome(unequal("max_size_cycle"), both), needs_ids
        yield outcome(unequal("max_size_cycle"), both, key=None), needs_ids
        yield outcome(unequal("min_size"), both_with_ids), "in loader 0.*expect=False"
        yield outcome(unequal("min_size"), rows_of("a")), "Incomplete.*expect=False"
        yield outcome(unequal("min_size"), rows_of("b")), others
        yield outcome(unequal("min_size"), rows_of("a"), expect=False), ALL[:4]

        # Nothing shows whether the rows of the last steps are new or repeats.
        same_size = combined("max_size_cycle", loader(range(12), 1), loader(range(6), 1))
        yield outcome(same_size, rows_of("b")), "may be those of either"
        # Nor whether these are one for each of a's samples, or two for each of b's, which cycle.
        multiple = combined("max_size_cycle", loader(range(12), 2), loader(range(2), 1))
        yield outcome(multiple, rows_of("a")), "may be those of either"

    check(cases, counts=(1, 2))


def test_seeded_combinations_give_each_sample_once_or_an_error(on_ranks):
    def outcomes():
        draw, found = random.Random(0), []
        for _ in range(30):
            sizes = [draw.randint(3, 9) for _ in range(2)]
            loaders = [
                loader(range(n), draw.randint(1, 3), shuffle=draw.random() < 0.3) for n in sizes
            ]
            mode, part = draw.choice(["max_size", "max_size_cycle", "min_size"]), draw.randrange(2)
            columns, key = draw.choice([(plain, ()), (plain, None), (own_ids, ())])

            def step(batch, part=part, columns=columns):
                return None if batch[part] is None else columns(batch[part])

            got = outcome(CombinedLoader(loaders, mode), step, key=key)
            assert isinstance(got, str) or got == list(range(sizes[part])), (sizes, mode, part, key)
            found.append(not isinstance(got, str))
        return found

    first, second = on_ranks(2, outcomes)
    assert first == second
    assert sum(first) >= 10


@pytest.mark.parametrize("sampler", [None, OwnSampler(ALL)])
def test_a_validation_that_resumes_in_its_middle_runs_whole(on_ranks, sampler):
    def fit(stops_at, checkpoint=None):
        def step(batch):
            if batch[0] // ranks() == stops_at:
                raise InterruptedError
            return plain(batch)

        aggregate, values = Aggregate({"m": "mean(x)"}), []
        note = LambdaCallback(
            on_validation_end=lambda t, _: values.append(t.callback_metrics["m"].item())
        )
        saver = OnExceptionCheckpoint(".", f"stopped-{ranks()}")
        trainer = make_trainer(aggregate, note, saver, max_epochs=2, num_sanity_val_steps=0)
        held_out = loader(batch_size=1, sampler=sampler)
        with contextlib.suppress(InterruptedError):
            trainer.fit(Model(step), loader(), held_out, ckpt_path=checkpoint)
        return values

    def stop_and_resume():
        checkpoint = f"stopped-{ranks()}.ckpt"
        once = fit(3), fit(None, checkpoint)
        if ranks() > 1:  # rank 0 is deleting the checkpoint, which a new fit would resume from
            torch.distributed.barrier()
        return once, (fit(3), fit(2, checkpoint), fit(None, checkpoint))

    for count in (1, 2):
        for once, twice in on_ranks(count, stop_and_resume):
            assert once == ([], [5, 5])
            assert twice == ([], [], [5])  # Lightning itself skips a validation that stopped twice


def test_an_open_that_fails_aborts_every_dataset_of_the_pass_and_spares_the_next(on_ranks):
    os.mkdir("0")
    os.symlink("/dev/null", "1")

    def validate():
        aggregate = Aggregate(save="{loader}/rows.jsonl", timeout=60)
        with pytest.raises((muster.Invalid, muster.Incomplete), match="Not a directory") as caught:
            make_trainer(aggregate).validate(Model(), [loader(), loader()])
        if torch.distributed.get_rank() == 0:
            os.remove("1")
        make_trainer(aggregate).validate(Model(), [loader(), loader()])
        return caught.type, [result.rows for result in aggregate.results]

    assert on_ranks(2, validate) == [(muster.Invalid, [11, 11]), (muster.Incomplete, [11, 11])]


def test_the_trainer_keeps_its_own_loaders_and_can_be_pickled_during_a_pass():
    given, seen = loader(), []

    def look(trainer, *_):
        seen.append(trainer.val_dataloaders is given)
        seen.append(
            pickle.loads(pickle.dumps(trainer.validate_loop._combined_loader)).flattened[0].dataset
            == ALL
        )

    make_trainer(Aggregate(), LambdaCallback(on_validation_batch_end=look)).validate(Model(), given)
    assert seen == [True] * 6


def test_a_refused_pass_leaves_its_own_rows_and_not_the_result_before(on_ranks):
    def validate():
        trainer = make_trainer(aggregate := Aggregate(timeout=60))
        trainer.validate(Model(), loader())
        with pytest.raises(muster.Incomplete, match="missing ids 8-10"):
            trainer.validate(Model(), loader(drop_last=True))
        return aggregate.result.complete, aggregate.result.table()["x"].tolist()

    assert on_ranks(2, validate) == [(False, ALL[:8])] * 2
