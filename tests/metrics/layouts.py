"""The shapes and types in which programs push a task's samples."""

import dataclasses
import math

import numpy as np
import torch

from .tasks import BLOCK_SIZES, SAMPLES


@dataclasses.dataclass
class Layout:
    """`shapes` has each row's shape of samples. `axes` counts those of its axes that are not 1."""

    shapes: list
    axes: int
    padded: bool = False
    classes_first: bool = False

    def samples(self):
        """For each row, an array of the numbers of its samples, in which -1 is padding."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        rows = np.split(np.arange(SAMPLES), ends[:-1])
        if self.padded:
            return [np.pad(row, (0, 18 - len(row)), constant_values=-1) for row in rows]
        return [row.reshape(shape) for row, shape in zip(rows, self.shapes, strict=True)]


WHOLE_BLOCKS = [(size,) for size in BLOCK_SIZES]
SIXES = SAMPLES // 6
# In the first row, either axis of three classes' scores could be the classes'.
RAGGED = [(3,), (0,), (1,), (2,)] * SIXES
IMAGES = [shape for size in BLOCK_SIZES for shape in ([(2, 3)] if size == 6 else [(size // 2, 2)])]
LAYOUTS = {
    "one sample": Layout([()] * SAMPLES, 0),
    "an axis of 1": Layout([(1,)] * SAMPLES, 0),
    "lists of 6": Layout([(6,)] * SIXES, 1),
    "lists of 3": Layout([(3,)] * SIXES * 2, 1),
    "short ragged lists": Layout(RAGGED, 1),
    "ragged lists": Layout(WHOLE_BLOCKS, 1),
    "padded lists": Layout(WHOLE_BLOCKS, 1, padded=True),
    "images": Layout([(2, 3)] * SIXES, 2),
    "images of any size": Layout(IMAGES, 2),
}
LAYOUTS |= {
    f"{name}, classes first": dataclasses.replace(LAYOUTS[name], classes_first=True)
    for name in ("lists of 3", "short ragged lists", "padded lists", "images", "images of any size")
}

# The type of the columns that have fractions, and that of those that have whole numbers.
TYPES = [
    ("float64", "int64"),
    ("float32", "int32"),
    ("float16", "float16"),
    ("bfloat16", "bfloat16"),
    ("float32", "bool"),
    ("float64", "text"),
    ("float16", "int8"),
    ("bfloat16", "uint8"),
    ("float32", "float32"),
    ("float64", "float64"),
    ("float32", "int16"),
    ("float64", "uint16"),
    ("float32", "uint32"),
    ("float64", "uint64"),
]


def as_type(values, kind):
    """The values as a tensor of that type, or as nested lists of text."""
    if kind == "text":
        return np.asarray(values).astype(str).tolist()
    if kind == "bfloat16":
        return torch.tensor(values).bfloat16()
    return np.asarray(values).astype(kind)


def rounded(values, kind):
    """What that type keeps of the values, as f64."""
    if kind == "bfloat16":
        return as_type(values, kind).double().numpy()
    return np.asarray(values, float if kind == "text" else kind).astype(float)
