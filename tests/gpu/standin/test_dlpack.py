import weakref
from ctypes import byref, c_void_p

import numpy as np
import pytest

import muster
from harness import DEADLINE_SECONDS

CUBE = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)


def column(out, name):
    return out.result(DEADLINE_SECONDS).table()[name].tolist()


@pytest.mark.parametrize("kind", ["tensor", "dlpack_array"])
def test_gpu_scores_cpu_labels_and_a_list_of_ids(gpu, kind):
    score = getattr(gpu, kind)([0.1, 0.8, 0.6, 0.4, 0.9])
    with muster.open("mixed", metrics={"auc": "auroc(score, label)"}) as out:
        out.push(id=[0, 1, 2, 3, 4], score=score, label=np.array([0, 1, 0, 1, 1]))
    assert out.result(DEADLINE_SECONDS)["auc"] == 5 / 6

    stats = out.stats()
    if stats["transport"] == "verbs":
        assert (stats["gpu_path"], stats["gpu_notes"]) == ("dmabuf", "")
        assert stats["gpu_ring_size"] == stats["ring_size"]
    else:
        assert (stats["gpu_path"], stats["gpu_ring_size"]) == ("pinned", 0)
        assert "transport sends from host memory" in stats["gpu_notes"]


@pytest.mark.parametrize(
    "other_columns", [{}, {"words": ["text takes the push", "through Python"]}]
)
def test_each_gpus_current_stream_orders_its_copy(gpus, other_columns):
    for gpu in gpus.values():
        gpu.use_side_stream()
        gpu.call_in_context("standin_hold", gpu.stream)
    a, b = gpus[0].tensor([1, 2]), gpus[1].tensor([3, 4])
    with muster.open("streams", key=None) as out:
        out.push(a=a, b=b, **other_columns)
        a.write(np.array([-1, -1]))
        b.write(np.array([-1, -1]))
        for gpu in gpus.values():
            with pytest.raises(TimeoutError):
                out.flush(0.3)
            gpu.call_in_context("standin_release", gpu.stream)
    assert (column(out, "a"), column(out, "b")) == ([1, 2], [3, 4])


def test_ids_keep_and_a_repeated_value_may_be_on_the_gpu(gpu):
    with muster.open("masked", mask="keep") as out:
        out.push(id=gpu.tensor([2, 1, 0]), keep=gpu.tensor([True, False, True]), x=gpu.tensor(0.5))
    assert (column(out, "id"), column(out, "x")) == ([0, 2], [0.5, 0.5])


@pytest.mark.parametrize("kind", ["tensor", "dlpack_array"])
@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, 1, 2], lambda x: x[:, -1], lambda x: x.T, lambda x: x[::-1, ::2, 1:]],
    ids=["element", "last", "transposed", "reversed"],
)
def test_views_that_are_not_contiguous(gpu, kind, view):
    tensor = getattr(gpu, kind)(CUBE, view)
    with muster.open("view", key=None) as out:
        out.push(x=tensor)
    assert column(out, "x") == view(CUBE).tolist()
    with muster.open("view", key=None) as out:
        out.push_row(x=tensor)
    assert column(out, "x") == [view(CUBE).tolist()]
    with muster.open("view", key=None) as out:
        out.push_row(x=[tensor])
    assert column(out, "x") == [[view(CUBE).tolist()]]


@pytest.mark.parametrize("wrap", [lambda x: [x, None], lambda x: [muster.Json({"a": x})]])
def test_another_librarys_array_where_only_torchs_can_go(gpu, wrap):
    refusal = pytest.raises(muster.Error, match=r'"x": .* copy it to the host')
    with muster.open("dlpack_array", key=None) as out, refusal:
        out.push(x=wrap(gpu.dlpack_array(1.5)))
    assert out.result(DEADLINE_SECONDS).rows == 0


def test_a_push_during_a_capture_is_refused(gpu):
    gpu.use_side_stream()
    tensor = gpu.tensor([1])
    with muster.open("graph", key=None) as out:
        gpu.call_in_context("cuStreamBeginCapture_v2", gpu.stream, 0)
        with pytest.raises(muster.Error, match="graph is being captured"):
            out.push(x=tensor)
        gpu.call_in_context("cuStreamEndCapture", gpu.stream, byref(c_void_p()))
        out.push(x=tensor)
    assert column(out, "x") == [1]


def test_another_librarys_array_lives_until_its_copy_is_made(gpu):
    array = gpu.dlpack_array([1])
    capsule_owner = weakref.ref(array)
    with muster.open("kept", key=None) as out:
        gpu.call_in_context("standin_hold", None)
        out.push(x=array)
        del array
        out.push(x=gpu.dlpack_array([2]))
        assert capsule_owner() is not None
        gpu.call_in_context("standin_release", None)
        out.flush()
        out.push(x=gpu.dlpack_array([3]))
        assert capsule_owner() is None
    assert column(out, "x") == [1, 2, 3]


@pytest.mark.parametrize("wait", ["flush", "result"])
def test_another_librarys_last_array_is_let_go(gpu, wait):
    array = gpu.dlpack_array([1])
    capsule_owner = weakref.ref(array)
    with muster.open("released", key=None) as out:
        gpu.call_in_context("standin_hold", None)
        out.push(x=array)
        del array
    with pytest.raises(TimeoutError):
        getattr(out, wait)(0.1)
    assert capsule_owner() is not None
    gpu.call_in_context("standin_release", None)
    getattr(out, wait)(DEADLINE_SECONDS)
    assert capsule_owner() is None


@pytest.mark.parametrize(
    ("kind", "on_side_stream"), [("tensor", False), ("tensor", True), ("dlpack_array", False)]
)
def test_a_push_of_three_columns_makes_eight_driver_calls(gpu, kind, on_side_stream):
    if on_side_stream:
        gpu.use_side_stream()
    counts = []
    with muster.open("calls") as out, gpu.current():
        for row in range(4):
            columns = {name: getattr(gpu, kind)([row]) for name in ("id", "score", "label")}
            before = gpu.count_calls()
            out.push(**columns)
            counts.append(gpu.count_calls() - before)
    assert counts[1:] == [8, 8, 8]
    assert column(out, "label") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("view", "is_gathered"),
    [(lambda x: x[:, 1], True), (lambda x: x[:, :255], True), (lambda x: x[:, :256], False)],
    ids=["element", "narrow", "wide"],
)
def test_a_tensor_gathers_its_own_narrow_rows(gpu, view, is_gathered):
    values = np.arange(3 * 300, dtype=np.float32).reshape(3, 300)
    tensor = gpu.tensor(values, view)
    copies = []

    def contiguous():
        copy = gpu.tensor(view(values).copy())
        copies.append(weakref.ref(copy))
        tensor.write(-values)  # so that a pitched copy would show
        return copy

    tensor.contiguous = contiguous
    with muster.open("gathered", key=None) as out:
        out.push(x=tensor)
    assert column(out, "x") == view(values).tolist()
    assert [copy() for copy in copies] == [None] * is_gathered
