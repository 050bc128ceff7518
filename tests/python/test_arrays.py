"""Arrays whose memory is not simply their values: each gives its values, or names a cure."""

import subprocess
import sys
import types
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

import muster
from harness import DEADLINE_SECONDS

SCRIPTS = Path(__file__).parent / "scripts"
GRID = [[0, 1, 2], [3, 4, 6]]


def grid(dtype=torch.float32):
    return torch.tensor(GRID, dtype=dtype)


def quietly(make):
    """Calls `make` without torch's warnings that a feature is new or deprecated."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make()


class Halved(torch.Tensor):
    """A wrapper subclass that stores half of each value."""

    def __new__(cls, half):
        self = torch.Tensor._make_wrapper_subclass(cls, half.shape, dtype=half.dtype)
        self.half_values = half
        return self

    def __tensor_flatten__(self):
        return ["half_values"], None

    @classmethod
    def __torch_dispatch__(cls, function, classes, arguments=(), options=None):
        whole = tree_map_only(cls, lambda each: each.half_values * 2, arguments)
        return function(*whole, **options or {})


class Deferred(Halved):
    """A wrapper subclass whose operators compute nothing."""

    @classmethod
    def __torch_dispatch__(cls, function, classes, arguments=(), options=None):
        return arguments[0]


class WithoutOperators(Halved):
    @classmethod
    def __torch_dispatch__(cls, function, classes, arguments=(), options=None):
        return NotImplemented


class NoExport:
    """Has __dlpack__, which fails with an error of its library's own."""

    def __dlpack__(self, **options):
        raise LookupError

    __dlpack_device__ = __dlpack__

    def __array__(self, dtype=None, copy=None):
        return np.array(GRID)


class Text(NoExport):
    """Is like TensorFlow's tensor of text, whose export ends the process."""

    dtype = types.SimpleNamespace(is_numeric=False)

    def __dlpack__(self, **options):
        pytest.fail("text was exported")

    __dlpack_device__ = __dlpack__

    def __array__(self, dtype=None, copy=None):
        return np.array(["a", "bc"], object)


def with_storage_of(size, view=lambda whole: whole):
    whole = grid()
    part = view(whole)
    whole.untyped_storage().resize_(size)
    return part


def masked(mask):
    return torch.masked.masked_tensor(grid(), torch.tensor(mask, dtype=torch.bool).expand(2, 3))


# Each puts an array at one place of a push, and gets its rows back from the table's.
PLACES = {
    "column": (lambda out, x: out.push(x=x), lambda rows: rows),
    "dict": (lambda out, x: out.push(x={"a": x}), lambda rows: [row["a"] for row in rows]),
    "item": (lambda out, x: out.push(x=[x, x]), lambda rows: rows[1]),
    "row": (lambda out, x: out.push_row(x=x), lambda rows: rows[0]),
    "json": (lambda out, x: out.push(x=muster.Json({"a": x})), lambda rows: rows[0]["a"]),
}

READABLE = {
    "negated integers": (lambda: torch._neg_view(-grid(torch.int64)), GRID),
    "conjugate": (lambda: torch.complex(grid(), -grid()).conj().imag, GRID),
    "zero": (lambda: torch._efficientzerotensor(3, 2)[1:], [[0, 0], [0, 0]]),
    "what is left of a storage": (lambda: with_storage_of(12, lambda x: x[:1]), GRID[:1]),
    "wrapper": (lambda: Halved(grid() / 2), GRID),
    "csr": (lambda: grid().to_sparse_csr(), GRID),
    "uncoalesced": (lambda: torch.sparse_coo_tensor([[1, 1]], [2, 3], (2,)), [0, 5]),
    "scipy": (lambda: scipy.sparse.csr_array(GRID), GRID),
    "quantized": (lambda: torch.quantize_per_tensor(grid(), 0.5, 3, torch.quint8), GRID),
    "nested": (lambda: torch.nested.nested_tensor([[1], [2, 3]]), [[1], [2, 3]]),
    "jagged": (
        lambda: torch.nested.nested_tensor([[1], [2, 3]], layout=torch.jagged),
        [[1], [2, 3]],
    ),
    "masked nowhere": (lambda: masked(True), GRID),
    "masked row": (lambda: masked([[False], [True]]), [None, GRID[1]]),
    "numpy masked row": (lambda: np.ma.array(GRID, mask=[[1] * 3, [0] * 3]), [None, GRID[1]]),
    "numpy masked records": (
        lambda: np.ma.array([(1, 2), (3, 4)], "i4,i4", mask=[(0, 1), (0, 0)])["f1"],
        [None, 4],
    ),
    "byte-swapped": (lambda: np.array(GRID, ">f2"), GRID),
    "float8": (lambda: grid().to(torch.float8_e5m2), GRID),
    "numpy float8": (lambda: np.array(GRID, ml_dtypes.float8_e5m2), GRID),
    "numpy int4": (lambda: np.array(GRID, ml_dtypes.uint4), GRID),
    "no export": (NoExport, GRID),
    "text": (Text, ["a", "bc"]),
}

UNREADABLE = {
    "freed": (lambda: with_storage_of(0), "freed or shrunk"),
    "freed view": (lambda: with_storage_of(0, lambda x: x[1:]), "freed or shrunk"),
    "freed transpose": (lambda: with_storage_of(0, lambda x: x.T), "freed or shrunk"),
    "freed scalar": (lambda: with_storage_of(0, lambda x: x[1, 1]), "freed or shrunk"),
    "freed parameter": (lambda: with_storage_of(0, torch.nn.Parameter), "freed or shrunk"),
    "freed and wrapped": (lambda: with_storage_of(0, Halved), "freed or shrunk"),
    "shrunk": (lambda: with_storage_of(23), "freed or shrunk"),
    "shrunk view": (lambda: with_storage_of(12, lambda x: x[1:]), "freed or shrunk"),
    "meta": (lambda: grid().to("meta")[1:], "has no values"),
    "fake": (lambda: FakeTensorMode().from_tensor(grid()), "has no values"),
    "deferred": (lambda: Deferred(grid()), "does not copy its values"),
    "without operators": (lambda: WithoutOperators(grid()), "does not copy its values"),
    "complex": (lambda: torch.complex(grid(), grid()).conj(), ".real and .imag"),
    "too large": (lambda: torch.zeros(1).expand(2**40), "fewer rows"),
    "masked in part": (lambda: masked([True, False, True]), r"get_data\(\) and"),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", READABLE)
def test_an_array_gives_its_values_wherever_it_stands(kind, place):
    (make, expected), (push, read) = READABLE[kind], PLACES[place]
    with muster.open("test") as out:
        push(out, quietly(make))
    assert read([row["x"] for row in out.result().table().to_pylist()]) == expected


@pytest.mark.parametrize("kind", UNREADABLE)
def test_an_array_with_no_values_is_refused_wherever_it_stands(kind):
    make, cure = UNREADABLE[kind]
    with muster.open("test", mask="kept") as out:
        pushes = [push for push, _ in PLACES.values()]
        for push in [*pushes, lambda out, x: out.push(id=x), lambda out, x: out.push(kept=x)]:
            with pytest.raises(muster.Invalid, match=cure):
                push(out, quietly(make))
        out.push(x=1, kept=True)
    assert out.result().table().to_pylist() == [{"x": 1}]


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
def test_a_tensor_inside_a_transform_is_refused(transform):
    def push(x):
        with pytest.raises(muster.Invalid, match="return it from the transformed function"):
            out.push(x=x[1:])
        return x.sum()

    with muster.open("test") as out:
        out.push(x=transform(push)(grid()))
    assert out.result().table()["x"].size


def test_every_float8_is_exact(table_of):
    every = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)
    table = table_of({"torch": every, "numpy": np.arange(256, dtype="u1").view("float8_e4m3fn")})
    np.testing.assert_array_equal(table["torch"], table["numpy"])
    assert (np.nanmax(table["torch"]), table["torch"][1]) == (448, 2**-9)


def test_tensor_parallel_outputs_give_their_values_with_no_collective(launch):
    assert launch.torchrun(2, SCRIPTS / "tensor_parallel.py").stdout.count("checked") == 2


def test_jax_arrays_on_several_devices_give_their_values():
    command = [sys.executable, SCRIPTS / "jax_devices.py"]
    assert subprocess.check_output(command, text=True, timeout=DEADLINE_SECONDS) == "checked\n"
