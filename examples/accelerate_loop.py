"""An Accelerate evaluation loop, with a push in the place of `gather_for_metrics`.

    torchrun --nproc-per-node 2 examples/accelerate_loop.py

No rank waits for another until it asks for the result.
"""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

import muster

torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
features = torch.randn(101, 8)
labels = (model(features).squeeze(1) + torch.randn(101) / 2 > 0).detach()  # synthetic

accelerator = Accelerator(cpu=True)
model = accelerator.prepare_model(model, evaluation_mode=True)
loader = accelerator.prepare(DataLoader(TensorDataset(features, labels), batch_size=8))

with muster.open("val", metrics={"auc": "auroc(score, label)"}) as out, torch.no_grad():
    for x, y in out.iterate(loader):
        out.push(score=model(x).squeeze(1), label=y)

if accelerator.is_main_process:
    result = out.result()
    print(f"AUROC {result['auc']} over {result.rows} rows; {result.duplicates} were padding")
accelerator.end_training()
