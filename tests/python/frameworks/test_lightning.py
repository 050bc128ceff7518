import copy
import csv
import math
import os
import re
import sys
import warnings
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import lightning.pytorch as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytorch_lightning
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, IterableDataset, Subset

import muster
from harness import wait_until
from muster.lightning import Aggregate

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    "ignore::lightning_fabric.utilities.warnings.PossibleUserWarning",
)

AUC = {"auc": "auroc(score, label)"}
FEATURES = torch.randn(23, 4, generator=torch.Generator().manual_seed(0))
DATA = [{"x": x, "label": int(x[0] > 0), "index": index} for index, x in enumerate(FEATURES)]


def make_model(step=None, package=pl):
    """`step` takes the model and a batch, and gives the columns."""

    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.allow_zero_length_dataloader_with_multiple_devices = True
            self.norm, self.linear = torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1)

        def forward(self, x):
            # A matrix product's last bits would depend on the batch's shape.
            return (self.norm(x) * self.linear.weight).sum(1) + self.linear.bias

        def training_step(self, batch):
            return (self(batch["x"]) - batch["label"]).square().mean()

        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            return step(self, batch) if step else {"score": self(batch["x"]), **batch}

        test_step = predict_step = validation_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.05)

    torch.manual_seed(0)
    return Model()


def make_trainer(*callbacks, package=pl, **options):
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    defaults = {
        "accelerator": "cpu",
        "devices": ranks,
        "strategy": "ddp" if ranks > 1 else "auto",
        "max_epochs": 1,
        "logger": False,
        "enable_checkpointing": any(isinstance(c, ModelCheckpoint) for c in callbacks),
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    return package.Trainer(callbacks=list(callbacks), **defaults | options)


def loader(data=DATA, batch_size=4, **options):
    return DataLoader(data, batch_size, **options)


def auc_of(model, data=DATA):
    with torch.no_grad():
        scores = model.eval()(torch.stack([row["x"] for row in data]))
    return pytest.approx(roc_auc_score([row["label"] for row in data], scores), abs=1e-15)


class Records(pl.loggers.Logger):
    name, version = "records", 0

    def __init__(self):
        self.records = []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        self.records.append((step, metrics))


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def test_every_stage_gives_the_one_process_value_on_1_2_and_3_ranks(on_ranks):
    def evaluate():
        values = []
        for package in (pl, pytorch_lightning):
            aggregate = Aggregate(AUC)
            trainer, model = make_trainer(aggregate, package=package), make_model(package=package)
            for stage in (trainer.validate, trainer.test, trainer.predict):
                returned = stage(model, loader())
                table = aggregate.result.table()
                assert table["id"].tolist() == table["index"].tolist() == list(range(23))
                if stage != trainer.predict:
                    assert returned == [dict(aggregate.result)]
                    assert aggregate.result.duplicates == -23 % trainer.world_size
                values.append((aggregate.result["auc"], table["score"].tolist()))
        return values

    (alone,) = on_ranks(1, evaluate)
    assert [auc for auc, _ in alone] == [auc_of(make_model())] * 6
    assert on_ranks(2, evaluate) + on_ranks(3, evaluate) == [alone] * 5


def test_the_checkpoint_kept_is_the_best_and_a_tiny_gain_counts(on_ranks):
    def fit(scores):
        best = ModelCheckpoint(f"kept-{scores[0]}", "{epoch}", monitor="score", mode="max")
        stop = EarlyStopping("score", mode="max", patience=1)
        aggregate = Aggregate({"score": lambda table: scores[table["epoch"][0]]})
        trainer = make_trainer(best, stop, aggregate, max_epochs=5)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            trainer.fit(make_model(lambda m, _: {"epoch": m.current_epoch}), loader(), loader())
        assert not [warning for warning in said if "sync_dist" in str(warning.message)]
        return Path(best.best_model_path).name, best.best_model_score.item(), stop.stopped_epoch

    kept = on_ranks(2, lambda: [fit([0.5, 0.7, 0.6]), fit([0.6, 0.6 + 1e-12, 0.6])])
    assert kept == [[("epoch=1.ckpt", 0.7, 2), ("epoch=1.ckpt", 0.6 + 1e-12, 2)]] * 2


def test_one_file_holds_every_patient_once_with_its_types(on_ranks):
    def step(model, batch):
        score = model(batch["x"])[0]
        dice = {"liver": score, "tumour": score.double()}
        return {"id": f"case-{batch['index'].item():02}", "seconds": 0.25, "dice": dice}

    aggregate = Aggregate(save="{stage}.parquet")
    on_ranks(2, lambda: make_trainer(aggregate).test(make_model(step), loader(batch_size=1)))
    saved = pq.read_table("test.parquet")
    assert saved["id"].to_pylist() == [f"case-{index:02}" for index in range(23)]
    dice = pa.struct({"liver": pa.float32(), "tumour": pa.float64()})
    assert saved.schema.types == [pa.large_string(), pa.float64(), dice]


def test_several_loaders_checked_within_the_epoch_and_cut_short(on_ranks):
    def fit():
        aggregate, logger = Aggregate({**AUC, "rows": len}, "val-{step}.jsonl"), Records()
        trainer = make_trainer(aggregate, logger=logger, val_check_interval=2, limit_val_batches=2)
        model = make_model()
        trainer.fit(model, loader(batch_size=3), [loader(shuffle=True), loader(DATA[:7])])
        assert trainer.callback_metrics["auc/dataloader_idx_1"].item() == auc_of(model, DATA[:7])
        for result in aggregate.results:
            assert result.table()["id"].tolist() == result.table()["index"].tolist()
        return [
            (s, m["rows/dataloader_idx_0"], m["rows/dataloader_idx_1"]) for s, m in logger.records
        ]

    assert on_ranks(2, fit)[0] == [(1, 16, 7), (3, 16, 7)]
    saved = {path.name: len(path.read_text().splitlines()) for path in Path().glob("*.jsonl")}
    assert saved == {
        "val-2-0.jsonl": 16,
        "val-2-1.jsonl": 7,
        "val-4-0.jsonl": 16,
        "val-4-1.jsonl": 7,
    }


class Echo(pl.LightningModule):
    """Returns each batch as a column, in every stage."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        return self.weight.sum()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return {"=x": batch}

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def saved_values(directory):
    """The last value in each CSV file of a directory, by the file's stem."""
    return {p.stem: int(p.read_text().rpartition(",")[2]) for p in Path(directory).glob("*.csv")}


def test_stages_and_loaders_keep_their_rows_and_the_latest_has_the_name(monkeypatch):
    os.mkdir("{braces}")
    monkeypatch.chdir("{braces}")
    aggregate = Aggregate(save="{{loader}}/rows.csv", formula_guard=False)
    trainer, of = make_trainer(aggregate, max_epochs=2), DataLoader
    trainer.fit(Echo(), of([0]), of([1]))
    assert saved_values("{loader}") == {"rows": 1}
    assert Path("{loader}/rows.csv").read_text().count('"=x"') == 1
    trainer.validate(Echo(), of([2]))
    trainer.test(Echo(), of([3]))
    trainer.predict(Echo(), of([4]))
    trainer.test(Echo(), [of([5]), of([6])])
    trainer.predict(Echo(), [of([7]), of([8])])
    assert saved_values("{loader}") == {
        "rows-fit": 1,
        "rows-validate": 2,
        "rows-test": 3,
        "rows": 4,
        "rows-0-test": 5,
        "rows-1-test": 6,
        "rows-0": 7,
        "rows-1": 8,
    }


def test_stages_keep_their_rows_when_each_runs_in_new_processes(launch):
    launch.python("""
        import lightning, muster.lightning, torch

        class Echo(lightning.LightningModule):
            def test_step(self, batch):
                return {"x": batch}
            validation_step = test_step

        if __name__ == "__main__":
            trainer = lightning.Trainer(
                accelerator="cpu", strategy="ddp_spawn", devices=1, logger=False,
                callbacks=[muster.lightning.Aggregate(save="rows.csv")],
            )
            model = Echo()
            model.layer = torch.nn.Linear(1, 1)
            trainer.validate(model, torch.utils.data.DataLoader([1]))
            trainer.test(model, torch.utils.data.DataLoader([2]))
    """)
    assert saved_values(".") == {"rows-validate": 1, "rows": 2}


@pytest.mark.parametrize("stage", ["validate", "test"])
def test_each_loader_is_returned_and_printed_with_its_own_value(stage, capsys):
    trainer = make_trainer(Aggregate({"rows": len}), Aggregate({"all": lambda t: {"n": len(t)}}))
    returned = getattr(trainer, stage)(make_model(), [loader(), loader(DATA[:7]), loader([])])
    assert returned == [
        {f"rows/dataloader_idx_{index}": rows, f"all/n/dataloader_idx_{index}": rows}
        for index, rows in enumerate([23, 7, 0])
    ]
    assert re.search(r"rows\W+23\.0\W+7\.0", capsys.readouterr().out)


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("interval", [1.0, 2])
def test_a_rank_with_no_batches_does_not_deadlock_batch_norm(on_ranks, sized, interval):
    def fit():
        rank = torch.distributed.get_rank()
        share = [range(0), range(16), range(16, 23)][rank]
        held_out = Subset(DATA, share) if sized else Stream([{**DATA[i], "id": i} for i in share])
        aggregate, model = Aggregate(AUC), make_model()
        monitors = EarlyStopping("auc"), ModelCheckpoint("kept", monitor="auc")
        options = {"use_distributed_sampler": False, "val_check_interval": interval}
        trainer = make_trainer(aggregate, *monitors, max_epochs=2, **options)
        trainer.fit(model, loader(DATA[rank : rank + 16]), loader(held_out))
        with torch.no_grad():  # all ranks scored with the same statistics
            assert aggregate.result.table()["score"].tolist() == model.eval()(FEATURES).tolist()
        assert trainer.callback_metrics["auc"].item() == auc_of(model)
        trainer.test(model, loader(held_out))
        return aggregate.result.name, aggregate.result.rows

    assert on_ranks(3, fit) == [("test", 23)] * 3


def test_it_adds_no_collective(on_ranks, collectives):
    def count(*callbacks):
        trainer, model = make_trainer(*callbacks, max_epochs=2), make_model()
        stages = trainer.validate, trainer.test, trainer.predict
        fit = collectives(lambda: trainer.fit(model, loader(), loader()))
        return [fit, *(collectives(lambda s=stage: s(model, loader())) for stage in stages)]

    for without, with_it in on_ranks(2, lambda: (count(), count(Aggregate(AUC, "rows.jsonl")))):
        assert min(without) > 0
        assert with_it == without  # the buffer sync takes the place of DDP's own


def test_where_ids_are_unknown_it_refuses_before_training_or_is_told_to_keep_every_row(on_ranks):
    def fit():
        model, held_out = make_model(), loader(Stream(DATA[torch.distributed.get_rank() :: 2]))
        trainer = make_trainer(Aggregate(AUC))
        with pytest.raises(muster.Invalid, match=r"an iterable dataset has no indices.*key=None"):
            trainer.fit(model, loader(), held_out)
        assert trainer.global_step == 0

        make_trainer(aggregate := Aggregate(AUC, key=None)).fit(model, loader(), held_out)
        assert aggregate.result["auc"] == auc_of(model)
        return aggregate.result.rows

    assert on_ranks(2, fit) == [23] * 2


def test_a_rank_that_fails_tells_those_that_wait(on_ranks):
    def step(model, batch):
        assert model.global_rank == 0, "out of memory"
        return batch

    def validate():
        with pytest.raises((muster.Incomplete, AssertionError), match="out of memory") as caught:
            make_trainer(Aggregate()).validate(make_model(step), loader())
        return caught.type

    assert on_ranks(2, validate) == [muster.Incomplete, AssertionError]


def test_a_step_that_fails_leaves_a_partial_file_and_the_sanity_check_none(launch):
    source = f"""
        import sys
        sys.path[:0] = {[str(Path(__file__).parent), *sys.path]}
        import signal
        from test_lightning import Aggregate, loader, make_model, make_trainer
        from muster._files import saving

        def step(model, batch):
            if batch["index"][0] == 8 and not model.trainer.sanity_checking:
                raise ending
            return batch

        def fit(name):
            trainer = make_trainer(Aggregate(save=name + ".csv"))
            try:
                trainer.fit(make_model(step), loader(), loader())
            except (ValueError, SystemExit) as error:
                print(type(error).__name__)

        ending = ValueError()
        fit("failed")
        ending = KeyboardInterrupt()
        fit("interrupted")
        saving.save = lambda *_, **__: signal.raise_signal(signal.SIGINT)
        fit("twice")
        sys.exit(5)
        """
    ended = launch.python(source, status=5)
    assert ended.stdout.split() == ["ValueError", "SystemExit", "SystemExit"]
    assert sorted(map(str, Path().glob("*.csv"))) == [
        "failed.partial.csv",
        "interrupted.partial.csv",
    ]
    for path in Path().glob("*.csv"):
        assert f"the 8 rows that arrived are in {str(path.absolute())!r}" in ended.stderr
        assert len(path.read_text().splitlines()) == 1 + 8
    assert "twice.partial" not in ended.stderr


def test_one_device_may_test_inside_a_larger_job(on_ranks):
    def test():
        trainer = make_trainer(Aggregate(AUC), devices=1, strategy="auto")
        return trainer.test(make_model(), loader())

    assert on_ranks(2, test) == [[{"auc": auc_of(make_model())}]] * 2


def test_without_waiting_training_goes_on_and_values_keep_their_steps(on_ranks, launch):
    def held_back(table):
        wait_until(Path("released").exists)
        return table["score"].sum()

    def fit(wait):
        logger = Records()

        def release(trainer, _):
            if trainer.current_epoch == 2 and not wait:
                assert not logger.records
                if trainer.is_global_zero:
                    Path("released").touch()
                wait_until(lambda: all(ended.done() for ended in aggregate._unscored))

        def check(trainer, _):  # the values do not wait for the end
            assert logger.records or not trainer.is_global_zero

        aggregate = Aggregate({"sum": held_back}, wait=wait, metric_timeout=60)
        hooks = pl.callbacks.LambdaCallback(on_train_epoch_start=release, on_train_end=check)
        trainer = make_trainer(aggregate, hooks, logger=logger, max_epochs=3)
        trainer.fit(make_model(), loader(), loader())
        assert aggregate.result.step == trainer.global_step
        return logger.records

    late, prompt = on_ranks(2, lambda: (fit(False), fit(True)))[0]
    assert [step for step, _ in late] == [2, 5, 8]
    assert late == prompt


def test_a_late_value_may_not_be_monitored():
    for monitor in EarlyStopping("auc"), ModelCheckpoint(monitor="auc/dataloader_idx_0"):
        trainer = make_trainer(Aggregate(AUC, wait=False), monitor)
        with pytest.raises(muster.Invalid, match=f"{type(monitor).__name__} monitors 'auc"):
            trainer.fit(make_model(), loader(), loader())

    model = make_model()
    optimizer = model.configure_optimizers()
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    model.configure_optimizers = lambda: {
        "optimizer": optimizer,
        "lr_scheduler": {"scheduler": plateau, "monitor": "auc"},
    }
    with pytest.raises(muster.Invalid, match="ReduceLROnPlateau monitors 'auc'"):
        make_trainer(Aggregate(AUC, wait=False)).fit(model, loader(), loader())


@pytest.mark.parametrize(("stops", "epochs"), [(True, 1), (False, 3)])
def test_an_undefined_metric_is_explained(stops, epochs):
    positives = [row for row in DATA if row["label"]]
    trainer = make_trainer(Aggregate(AUC), EarlyStopping("auc", check_finite=stops), max_epochs=3)
    with pytest.warns(muster.MusterWarning, match=r"'auc' is undefined at step \d+.*NaN: ") as said:
        trainer.fit(make_model(), loader(), loader(positives))
    assert any("EarlyStopping will end training" in str(w.message) for w in said) == stops
    assert trainer.current_epoch == epochs
    assert math.isnan(trainer.callback_metrics["auc"])


def test_a_metric_that_lacks_a_column_fails_at_the_first_step_except_in_prediction():
    steps = []
    model = make_model(lambda model, batch: steps.append(1) or {"score": model(batch["x"])})
    with pytest.raises(muster.MetricError, match='no column "label"'):
        make_trainer(Aggregate(AUC)).validate(model, loader())
    assert len(steps) == 1
    aggregate = Aggregate(AUC)
    make_trainer(aggregate).predict(model, loader())
    assert aggregate.result.rows == len(DATA)
    assert 'no column "label"' in aggregate.result.metrics["auc"].error


def test_a_failing_metric_is_a_warning_in_the_sanity_check_and_then_an_error():
    trainer = make_trainer(Aggregate({"typo": lambda table: table["scores"]}))
    with (
        pytest.warns(muster.MusterWarning, match="in the sanity check"),
        pytest.raises(muster.MetricError, match="did you mean 'score'"),
    ):
        trainer.fit(make_model(), loader(), loader())
    assert trainer.global_step == 6


def test_the_numbers_in_a_dict_are_logged_and_arrays_are_not():
    aggregate = Aggregate({"stats": lambda table: {"rows": len(table), "ids": table["id"]}})
    assert make_trainer(aggregate).validate(make_model(), loader()) == [{"stats/rows": 23}]
    assert aggregate.result["stats"]["ids"].tolist() == list(range(23))
    assert copy.deepcopy(aggregate).result is None


def test_reading_a_renamed_metric_by_its_given_name_tells_the_new_one():
    trainer = make_trainer(Aggregate({"val_n": len}))
    (returned,) = trainer.test(make_model(), loader())
    from_spawned_rank = ForkingPickler.loads(ForkingPickler.dumps(returned))
    for values in returned, trainer.callback_metrics, from_spawned_rank:
        with pytest.raises(KeyError, match=r"'val_n' is logged as 'test_n'.* stages='test'"):
            values["val_n"]
        with pytest.raises(KeyError, match=r"^'val_other'$"):
            values["val_other"]
    assert yaml.safe_dump(returned) == yaml.dump(returned) == "test_n: 23.0\n"
    torch.save(returned, "returned.pt")
    assert torch.load("returned.pt", weights_only=True) == {"test_n": 23}


def test_a_dicts_keys_are_renamed_only_if_they_all_name_the_other_stage():
    values = {"a": {"val_x": 1, "val_y": 2}, "b": {"val": 3}, "c": {"val_set": 4, "train_set": 5}}
    metrics = {name: lambda _, value=value: value for name, value in values.items()}
    (returned,) = make_trainer(Aggregate(metrics)).test(make_model(), loader())
    assert returned == {"a/test_x": 1, "a/test_y": 2, "b/val": 3, "c/val_set": 4, "c/train_set": 5}
    with pytest.raises(KeyError, match="logged as 'a/test_x'"):
        returned["a/val_x"]
    (returned,) = make_trainer(Aggregate(metrics, stages="test")).test(make_model(), loader())
    assert returned["a/val_x"] == 1


def test_a_stage_is_not_logged_under_the_other_stages_name():
    names = "val_n", "n/Validation", "test/m", "n_valid", "interval", "val_both", "test_both"
    metrics = {name: lambda _, n=number: n for number, name in enumerate(names)}

    def step(model, batch):
        model.log("own_test" if model.trainer.testing else "other", -1.0, batch_size=1)
        return batch

    only_tests = Aggregate({"val_split": len}, stages="test")
    trainer = make_trainer(Aggregate(metrics | {"own_val": len}), only_tests)
    assert trainer.validate(make_model(step), loader()) == [
        {"val_n": 0, "n/Validation": 1, "val/m": 2, "n_valid": 3, "interval": 4, "val_both": 5}
        | {"own_val": 23, "other": -1}
    ]
    assert trainer.test(make_model(step), loader()) == [
        {"test_n": 0, "n/test": 1, "test/m": 2, "n_test": 3, "interval": 4, "test_both": 6}
        | {"own_test": -1, "val_split": 23}
    ]

    with pytest.raises(muster.Invalid, match="two metrics would be logged as 'auc'"):
        make_trainer(Aggregate(AUC), Aggregate(AUC | {"n": len})).test(make_model(), loader())
    trainer = make_trainer(Aggregate({"test_n": len}), EarlyStopping("test_n"))
    with pytest.raises(muster.Invalid, match="logs 'test_n' as 'val_n'; monitor that"):
        trainer.fit(make_model(), loader(), loader())


@pytest.mark.parametrize("wait", [True, False])
def test_a_logger_gets_bounds_and_slices_each_under_a_name_of_its_own(wait):
    def step(model, batch):
        # One sample has no AUROC, and two of the labels are also names of other values.
        sites = [["low", "paris", "n"][i % 3] if i else "alone" for i in batch["index"].tolist()]
        return {"score": model(batch["x"]), "site": sites, **batch}

    metrics = {"auc": "auroc(score, label, by=site, ci=0.9)", "auc/n": len}
    aggregate, logger = Aggregate(metrics, wait=wait), pl.loggers.CSVLogger("logs")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        make_trainer(aggregate, logger=logger, max_epochs=2).fit(
            make_model(step), loader(), loader()
        )
    assert not [warning for warning in said if "auc" in str(warning.message)]

    auc = aggregate.result.metrics["auc"]
    by_key = {"auc": auc, "auc/alone": auc.slices["alone"], "auc/paris": auc.slices["paris"]}
    by_key |= {"auc/low_slice": auc.slices["low"], "auc/n_slice": auc.slices["n"]}
    expected = {"auc/n": 23, "epoch": 1, "step": 11}
    for key, metric in by_key.items():
        expected |= {key: metric.value, **{f"{key}/{p}": n for p, n in metric.parts.items()}}
    _, last = csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines())
    logged = {key: float(text) for key, text in last.items()}
    assert logged["auc/low"] < logged["auc"] < logged["auc/high"]
    assert logged == pytest.approx(expected, rel=0, abs=0, nan_ok=True)


def test_a_monitored_slice_that_has_lost_its_rows_does_not_keep_its_old_value():
    aggregate = Aggregate({"mean": "mean(index, by=epoch)"})
    trainer = make_trainer(aggregate, EarlyStopping("mean/0", check_finite=False), max_epochs=2)
    model = make_model(lambda model, batch: {"epoch": model.current_epoch, **batch})
    trainer.fit(model, loader(), loader())
    assert trainer.callback_metrics["mean/1"] == 11
    assert trainer.callback_metrics["mean/0"].isnan()


def test_lost_samples_are_named_unless_that_is_meant():
    with pytest.raises(muster.Incomplete, match=r"missing ids 20-22.*expect=False"):
        make_trainer(Aggregate()).validate(make_model(), loader(drop_last=True))
    for aggregate, model, data in [
        (Aggregate(expect=False), make_model(), loader(drop_last=True)),
        (
            Aggregate(mask="keep"),
            make_model(lambda _, batch: {"keep": batch["index"] < 20, **batch}),
            loader(),
        ),
    ]:
        make_trainer(aggregate).validate(model, data)
        assert aggregate.result.rows == 20


def test_a_shuffled_loader_in_one_process_gives_each_row_its_own_index():
    aggregate, model = Aggregate(AUC), make_model()
    assert make_trainer(aggregate).test(model, loader(shuffle=True)) == [{"auc": auc_of(model)}]
    table = aggregate.result.table()
    assert table["id"].tolist() == table["index"].tolist() == list(range(23))


def test_fast_dev_run_and_resuming_from_within_an_epoch():
    aggregate = Aggregate(AUC)
    make_trainer(aggregate, fast_dev_run=2).fit(make_model(), loader(), loader())
    assert aggregate.result.rows == 8

    saver, model = ModelCheckpoint("kept", "{step}", save_top_k=-1), make_model()
    make_trainer(aggregate, saver, val_check_interval=3).fit(model, loader(), loader())
    trainer = make_trainer(aggregate, val_check_interval=3, max_epochs=2)
    trainer.fit(model, loader(), loader(), ckpt_path="kept/step=3.ckpt")
    assert (aggregate.result.rows, aggregate.result["auc"]) == (23, auc_of(model))


def test_mistakes_name_their_cure():
    def by_token(_, batch):
        return {"token": batch["x"].flatten()}

    with pytest.raises(muster.Invalid, match=r"4 samples.*key=None"):
        make_trainer(Aggregate()).validate(make_model(by_token), loader())
    make_trainer(tokens := Aggregate(key=None)).validate(make_model(by_token), loader())
    assert tokens.result.rows == 92

    bare = make_model(lambda model, batch: model(batch["x"]))
    with pytest.raises(muster.Invalid, match=r"predict_step must return a dict.*stages="):
        make_trainer(Aggregate()).predict(bare, loader())
    assert len(make_trainer(Aggregate(stages="test")).predict(bare, loader())) == 6

    for save, cure in [("/dev/null/a.csv", "Not a directory"), ("{run}.csv", "may hold {stage}")]:
        trainer = make_trainer(Aggregate(save=save))
        with pytest.raises(muster.Invalid, match=cure):
            trainer.fit(make_model(), loader(), loader())
        assert trainer.global_step == 0
    with pytest.raises(muster.Invalid, match="stages must be among"):
        Aggregate(stages=["val"])


def test_only_the_latest_pass_is_held(count_new_holders):
    trainer = make_trainer(Aggregate(AUC), max_epochs=4)
    trainer.fit(make_model(), loader(), loader())
    assert count_new_holders() == 1


def test_a_slice_s_label_is_escaped_in_the_printed_table_alone(launch):
    source = """
        import lightning.pytorch as pl, torch
        from muster.lightning import Aggregate
        class Model(pl.LightningModule):
            def test_step(self, batch):
                return {"x": batch, "site": ["\\x1b[2J\\u202e"] * len(batch)}
        callback = Aggregate(metrics={"m": "mean(x, by=site)"})
        trainer = pl.Trainer(
            accelerator="cpu", logger=False, enable_progress_bar=False, callbacks=[callback]
        )
        (report,) = trainer.test(Model(), torch.utils.data.DataLoader([1.0, 3.0], 2))
        assert report["m/\\x1b[2J\\u202e"] == 2, report
    """
    printed = launch.python(source).stdout
    assert r"m/\x1B[2J\u202E" in printed
    assert "\x1b[2J" not in printed and "\u202e" not in printed
