from pathlib import Path

import pytest

import muster
from harness import DEADLINE_SECONDS


def pytest_collection_modifyitems(items):
    """A warning of Muster's fails a test in this folder, unless the test expects it."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            strict = pytest.mark.filterwarnings("error::muster.MusterWarning")
            item.add_marker(strict, append=False)


@pytest.fixture
def table_of():
    """The table that some pushes make, in this process and its embedded aggregator."""

    def make(*pushes, rows=(), **options):
        with muster.open("test", **options) as out:
            for push in pushes:
                out.push(push)
            for row in rows:
                out.push_row(row)
        return out.result(DEADLINE_SECONDS).table()

    return make
