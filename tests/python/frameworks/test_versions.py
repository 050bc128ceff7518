"""The oldest release of each framework: where it is stated, and what an older one is told."""

import importlib
import re
import sys

import lightning
import pytest
import pytorch_lightning
import torch
import torchmetrics

import muster
from harness import ROOT
from muster.adapter import needs_package
from muster.lightning import Aggregate

PINS = dict(re.findall(r"(\S+)==(\S+)", (ROOT / "tests/oldest-requirements.txt").read_text()))
TESTED = {name.replace("-", "_"): version for name, version in PINS.items() if name != "pyarrow"}


def refused(package, version):
    oldest = TESTED[package].removesuffix(".0")
    message = f"needs {package} {oldest} or later, and this is {version}: "
    message += f"pip install --upgrade '{package}>={oldest}'"
    return pytest.raises(muster.Unsupported, match=re.escape(message))


@pytest.mark.parametrize("package", TESTED)
def test_the_release_that_is_tested_is_the_oldest_accepted_and_documented(package, monkeypatch):
    module, tested = importlib.import_module(package), TESTED[package]
    major, minor, patch = map(int, tested.split("."))
    for version in [tested, f"{tested}a0+6ddf5cf85e.nv24.04", f"{major}.100.0", "100.0.dev0"]:
        monkeypatch.setattr(module, "__version__", version)
        with needs_package(package, "this"):
            importlib.import_module(package)

    before = (
        f"{major}.{minor}.{patch - 1}"
        if patch
        else f"{major}.{minor - 1}.9"
        if minor
        else f"{major - 1}.99.9"
    )
    monkeypatch.setattr(module, "__version__", before)
    for imported in [package, f"{package}.added_later"]:
        with refused(package, before), needs_package(package, "this"):
            importlib.import_module(imported)

    name, oldest = package.removeprefix("pytorch_"), tested.removesuffix(".0")
    assert f'"{name}>={oldest}"' in (ROOT / "pyproject.toml").read_text()
    assert re.search(rf"\b{name} {oldest}\b", (ROOT / "docs/python.md").read_text(), re.I)


def test_an_old_torch_is_refused_at_the_open(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "1.13.1+cu117")
    with refused("torch", "1.13.1+cu117"):
        muster.open("test")


def test_an_old_torchmetrics_is_refused_only_where_it_is_used(monkeypatch):
    monkeypatch.setattr(torchmetrics, "__version__", "0.11.4")
    with refused("torchmetrics", "0.11.4"):
        muster.open("test", torchmetrics.MeanMetric())
    with muster.open("test", "mean(x)") as out:
        out.push(x=[1, 3])
    assert out.result()["mean"] == 2


@pytest.mark.parametrize("package", ["transformers", "accelerate"])
def test_an_old_package_of_hugging_faces_is_refused_at_the_import(package, monkeypatch):
    monkeypatch.setattr(importlib.import_module(package), "__version__", "0.20.3")
    monkeypatch.delitem(sys.modules, "muster.huggingface", raising=False)
    with refused(package, "0.20.3"):
        importlib.import_module("muster.huggingface")


@pytest.mark.parametrize(
    ("old", "new"), [(lightning, pytorch_lightning), (pytorch_lightning, lightning)]
)
def test_of_two_lightnings_only_the_one_in_use_must_be_new_enough(old, new, monkeypatch):
    def test_with(package):
        class Model(package.LightningModule):
            def test_step(self, batch):
                return {"x": batch}

        trainer = package.Trainer(accelerator="cpu", callbacks=[Aggregate("mean(x)")], logger=False)
        return trainer.test(Model(), torch.utils.data.DataLoader([1, 3]))

    monkeypatch.setattr(old, "__version__", "2.0.9")
    assert test_with(new) == [{"mean": 2}]
    with refused(old.__name__, "2.0.9"):
        test_with(old)

    monkeypatch.setitem(sys.modules, new.Trainer.__module__.partition(".trainer")[0], None)
    monkeypatch.delitem(sys.modules, "muster.lightning")
    with refused(old.__name__, "2.0.9"):
        importlib.import_module("muster.lightning")
