import math

import pytest
import torch
import torch.distributed as dist
import torchmetrics
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torchmetrics.classification import BinaryAUROC, BinaryF1Score, MulticlassRecall

import muster
from muster.torchmetrics import bind

RANDOM = torch.Generator().manual_seed(0)
FEATURES, LABELS = torch.randn(23, 4, generator=RANDOM), torch.randint(2, (23,), generator=RANDOM)
SCORES = FEATURES[:, 0].sigmoid()


def result_of(*pushes):
    with muster.open("test") as out:
        for push in pushes:
            out.push(push)
    return out.result()


def collection():
    return torchmetrics.MetricCollection({"auc": BinaryAUROC(), "f1": BinaryF1Score()}, prefix="v_")


def test_1_2_and_3_ranks_give_the_one_process_value_with_no_collective(on_ranks, collectives):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 1), torch.nn.Sigmoid(), torch.nn.Flatten(0))
    expected = {name: value.item() for name, value in collection()(model(FEATURES), LABELS).items()}

    def evaluate():
        ranks, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
        data, values = TensorDataset(FEATURES, LABELS), {}
        loader = DataLoader(data, sampler=DistributedSampler(data, ranks, rank))

        def run():
            with muster.open("val", collection()) as out:
                for x, y in out.iterate(loader):
                    out.push(preds=model(x), target=y)
            values.update(out.result())
            # This one runs here, inside the group, where its own sync would gather.
            synced = BinaryAUROC(process_group=dist.group.WORLD, dist_sync_on_step=True)
            assert out.result().eval(synced) == expected["v_auc"]

        assert collectives(run) == 0
        return values

    assert [value for count in (1, 2, 3) for value in on_ranks(count, evaluate)] == [expected] * 6


def test_columns_may_be_mapped_and_the_original_is_left_alone():
    result, used = result_of({"score": SCORES, "label": LABELS}), BinaryAUROC()
    used.update(torch.tensor([0.9, 0.1]), torch.tensor([0, 1]))
    expected = {name: value.item() for name, value in collection()(SCORES, LABELS).items()}
    bound = bind(used, preds="score", target="label")
    assert [result.eval(bound), result.eval(bound)] == [expected["v_auc"]] * 2
    assert (used.compute(), used.sync_on_compute) == (0, True)

    several = bind(collection(), {"preds": "score", "target": "label"})
    assert result.eval({"named": several})["named"] == expected
    assert result.eval(several) == expected


def test_wrappers_compositions_and_optional_parameters():
    classes = (SCORES * 2).long()
    result = result_of({"preds": classes, "target": LABELS, "value": SCORES, "weight": LABELS})
    by_class = torchmetrics.ClasswiseWrapper(MulticlassRecall(2, average=None))
    expected = {name: value.item() for name, value in by_class.clone()(classes, LABELS).items()}
    assert result.eval(by_class) == expected
    assert result.eval(1 - BinaryF1Score()) == 1 - BinaryF1Score()(classes, LABELS)
    assert result.eval(torchmetrics.MeanMetric()) == torchmetrics.MeanMetric()(SCORES, LABELS)


def test_nested_columns_arrive_as_lists_of_dicts_of_tensors():
    class Boxes(torchmetrics.Metric):
        def update(self, preds):
            self.seen = [{k: (str(v.dtype), *v.shape) for k, v in row.items()} for row in preds]

        def compute(self):
            return self.seen

    images = [{"boxes": torch.rand(n, 4), "labels": torch.arange(n)} for n in (0, 2, 5)]
    seen = [{"boxes": ["torch.float32", n, 4], "labels": ["torch.int64", n]} for n in (0, 2, 5)]
    images[1]["iscrowd"], seen[1]["iscrowd"] = torch.ones(2, dtype=torch.bool), ["torch.bool", 2]
    assert result_of({"preds": images}).eval(Boxes()) == seen


def test_text_and_sequences_that_were_padded_by_batch():
    said, heard = ["one two three", "four"], ["one too three", "four"]
    assert (
        result_of({"preds": heard, "target": said}).eval(torchmetrics.text.WordErrorRate()) == 0.25
    )

    batches = [{"preds": torch.ones(2, n) * n, "target": torch.zeros(2, n)} for n in (1, 3)]
    assert result_of(*batches).eval(torchmetrics.MeanAbsoluteError()) == 2.5


def test_mistakes_name_their_cure():
    with pytest.raises(muster.MetricError, match=r"needs .?'preds.*bind\(metric, preds=COLUMN\)"):
        result_of({"score": SCORES, "target": LABELS}).eval(BinaryAUROC())
    with pytest.raises(muster.MetricError, match='some rows have no "target"'):
        result_of({"preds": SCORES, "target": LABELS}, {"preds": SCORES}).eval(BinaryAUROC())
    with pytest.raises(muster.Invalid, match="did you mean 'preds'"):
        bind(BinaryAUROC(), pred="score")
    with pytest.raises(muster.Invalid, match="an instance"):
        bind(BinaryAUROC)
    assert math.isnan(result_of().eval(BinaryAUROC()))


@pytest.mark.parametrize("method", ["push", "push_row"])
def test_a_parameter_with_no_column_fails_the_first_push_and_the_rows_are_kept(method):
    with muster.open("test", {"auc": bind(BinaryAUROC(), target="truth.label")}) as out:
        out.push(score=[])
        with pytest.raises(muster.MetricError, match=r"'auc'.*bind\(metric, preds=COLUMN\)"):
            getattr(out, method)({"score": 0.5}, truth={"label": 1})
    assert out.result().rows == 1


@pytest.mark.parametrize(
    "metric",
    [
        torchmetrics.MinMaxMetric(BinaryAUROC()),
        torchmetrics.MetricTracker(BinaryAUROC(), maximize=True),
        torchmetrics.MetricCollection({"loss": torchmetrics.RunningMean()}),
        1 - torchmetrics.wrappers.Running(torchmetrics.SumMetric()),
    ],
)
def test_a_wrapper_of_earlier_passes_or_of_the_last_batches_is_refused_at_open(metric):
    for metrics in (metric, [metric], {"named": metric}):
        with pytest.raises(muster.Invalid, match="give the metric inside it"):
            muster.open("test", metrics)


def test_a_value_for_a_whole_batch_is_not_summed_weighted_or_averaged_with_dropped_rows():
    first = {"id": [0, 1, 2], "x": [1.0, 2.0, 3.0], "loss": 2.0, "tokens": 30, "one": 1}
    last = {"id": [3], "x": [6.0], "loss": 6.0, "tokens": 50, "one": 1}
    whole = result_of(first, last)
    assert whole.eval(bind(torchmetrics.MeanMetric(), value="loss", weight="one")) == 3
    for metric in (
        bind(torchmetrics.SumMetric(), value="tokens"),
        bind(torchmetrics.MeanMetric(), value="loss", weight="tokens"),
    ):
        with pytest.raises(muster.MetricError, match="once for each of its rows"):
            whole.eval(metric)

    with muster.open("test", mask="valid") as out:
        out.push(first, valid=[True, True, False])
        out.push(last)
    error = out.result().eval(bind(torchmetrics.MeanAbsoluteError(), preds="x", target="loss"))
    assert error == pytest.approx(1 / 3)
    with pytest.raises(muster.MetricError, match="rows that were dropped"):
        out.result().eval(bind(torchmetrics.MeanMetric(), value="loss"))


def test_a_metric_of_the_users_own_cannot_add_up_a_batch_total():
    class Hits(torchmetrics.Metric):
        def __init__(self):
            super().__init__()
            self.add_state("total", torch.tensor(0.0), "sum")

        def update(self, hits):
            self.total += hits.float().sum()

        def compute(self):
            return self.total

    result = result_of({"x": [1, 2, 3], "hits": 3}, {"x": [4], "hits": 1})
    for metric in (
        Hits(),
        lambda table: torch.sum(table.torch("hits")[1:]),
        lambda table: (table.torch("hits") / len(table)).sum(),
    ):
        with pytest.raises(muster.MetricError, match="once for each of its rows"):
            result.eval(metric)
    assert result.eval(lambda table: table.torch("hits").double().mean()) == 2.5
    assert result.eval(lambda table: type(int(table.torch("hits")[0])) is int)
    assert result.eval(lambda table: (table.torch("hits") == 3).sum()) == 3
    assert result.eval(lambda table: table.torch("x")[table.torch("hits")].sum()) == 14


@pytest.mark.parametrize(
    "name", ["r2_score", "explained_variance", "pearson_corrcoef", "relative_squared_error"]
)
def test_a_target_that_was_pushed_once_for_each_batch_may_be_added_up(name):
    function = getattr(torchmetrics.functional, name)
    result = result_of({"x": [1.0, 2.0, 4.0], "y": 2.0}, {"x": [6.0, 7.0], "y": 5.0})
    expected = function(torch.tensor([1.0, 2, 4, 6, 7]), torch.tensor([2.0, 2, 2, 5, 5]))
    value = result.eval(lambda table: function(table.torch("x"), table.torch("y")))
    assert value == pytest.approx(expected.item())
