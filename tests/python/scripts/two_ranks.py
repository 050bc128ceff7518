"""Several checks in one launch, since starting torch is what takes the time."""

import os
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Subset

import muster

warnings.simplefilter("error", muster.MusterWarning)
dist.init_process_group("gloo")
rank = dist.get_rank()


def a_sanity_check_that_feeds_one_of_two_datasets_leaves_no_trace():
    with muster.open("a", "auroc(x, y)") as fed, muster.open("b", "auroc(x, y)") as unfed:
        fed.push(id=rank + 100, x=0.5, y=rank)
    assert (fed.result().rows, unfed.result().rows) == (2, 0)
    assert np.isnan(unfed.result().metrics["auroc"].value)
    with muster.open("a") as real:
        real.push(id=rank)
    assert real.result().table()["id"].tolist() == [0, 1]


def ranks_start_the_next_pass_while_a_slow_metric_runs():
    gate = Path("gate").absolute()
    if rank == 0:
        os.mkfifo(gate)
    with muster.open("epoch", {"slow": lambda table: float(gate.read_text())}) as first:
        first.push(id=rank)
    with muster.open("epoch") as second:
        second.push(id=rank)
    assert (second.result().step, first.done()) == (1, False)
    dist.barrier()
    if rank == 1:
        gate.write_text("0.25")
    assert (first.result().step, first.result()["slow"]) == (0, 0.25)


def an_image_with_no_boxes_stays():
    counts = [[0, 5], [2]][rank]
    with muster.open("detections") as out:
        out.push(id=counts, found=[{"boxes": torch.ones(n, 4), "labels": [7] * n} for n in counts])
    table = out.result().table()
    assert [image["boxes"].shape for image in table["found"]] == [(0, 4), (2, 4), (5, 4)]
    assert [boxes.shape for boxes in table.torch("found.boxes")] == [(0, 4), (2, 4), (5, 4)]


def a_nearest_neighbour_function_sees_every_embedding():
    def nearest(table):
        vectors, labels = table["embedding"], np.array(table["label"])
        assert vectors.shape == (4, 2)
        similarity = vectors @ vectors.T - 9 * np.eye(4)
        return np.mean(labels[similarity.argmax(1)] == labels)

    embeddings = torch.tensor([[[1, 0], [0, 1]], [[0.9, 0.1], [0.1, 0.9]]])[rank]
    with muster.open("embeddings", [nearest], key=None) as out:
        out.push(embedding=embeddings, label=["A", "B"])
    assert out.result()["nearest"] == 1


def ranks_that_each_take_a_subset_get_its_indices():
    data = torch.arange(7) * 10
    with muster.open("subsets", expected_rows=7) as out:
        for batch in out.iterate(
            DataLoader(Subset(data, [[0, 2, 4, -1], [1, 3, 5, 6]][rank]), 2, num_workers=1)
        ):
            out.push(x=batch)
    assert out.result().table()["x"].tolist() == data.tolist()


a_sanity_check_that_feeds_one_of_two_datasets_leaves_no_trace()
ranks_start_the_next_pass_while_a_slow_metric_runs()
an_image_with_no_boxes_stays()
a_nearest_neighbour_function_sees_every_embedding()
ranks_that_each_take_a_subset_get_its_indices()
dist.destroy_process_group()
print("passed")
