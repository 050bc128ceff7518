"""On each of two ranks: pushes what torch's tensor parallelism returns, and checks the rows."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import muster

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
inputs = torch.randn(6, 4)
whole = model(inputs).detach()
parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
assert isinstance(model(inputs), functional.AsyncCollectiveTensor)

ids = distribute_tensor(torch.arange(6), mesh, [Replicate()])
by_rows, by_columns = (distribute_tensor(whole, mesh, [Shard(axis)]) for axis in (0, 1))
partial = DTensor.from_local(whole / 2, mesh, [Partial()])
unsplit = init_device_mesh("cpu", (2, 1))
columns = {
    "layer": model(inputs),
    "view": model(inputs).T.T[:6],
    "items": list(model(inputs)),
    "replicated": partial.redistribute(placements=[Replicate()], async_op=True),
    "one_shard": distribute_tensor(whole, unsplit, [Replicate(), Shard(1)]),
    "by_rows": by_rows.full_tensor(),
    "by_columns": by_columns.full_tensor(),
    "partial": partial.full_tensor(),
}
kept = list(distribute_tensor(torch.ones(6, dtype=torch.bool), mesh, [Replicate()]))
elsewhere = DTensor.from_local(whole, DeviceMesh("cpu", [0]), [Replicate()], run_check=False)

with muster.open("whole", mask="kept") as out:
    if dist.get_rank() == 1:  # alone, so that a collective would never end
        for part in (by_rows, by_columns, partial):
            with pytest.raises(muster.Invalid, match="full_tensor") as refusal:
                out.push_row(id=0, kept=True, x={"a": [part]})
            assert ("to_local" in str(refusal.value)) == (part is by_rows)
        with pytest.raises(muster.Invalid, match="other ranks"):
            out.push(id=ids, kept=True, x=elsewhere)
    with CommDebugMode() as collectives:
        out.push(columns, id=ids, kept=kept)
    assert collectives.get_total_counts() == 0
table = out.result().table()
for name in columns:
    torch.testing.assert_close(table.torch(name), whole)

with muster.open("local") as out:
    out.push(id=ids.redistribute(placements=[Shard(0)]).to_local(), x=by_rows.to_local())
assert torch.equal(out.result().table().torch("x"), whole)
dist.destroy_process_group()
print("checked")
