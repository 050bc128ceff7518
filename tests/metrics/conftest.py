import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import muster
from harness import DEADLINE_SECONDS, MUSTER, aggregator_for_this_process


@pytest.fixture(scope="module", autouse=True)
def aggregator(tmp_path_factory):
    flags = "--threads", "3", "--keep", "8"
    with aggregator_for_this_process(tmp_path_factory.mktemp("home"), *flags) as running:
        yield running


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


class Sealed:
    """A sealed dataset of these columns, on which metrics can be evaluated."""

    def __init__(self, **columns):
        with muster.open("metrics") as out:
            if columns:
                out.push(**columns)
        self.result = out.result(DEADLINE_SECONDS)

    def metric(self, expression):
        metric = self.result.eval({"m": expression}).metrics["m"]
        assert metric.error is None
        return metric

    def error(self, expression):
        """The error that evaluating the expression gives."""
        return self.result.eval({"m": expression}).metrics["m"].error or "(there was no error)"

    def check(self, expression, expected, **parts):
        """Asserts a metric's value, unless `expected` is None, and the named parts."""
        metric = self.metric(expression)
        found = {"": metric.value} | metric.parts
        for part, value in (parts if expected is None else {"": expected} | parts).items():
            where = f"{expression} {part}"
            assert np.shape(found[part]) == np.shape(value), where
            np.testing.assert_allclose(found[part], value, 1e-9, 1e-12, err_msg=where)
        if expected is not None and np.isnan(expected).any():
            assert metric.note, f"{expression} gives no reason"
        return metric


@pytest.fixture
def sealed():
    return Sealed


@pytest.fixture
def job():
    """Runs ranks.py under `muster run`, and returns the metrics that it prints."""

    def run(ranks, threads, *arguments):
        rank = [sys.executable, Path(__file__).with_name("ranks.py"), *map(str, arguments)]
        command = [MUSTER, "run", "-n", str(ranks), "--threads", str(threads), "--", *rank]
        return json.loads(subprocess.check_output(command, timeout=DEADLINE_SECONDS))

    return run


@pytest.fixture
def tied(rng):
    """Makes scores with heavy ties, both zeros and both infinities, and some that are distinct."""

    def make(*shape):
        common = rng.choice([-np.inf, -2.5, -0.0, 0.0, 0.5, 1, 30, 31, np.inf], shape)
        return np.where(rng.random(shape) < 0.7, common, rng.normal(size=shape))

    return make


@pytest.fixture
def finite():
    """scikit-learn refuses infinities, so it gets other numbers in the same order."""
    return lambda scores: np.clip(scores, -1e9, 1e9)


@pytest.fixture(params=["", ", weight=w"], ids=["plain", "weighted"])
def weighting(request, rng):
    """The option, and a maker of its weights."""
    return request.param, lambda rows: rng.random(rows) + 0.01 if request.param else np.ones(rows)
