"""Compares torchmetrics' classes, as Muster runs them, with a loop over the pushed batches."""

import copy
import inspect
import itertools
import re

import pytest
import torch
import torchmetrics as tm
from torchmetrics import classification, image, regression, retrieval, text
from torchmetrics.classification import BinaryAccuracy, BinaryAUROC, MulticlassRecall
from torchmetrics.image.fid import FrechetInceptionDistance

import muster
from muster.torchmetrics import bind

ROWS = 4200  # more than one of Muster's batches
RANDOM = torch.Generator().manual_seed(0)
# Values for the parameters that some classes have no default for.
REQUIRED = {"num_classes": 3, "num_labels": 3, "num_groups": 2, "beta": 2.0, "p": 3.0}
REQUIRED |= {"threshold": 0.5, "data_range": 1.0} | {
    f"min_{name}": 0.5 for name in ("precision", "recall", "sensitivity", "specificity")
}


def normal(*shape):
    return torch.randn(shape, generator=RANDOM)


def classes(count, *shape):
    return torch.randint(count, shape, generator=RANDOM)


def instances(module, prefix=""):
    for name in module.__all__:
        kind = getattr(module, name)
        if name.startswith(prefix) and inspect.isclass(kind) and not inspect.isabstract(kind):
            parameters = inspect.signature(kind.__init__).parameters
            yield kind(**{name: REQUIRED[name] for name in REQUIRED if name in parameters})


def split(size, **columns):
    rows = range(0, len(next(iter(columns.values()))), size)
    return [{name: values[n : n + size] for name, values in columns.items()} for n in rows]


def result_of(batches):
    with muster.open("test") as out:
        for batch in batches:
            out.push(batch)
    return out.result()


def own_loop(metric, batches):
    metric = copy.deepcopy(metric)
    for batch in batches:
        metric.update(*batch.values())
    return metric.compute()


def numbers(value):
    if isinstance(value, dict):
        return {key: numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [numbers(item) for item in value]
    return torch.as_tensor(value, dtype=torch.float64).squeeze()


def assert_as_own_loop(metrics, batches, pushes=None, tolerance=1e-4):
    result, metrics = result_of(pushes or batches), list(metrics)
    assert metrics
    for metric in metrics:
        required = inspect.signature(metric.update).parameters
        names = [name for name in required if name not in ("args", "kwargs")] or list(batches[0])
        given = [dict(itertools.islice(batch.items(), len(names))) for batch in batches]
        bound = bind(metric, dict(zip(names, given[0], strict=False)))
        torch.testing.assert_close(
            numbers(result.eval({"value": bound})["value"]),
            numbers(own_loop(metric, given)),
            rtol=tolerance,
            atol=tolerance / 10,
            equal_nan=True,
            msg=lambda message, metric=metric: f"{metric}: {message}",
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("task", "scores", "target"),
    [("Binary", (), (2,)), ("Multiclass", (3,), (3,)), ("Multilabel", (3,), (2, 3))],
)
def test_classification(task, scores, target, dtype):
    count, *shape = target
    columns = {"preds": normal(ROWS, *scores).to(dtype), "target": classes(count, ROWS, *shape)}
    metrics = list(instances(classification, task))
    if dtype != torch.float32:  # the loop's own sums would be rounded
        metrics = [m for m in metrics if not re.search("Calibration|Loss|Ranking|Coverage", str(m))]
    assert_as_own_loop(metrics, split(1000, **columns, groups=classes(2, ROWS)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_regression_and_its_half_precision_lose_nothing_to_rounding(dtype):
    for of_lists in (False, True):
        target = (3 * normal(ROWS, *[3] * of_lists)).abs() + 1
        columns = {"preds": (target + normal(*target.shape).abs()).to(dtype)}
        columns["target"] = target.to(dtype)
        metrics = [
            metric
            for metric in instances(regression)
            if any(word in str(metric) for word in ("Cosine", "Divergence")) == of_lists
            and not any(word in str(metric) for word in ("Kendall", "RankedProb"))
        ]
        widened = split(1000, **{name: values.float() for name, values in columns.items()})
        assert_as_own_loop(metrics, widened, split(100, **columns))


def test_retrieval_association_and_aggregation():
    rows = {"preds": normal(ROWS).sigmoid(), "target": classes(2, ROWS)}
    assert_as_own_loop(instances(retrieval), split(1000, **rows, indexes=classes(5, ROWS)))
    nominal = [tm.CramersV(3), tm.TheilsU(3), tm.TschuprowsT(3)]
    assert_as_own_loop(nominal, split(1000, preds=classes(3, ROWS), target=classes(3, ROWS)))
    totals = [tm.CatMetric(), tm.MaxMetric(), tm.MeanMetric(), tm.SumMetric()]
    assert_as_own_loop(totals, split(1000, value=normal(ROWS), weight=normal(ROWS).abs()))


def test_images_audio_and_text():
    preds, target = normal(2, 70, 2, 32, 32).sigmoid()
    ssim = image.StructuralSimilarityIndexMeasure
    metrics = [ssim(data_range=1.0), image.PeakSignalNoiseRatio(1.0), image.TotalVariation()]
    metrics += [image.SpectralAngleMapper(), tm.audio.SignalNoiseRatio()]
    assert_as_own_loop(metrics, split(16, preds=preds, target=target))
    # With no data_range, the loop would take each batch's.
    dimmed = {"preds": preds * torch.linspace(0.1, 1, 70).reshape(-1, 1, 1, 1), "target": preds / 9}
    assert_as_own_loop([ssim()], [dimmed], split(16, **dimmed))
    grey = {"preds": preds.reshape(-1, 1, 32, 32), "target": target.reshape(-1, 1, 32, 32)}
    grey["preds"][..., 8:] += 1  # an edge between blocks
    assert_as_own_loop(instances(image, "PeakSignalNoiseRatioWith"), [grey], split(16, **grey))

    said = ["the cat sat on the mat", "a dog ran off with it", "it rains all day long"]
    heard = ["the cat sat on a mat", "a dog ran off with it", "it rained all day"]
    rates = [text.WordErrorRate(), text.CharErrorRate(), text.WordInfoLost()]
    assert_as_own_loop(rates, split(2, preds=heard, target=said))
    references = [said[:1], said[1:], said[2:]]
    assert_as_own_loop(
        [text.BLEUScore(), text.CHRFScore()], split(2, preds=heard, target=references)
    )
    answers = [{"answers": {"answer_start": [0], "text": [s]}, "id": s} for s in said]
    guesses = [{"prediction_text": h, "id": s} for h, s in zip(heard, said, strict=True)]
    assert_as_own_loop([text.SQuAD()], split(2, preds=guesses, target=answers))


@pytest.mark.parametrize("outside", [slice(0, 1), slice(-1, None)])
@pytest.mark.parametrize(("task", "shape"), [("Binary", ()), ("Multiclass", (3,))])
def test_logits_are_told_from_probabilities_once_for_all_rows(task, shape, outside):
    rows = {"preds": normal(ROWS, *shape).sigmoid(), "target": classes(2 + len(shape), ROWS)}
    rows["preds"][outside] -= 2
    metrics = [
        m for m in instances(classification, task) if "groups" not in m._update_signature.parameters
    ]
    assert_as_own_loop(metrics, [rows])


def test_ignored_padding_does_not_make_probabilities_logits():
    preds, target = torch.tensor([0.2, 0.9, -100]), torch.tensor([0, 1, -100])
    result = result_of([{"preds": preds, "target": target}])
    assert result.eval(BinaryAccuracy(ignore_index=-100)) == 1


def test_ragged_rows_of_items_are_joined():
    lengths = [3, 1, 0, 5, 3, 2]
    for metrics, preds, target in (
        ([BinaryAccuracy(), BinaryAUROC()], normal(14), classes(2, 14)),
        ([MulticlassRecall(3)], normal(14, 3), classes(3, 14)),
        ([classification.MultilabelF1Score(3)], normal(14, 3), classes(2, 14, 3)),
        ([tm.R2Score(), tm.PearsonCorrCoef(), tm.SpearmanCorrCoef()], normal(14), normal(14)),
        ([tm.CosineSimilarity()], normal(14, 3), normal(14, 3)),
    ):
        pushes = split(4, preds=list(preds.split(lengths)), target=list(target.split(lengths)))
        assert_as_own_loop(metrics, [{"preds": preds, "target": target}], pushes)

    queries = torch.arange(6)
    rows = {"preds": normal(14).sigmoid(), "target": classes(2, 14)}
    push = {name: list(values.split(lengths)) for name, values in rows.items()}
    rows["indexes"] = queries.repeat_interleave(torch.tensor(lengths))
    assert_as_own_loop([retrieval.RetrievalMRR()], [rows], [push | {"indexes": queries}])
    uneven = {"preds": [normal(1), normal(2)], "target": [normal(2), normal(1)]}
    with pytest.raises(muster.MetricError, match="differ in length"):
        result_of([uneven]).eval(tm.R2Score())


def test_ragged_rows_that_are_one_sample_each_stay_apart():
    def batches(make):
        return [dict(zip(("preds", "target"), make(n), strict=True)) for n in (3, 2, 4, 2)]

    exact = classification.MulticlassExactMatch(3)
    by_sample = MulticlassRecall(3, multidim_average="samplewise")
    classes_first = batches(lambda n: (normal(9, 3, n), classes(3, 9, n)))
    assert_as_own_loop([exact, by_sample, MulticlassRecall(3)], classes_first)
    classes_last = [batch | {"preds": batch["preds"].mT} for batch in classes_first]
    assert_as_own_loop([exact, by_sample], classes_first, classes_last)
    assert_as_own_loop([text.Perplexity()], classes_last)
    assert_as_own_loop([exact], batches(lambda n: classes(2, 2, 9, n)))
    of_lists = [tm.KLDivergence(), tm.audio.SignalNoiseRatio()]
    assert_as_own_loop(of_lists, batches(lambda n: normal(2, 9, n).abs()))
    of_pixels = batches(lambda n: (normal(9, 3, n, 2), classes(3, 9, n, 2)))
    assert_as_own_loop([MulticlassRecall(3)], of_pixels)


def test_wrappers_and_compositions():
    binary = split(1000, preds=normal(ROWS), target=classes(2, ROWS))
    precision, recall = classification.BinaryPrecision(), classification.BinaryRecall()
    metrics = [2 * precision * recall / (precision + recall), abs(precision - 1)]
    if hasattr(tm.wrappers, "LambdaInputTransformer"):
        metrics.append(tm.wrappers.LambdaInputTransformer(BinaryAUROC(), torch.neg))
    assert_as_own_loop(metrics, binary)
    by_class = tm.ClasswiseWrapper(MulticlassRecall(3, average=None), ["a", "b", "c"])
    assert_as_own_loop([by_class], split(1000, preds=normal(ROWS, 3), target=classes(3, ROWS)))
    outputs = split(1000, preds=normal(ROWS, 2), target=normal(ROWS, 2))
    assert_as_own_loop([tm.MultioutputWrapper(tm.R2Score(), 2)], outputs)

    tasks = tm.MultitaskWrapper({"size": tm.R2Score(), "kind": tm.MetricCollection([recall])})
    both = [
        {
            f"task_{new}": {"size": a[old][:, 0], "kind": b[old]}
            for new, old in (("preds", "preds"), ("targets", "target"))
        }
        for a, b in zip(outputs, binary, strict=True)
    ]
    assert_as_own_loop([tasks], both)


def test_a_bootstrap_resamples_all_the_rows_and_alike_each_time():
    values, state = torch.arange(ROWS) / ROWS, torch.get_rng_state()
    result = result_of([{"value": values}])
    metric = tm.BootStrapper(tm.MeanMetric(), 100, sampling_strategy="multinomial")
    spread = result.eval(metric)
    assert spread["std"] == pytest.approx(values.std().item() / ROWS**0.5, rel=0.2)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert result.eval(metric) == spread


def test_members_of_a_collection_that_agree_at_first_are_not_merged():
    rows = {"preds": torch.tensor([0.9] * ROWS + [0.55]), "target": torch.ones(ROWS + 1).long()}
    members = {"a": BinaryAccuracy(0.5), "b": BinaryAccuracy(0.6), "c": BinaryAccuracy(0.5)}
    used = tm.MetricCollection([tm.MetricCollection(members, postfix="_x")], prefix="v_")
    used.update(rows["preds"][:2], rows["target"][:2])
    expected = {"v_a_x": 1, "v_b_x": pytest.approx(ROWS / (ROWS + 1)), "v_c_x": 1}
    result = result_of([rows])
    assert result.eval({"all": used})["all"] == expected
    assert list(result.eval(used).values()) == list(expected.values())


class Features(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 4)
        self.num_features = 4

    def forward(self, images):
        assert len(images) <= 32
        return super().forward(images.to(self.weight.dtype).mean((2, 3)))


def test_fid_takes_real_from_a_column_or_as_a_constant():
    photos, drawn = classes(256, 40, 3, 4, 4).byte(), classes(99, 40, 3, 4, 4).byte()
    fid = FrechetInceptionDistance(Features())
    batches = [
        batch | {"real": real}
        for pair in zip(split(8, imgs=photos), split(8, imgs=drawn), strict=True)
        for batch, real in zip(pair, (True, False), strict=True)
    ]
    expected = pytest.approx(own_loop(fid, batches).item(), rel=1e-4)
    assert result_of(batches).eval(fid) == expected
    mixed = {"imgs": torch.cat([photos, drawn]), "real": torch.arange(80) < 40}
    assert result_of([mixed]).eval(fid) == expected

    pairs = result_of(split(8, photo=photos, drawn=drawn))
    calls = {"imgs": "photo", "real": True}, {"imgs": "drawn", "real": False}
    assert pairs.eval(bind(fid, *calls)) == expected
    prepared = FrechetInceptionDistance(fid.inception, reset_real_features=False)
    for batch in photos.split(8):
        prepared.update(batch, real=True)
    assert pairs.eval(bind(prepared, imgs="drawn", real=False)) == expected


class Total(tm.Metric):
    def __init__(self):
        super().__init__()
        self.add_state("total", torch.tensor(0.0), "sum")

    def compute(self):
        return self.total


def test_arguments_that_are_not_rows():
    class Top(Total):
        def update(self, preds, k: int, *, mode="max", **more):
            assert type(k) is int
            self.total += preds.topk(k, largest=mode == "max").values.sum() * more.get("scale", 1)

    class Counted(Total):
        def update(self, preds, count: int):
            self.total += count

    class Keyed(Total):
        def update(self, outputs: dict[str, torch.Tensor]):
            self.total += (outputs["a"] * outputs["b"]).sum()

    preds = torch.tensor([[1.0, 2, 4], [8, 16, 32]])
    result = result_of([{"preds": preds, "k": k, "mode": "min", "own": [1, 3]} for k in (1, 2)])
    assert result.eval(Top()) == 9 + 27
    assert result.eval(bind(Top(), k="own")) == 2 * (1 + 56)
    assert result.eval(bind(Top(), k=3, scale=10)) == 2 * 630
    assert result.eval(bind(Counted(), count="own")) == 8
    with pytest.raises(muster.MetricError, match="once for each of its rows"):
        result.eval(bind(Counted(), count="k"))
    assert result_of([{"outputs": {"a": [1, 2], "b": [3, 4]}}]).eval(Keyed()) == 11


def test_large_rows_reach_the_metric_a_few_at_a_time():
    class Largest(tm.MaxMetric):  # an aggregation metric, whose ragged rows are joined
        def update(self, preds):
            super().update(float(preds.numel()))

    for sizes in ([100_000] * 12, [100_000] * 11 + [1]):
        rows = [torch.zeros(size, dtype=torch.uint8) for size in sizes]
        assert result_of([{"preds": rows}]).eval(Largest()) == 200_000


def test_a_users_metric_gets_each_ragged_row_as_a_batch_of_one():
    class OfFirstRow(Total):
        def update(self, preds):
            self.total += preds[0].sum()

    assert result_of([{"preds": [torch.ones(n) for n in (2, 2, 3)]}]).eval(OfFirstRow()) == 7
