"""What people do with all_gather, on real gloo ranks."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import snapshot_download
from sklearn.metrics import ndcg_score, roc_auc_score

from harness import ROOT

SCRIPTS = Path(__file__).parent / "scripts"


def test_shards_of_7_0_and_4_rows_give_the_one_process_value(launch):
    scores = [0.1, 0.8, 0.6, 0.4, 0.9, 0.3, 0.7, 0.2, 0.55, 0.5, 0.95]
    auc = roc_auc_score([0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1], scores)
    done = launch.torchrun(3, ROOT / "examples/uneven_shards.py")
    assert sorted(done.stdout.splitlines()) == [
        f"predictions: {scores}",
        *(f"rank {r} pushed {n} rows and reads AUROC {auc:.4f}" for r, n in enumerate([7, 0, 4])),
    ]


def test_only_rank_0_asks_and_the_metric_runs_once(launch):
    done = launch.torchrun(3, ROOT / "examples/generate.py")
    # Of the starts 1 to 23, the sequences of 7, 9, 14, 15, 18 and 19 are longer than 16.
    assert done.stdout.splitlines() == [
        "scoring 23 sequences",
        f"exact match {17 / 23:.4f}; 1 padding row removed",
        "the sixth: [6, 3, 10, 5, 16, 8, 4, 2, 1]",
    ]


def test_every_patient_is_saved_once_with_its_types(launch):
    launch.torchrun(2, ROOT / "examples/records.py", "patients.parquet")
    saved = pq.read_table("patients.parquet")
    assert saved["patient"].to_pylist() == [f"case-{number:03}" for number in range(7)]
    dice = pa.struct({"liver": pa.float32(), "tumour": pa.float32()})
    assert saved.schema.types == [pa.large_string(), pa.float64(), dice]


def test_a_recommenders_stream_at_full_size_gets_exact_ndcg_and_recall(launch):
    path = ROOT / "examples/recommender.py"
    rows, printed = launch.torchrun(2, path).stdout.split(" rows: ")
    assert int(rows) == 2001 * 1024

    example = runpy.run_path(str(path))
    model, batches = example["make_model"](), list(example["Impressions"](2001, 0, 1))
    with torch.no_grad():
        score = torch.cat([model(batch["features"]).squeeze(1) for batch in batches]).numpy()
    user, clicked = (torch.cat([b[name] for b in batches]).numpy() for name in ["user", "clicked"])
    order = np.argsort(user, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(user[order])) + 1)
    shape = len(groups), max(map(len, groups))
    scores, truth = np.full(shape, -1e9), np.zeros(shape)
    for index, group in enumerate(groups):
        scores[index, : len(group)], truth[index, : len(group)] = score[group], clicked[group]
    hits = np.take_along_axis(truth, np.argsort(-scores)[:, :10], 1).sum(1)
    expected = {
        "ndcg": ndcg_score(truth, scores, k=10),
        "recall": np.mean(hits / np.maximum(truth.sum(1), 1)),
    }
    assert ast.literal_eval(printed) == pytest.approx(expected, abs=1e-9)


def test_passes_of_several_kinds_on_two_ranks(launch):
    assert launch.torchrun(2, SCRIPTS / "two_ranks.py").stdout.count("passed") == 2


def test_a_real_model_gives_the_same_table_from_three_ranks_as_from_one(launch):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    try:
        model = snapshot_download(name, allow_patterns=["*.safetensors", "*.json", "vocab.txt"])
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    launch.torchrun(3, SCRIPTS / "sentiment.py", model, "three.parquet")
    launch.python(SCRIPTS / "sentiment.py", model, "one.parquet")
    one, three = pq.read_table("one.parquet"), pq.read_table("three.parquet")
    assert three.equals(one)
    assert one["predicted"].to_pylist() == [1, 0] * 3 + [1]
