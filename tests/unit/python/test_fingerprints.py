"""muster.adapter.fingerprint: copies of a dataset agree, and its parts do not."""

import dataclasses
import random
import uuid

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from muster.adapter import fingerprint


class Holder(Dataset):
    def __init__(self, length, **stored):
        vars(self).update(stored)
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        raise AssertionError("a sample was loaded")


@dataclasses.dataclass
class Question:
    task: str
    text: str


def noise(part):
    return np.random.default_rng().random(len(part))


def features(part):
    """Floats that each rank has computed, and rounded in its own way."""
    rows = np.stack([np.random.default_rng(n).random(3000) for n in part])
    return torch.from_numpy(rows * (1 + 1e-9 * noise(part))[:, None])


def files(part):
    return [f"/host {noise(part)[0]}/{n}.png" for n in part]


def in_any_order(**fields):
    """A dict in the order that a set of its names may have in some process."""
    return {name: fields[name] for name in random.sample(list(fields), len(fields))}


def columns(part):
    return in_any_order(
        row=list(range(len(part))), text=[f"is {n} odd?" for n in part], x=noise(part)
    )


def tool_call(n):
    return {"chat": [{"calls": [{"arguments": [[1, 2], [3]]}]}], "n": n}


FORMS = {
    "records in any order": lambda part: [in_any_order(n=n, m=n + 1, seed=n) for n in part],
    "columns in any order": lambda part: Holder(len(part), columns=columns(part)),
    "arrow in any order": lambda part: datasets.Dataset.from_dict(columns(part)),
    "state first": lambda part: Holder(
        len(part), seeds=noise(part), buffer=noise(part), items=list(part)
    ),
    "fields of state first": lambda part: [{"uuid": uuid.uuid4().hex, "n": n} for n in part],
    "flags first": lambda part: Holder(len(part), done=noise(part) > 0.5, items=list(part)),
    "labels first": lambda part: Holder(len(part), labels=[n // 50 for n in part], x=list(part)),
    "tags": lambda part: [list(in_any_order(a=0, b=0, **{f"tag {n}": 0})) for n in part],
    "transposed": lambda part: np.add.outer(np.ones((50, 50)), part).T,
    "numbered": lambda part: Holder(len(part), index=np.arange(len(part)), x=features(part)),
    "series": lambda part: Holder(len(part), x=pd.Series(part)),
    "seeds alone": lambda part: Holder(len(part), seeds=list(part)),
    "a folder each": lambda part: [f"{file}/scan.nii" for file in files(part)],
    "deep and ragged": lambda part: [tool_call(n) for n in part],
    "list": list,
    "array": np.array,
    "tensors": lambda part: TensorDataset(features(part), torch.zeros(len(part))),
    "bf16": lambda part: torch.tensor(part, dtype=torch.bfloat16) / 7,
    "records": lambda part: [{"task": "a", "n": [0, n], "seed": noise([n])} for n in part],
    "chats": lambda part: [[{"text": "be brief"}, {"text": f"what is {n}?"}] for n in part],
    "dataclasses": lambda part: [Question("sums", f"{n} + 1") for n in part],
    "files": lambda part: Holder(len(part), classes=["cat"], files=files(part), seeds=noise(part)),
    "encodings": lambda part: Holder(len(part), encodings={"input_ids": [[1, n] for n in part]}),
    "caches": lambda part: Holder(
        len(part), cache=noise(part), loaded=[*noise(part)[1:], None], items=list(part)
    ),
    "wrapped": lambda part: Holder(len(part), inner=Subset(Holder(200), part)),
    "joined": lambda part: ConcatDataset([[0], list(part)]),
    "frame": lambda part: Holder(len(part), frame=pd.DataFrame({"n": part, "x": noise(part)})),
    "arrow": lambda part: datasets.Dataset.from_dict({"file": files(part), "x": noise(part)}),
}


@pytest.mark.parametrize("make", FORMS.values(), ids=FORMS)
def test_copies_agree_and_parts_do_not(make):
    parts = range(0, 200, 2), range(1, 200, 2), range(1, 101), range(1, 102)
    assert len({fingerprint(make(part)) for part in parts * 2}) == len(parts)


def test_a_dataset_that_stores_nothing_known_is_told_by_its_length():
    odd = [object()] * 2, torch.eye(2).to_sparse(), torch.empty(2, device="meta"), np.array(1)
    assert fingerprint(Holder(2, odd=odd[1:])) == fingerprint(Holder(2)) != fingerprint(Holder(3))
    assert fingerprint(odd[0]) == fingerprint([object(), object()]) != fingerprint([])


def test_a_single_row_counts_by_all_its_fields():
    def row(token):
        return [in_any_order(attention_mask=[1, 1], input_ids=[1, token], file=files([0])[0])]

    assert fingerprint(row(2)) == fingerprint(row(2)) != fingerprint(row(3))
