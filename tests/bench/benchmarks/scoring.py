"""How long two ranks wait for an exact metric."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy import stats  # type: ignore[import-untyped]
from torchmetrics import Metric
from torchmetrics.classification import BinaryAUROC
from torchmetrics.retrieval import RetrievalNormalizedDCG

import muster
from benchmarks import outputs
from benchmarks.lab import Lab
from benchmarks.rows import Row, Rows, check, interleave, less
from benchmarks.torch_rank import TorchRank


class Times(NamedTuple):
    """Seconds until the answer is in hand."""

    from_first_batch: float
    from_last_batch: float


class Scorer(TorchRank):
    """Has every other row, as a DistributedSampler deals them."""

    expression: str
    rows: int
    expected: float
    tolerance = outputs.EXACT

    def take_share(self, columns: outputs.Columns) -> None:
        own = [self.tensor(values[self.rank :: self.world_size]) for values in columns.values()]
        self.batches = [
            dict(zip(columns, batch, strict=True))
            for batch in zip(
                *(torch.split(values, outputs.BATCH_ROWS) for values in own), strict=True
            )
        ]

    def by_muster(self) -> Times:
        with muster.open("val", {"metric": self.expression}) as out:
            first = self.barrier_time()
            for batch in self.batches:
                out.push(**batch)
            last = self.barrier_time()
        answer = out.result()["metric"]
        done = self.now()
        check("the count of rows", out.result().rows, self.rows)
        self.verify("Muster", answer)
        return Times(done - first, done - last)

    def verify(self, whose: str, answer: float) -> None:
        check(f"{whose}'s {self.expression}", answer, self.expected, self.tolerance)

    def by_peer(self) -> Times:
        raise NotImplementedError

    def by_torchmetrics(self, metric: Metric, names: list[str], expected: float) -> Times:
        batches = [[batch[name] for name in names] for batch in self.batches]
        metric.to(self.device)
        first = self.barrier_time()
        for batch in batches:
            metric.update(*batch)
        last = self.barrier_time()
        answer = float(metric.compute())
        done = self.now()
        check(f"torchmetrics' {self.expression}", answer, expected, outputs.SINGLE_PRECISION)
        return Times(done - first, done - last)


class Auroc(Scorer):
    expression = "auroc(score, label)"

    def __init__(self, rows: int, shuffled_with_duplicates: bool = False) -> None:
        super().__init__()
        columns = outputs.classified(rows)
        self.rows, self.expected = rows, outputs.auroc(columns)
        if shuffled_with_duplicates:
            columns = outputs.shuffled_with_duplicates(columns)
        self._with_duplicates = outputs.auroc(columns)  # torchmetrics cannot remove them
        self.take_share(columns)

    def by_peer(self) -> Times:
        metric = BinaryAUROC(validate_args=False, process_group=self.group)
        return self.by_torchmetrics(metric, ["score", "label"], self._with_duplicates)


class Ndcg(Scorer):
    expression = f"ndcg(score, relevance, group=query, k={outputs.TOP})"

    def __init__(self, rows: int) -> None:
        super().__init__()
        columns = outputs.retrieved(rows)
        self.rows, self.expected = rows, outputs.ndcg(columns)
        self.take_share(columns)

    def by_peer(self) -> Times:
        metric = RetrievalNormalizedDCG(top_k=outputs.TOP, process_group=self.group)
        return self.by_torchmetrics(metric, ["score", "relevance", "query"], self.expected)


class Spearman(Scorer):
    """SciPy starts with all the rows on rank 0, at no cost. It is also the definition."""

    expression = "spearman(prediction, target)"
    tolerance = 1e-9

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows, self._columns = rows, outputs.regressed(rows)
        self._answers: list[float] = []
        self.take_share(self._columns)

    def verify(self, whose: str, answer: float) -> None:
        """Whichever side goes first is held to the other's answer when that comes."""
        self._answers.append(answer)
        self.expected = self._answers[0]
        super().verify(whose, answer)

    def by_peer(self) -> Times:
        if self.rank > 0:
            return Times(0, 0)
        started = self.now()
        answer = stats.spearmanr(self._columns["prediction"], self._columns["target"]).statistic
        seconds = self.now() - started
        self.verify("SciPy", float(answer))
        return Times(seconds, seconds)


class Comparison(NamedTuple):
    """Muster's seconds and the peer's, by pass, of whichever rank took longer."""

    whole: tuple[list[float], list[float]]
    ending: tuple[list[float], list[float]]
    setting: str


def _compare(lab: Lab, kind: Callable[[int], Scorer], steady_passes: int) -> Comparison:
    rows = lab.size(10_000_000, 10_000)
    with lab.served_team(functools.partial(kind, rows), 2) as team:
        ours, theirs = interleave(
            lab.passes(steady_passes),
            lambda: team.each(Scorer.by_muster),
            lambda: team.each(_by_peer),
        )
        route = team.each(Scorer.route)[-1]

    def slowest(passes: list[list[Times]], field: str) -> list[float]:
        return [max(getattr(times, field) for times in ranks) for ranks in passes]

    whole, ending = ((slowest(ours, field), slowest(theirs, field)) for field in Times._fields)
    return Comparison(whole, ending, f"{rows:,} rows from 2 ranks over {route}")


def _by_peer(scorer: Scorer) -> Times:
    return scorer.by_peer()


_COMPUTE = "torchmetrics `compute`, with its sync"


def auroc(lab: Lab) -> Rows:
    comparison = _compare(lab, Auroc, 5)
    yield Row(
        f"Last `finish` to AUROC, {comparison.setting}", _COMPUTE, "s", *comparison.ending, less(30)
    )
    peer = "torchmetrics `update` and `compute`"
    yield Row(f"First push to AUROC, {comparison.setting}", peer, "s", *comparison.whole, less(10))


def shuffled(lab: Lab) -> Rows:
    comparison = _compare(lab, functools.partial(Auroc, shuffled_with_duplicates=True), 5)
    work = f"Last `finish` to AUROC, shuffled 64-bit ids and 1% duplicates, {comparison.setting}"
    yield Row(work, _COMPUTE, "s", *comparison.ending, less(6))


def ndcg(lab: Lab) -> Rows:
    comparison = _compare(lab, Ndcg, 2)
    work = (
        f"Last `finish` to NDCG@{outputs.TOP}, groups of {outputs.CANDIDATES}, {comparison.setting}"
    )
    yield Row(work, _COMPUTE, "s", *comparison.ending, less(20))


def spearman(lab: Lab) -> Rows:
    comparison = _compare(lab, Spearman, 3)
    work = f"Last `finish` to Spearman, {comparison.setting}"
    yield Row(work, "SciPy's `spearmanr`, with the rows in hand", "s", *comparison.ending, less(5))
