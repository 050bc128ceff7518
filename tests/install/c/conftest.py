from pathlib import Path

import pytest

from harness.docs import documented


@pytest.fixture
def program(in_scratch_directory):
    """The C++ program of the docs, which prints "auc 0.75" on each rank."""
    Path("eval.cpp").write_text(documented("docs/c.md", "int main()"))
    return "eval.cpp"
