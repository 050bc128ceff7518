"""A Lightning metric that groups rows by instance, and so needs those of all ranks.

    python examples/lightning_instances.py

Gathering the rows by hand and logging on rank 0 hangs after the sanity check. Here the step
returns its columns, and every rank logs the same value.
"""

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch.utils.data import DataLoader, TensorDataset

import muster
from muster.lightning import Aggregate


def candidates(rows: int) -> TensorDataset:
    """Synthetic: each instance has up to four candidates, and the highest sum is the right one."""
    features, instance = torch.randn(rows, 8), torch.arange(rows) // 4
    best = torch.stack([features[instance == each].sum(1).max() for each in instance])
    return TensorDataset(features, instance, features.sum(1) == best)


def top_1(table: muster.Table) -> float:
    """The share of instances whose highest score went to the right candidate."""
    instance, score, label = table["instance"], table["score"], table["label"]
    groups = [instance == each for each in np.unique(instance)]
    return np.mean([label[rows][score[rows].argmax()] for rows in groups])


class Ranker(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.scorer = torch.nn.Linear(8, 1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        features, _, label = batch
        score = self.scorer(features).squeeze(1)
        return torch.nn.functional.binary_cross_entropy_with_logits(score, label.float())

    def validation_step(self, batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        features, instance, label = batch
        return {"instance": instance, "label": label, "score": self.scorer(features).squeeze(1)}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    torch.manual_seed(0)
    aggregate = Aggregate({"val_top_1": top_1, "val_auc": "auroc(score, label)"})
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        callbacks=[aggregate, EarlyStopping("val_top_1", mode="max")],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(Ranker(), DataLoader(candidates(400), 8), DataLoader(candidates(101), 8))
    logged, rows = trainer.callback_metrics["val_top_1"].item(), aggregate.result.rows
    print(f"rank {trainer.global_rank} logged a top-1 of {logged} over {rows} rows\n", end="")
