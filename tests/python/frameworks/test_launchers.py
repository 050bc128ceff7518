"""Whole programs, started as their users would start them."""

import re
import runpy

import pytest
import torch
from sklearn.metrics import roc_auc_score

from harness import ROOT


def test_a_metric_over_instances_is_logged_alike_on_every_ddp_rank(launch):
    port = str(launch.free_port())
    done = launch.python(ROOT / "examples/lightning_instances.py", MASTER_PORT=port)
    first, second = sorted(done.stdout.splitlines())
    assert second == first.replace("rank 0", "rank 1")
    top_1 = float(re.fullmatch(r"rank 0 logged a top-1 of (.*) over 101 rows", first)[1])
    assert top_1 > 0.7
    assert top_1 * 26 == pytest.approx(round(top_1 * 26))  # a share of all 26 instances
    assert "sync_dist" not in done.stderr


def test_ddp_spawn_takes_a_lambda_and_brings_the_values_back(launch):
    source = """
        import pytorch_lightning as pl
        import torch

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(()))

            def training_step(self, batch):
                return (self.weight * batch).sum()

            def validation_step(self, batch):
                return {"value": batch}

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        if __name__ == "__main__":
            aggregate = muster.lightning.Aggregate({"sum": lambda table: table["value"].sum()})
            trainer = pl.Trainer(
                accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=1, logger=False,
                enable_progress_bar=False, enable_model_summary=False, callbacks=aggregate,
            )
            loader = torch.utils.data.DataLoader(range(1, 24), 4)
            trainer.fit(Model(), loader, loader)
            print(trainer.callback_metrics["sum"].item())
    """
    assert launch.python(source).stdout == "276.0\n"


def test_accelerate_gives_the_one_process_value_on_1_2_and_3_ranks(launch, on_ranks):
    def run_example():
        from accelerate import Accelerator

        Accelerator.end_training = lambda _: None  # the fixture still needs the group
        example = runpy.run_path(str(ROOT / "examples/accelerate_loop.py"))
        result = example["out"].result()
        with torch.no_grad():
            expected = roc_auc_score(example["labels"], example["model"](example["features"]))
        assert result["auc"] == pytest.approx(expected, abs=1e-15)
        assert result.table()["label"].tolist() == example["labels"].tolist()
        return result["auc"], result.duplicates

    runs = [on_ranks(count, run_example)[0] for count in (1, 2, 3)]
    assert runs == [(runs[0][0], padding) for padding in (0, 11, 19)]


def test_each_framework_is_optional_and_its_absence_is_explained(launch):
    source = """
        import sys

        assert "torch" not in sys.modules
        absent = ["lightning", "pytorch_lightning", "transformers", "torchmetrics"]
        sys.modules.update(dict.fromkeys(absent))
        for name in ("lightning", "huggingface", "torchmetrics"):
            try:
                getattr(muster, name)
            except ImportError as error:
                print(error)
        with muster.open("val", ["accuracy(a, b)"]) as out:
            out.push(a=1, b=1)
        print(out.result()["accuracy"])
    """
    assert launch.python(source).stdout.splitlines() == [
        "muster.lightning needs lightning: pip install lightning",
        "muster.huggingface needs transformers: pip install transformers",
        "muster.torchmetrics needs torchmetrics: pip install torchmetrics",
        "1.0",
    ]
