import sys
from pathlib import Path

import pytest


@pytest.fixture
def weights_rank():
    """The command of weights_rank.py, which needs the number of its run."""
    return sys.executable, Path(__file__).parent / "weights_rank.py"
