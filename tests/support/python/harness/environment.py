"""Points the tests, and the processes that they start, at the build directory."""

import os
import re
import sys
from pathlib import Path

import pytest

from harness.paths import BUILD, MUSTER, SCRIPTED_RANK

NO_BUILD = """{} is missing. Build Muster and its tests first, from the top of the checkout:
    cmake --preset default && cmake --build --preset default
or run tests/run.sh, which also installs what they need."""


def pytest_addoption(parser):
    parser.addoption(
        "--keep-muster-variables",
        action="store_true",
        help="use the aggregator and settings in MUSTER_*, as under `muster run`",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    """Runs before any conftest.py, since those import the package."""
    for needed in MUSTER, SCRIPTED_RANK, BUILD / "python" / "muster":
        if not needed.exists():
            raise pytest.UsageError(NO_BUILD.format(needed))

    if not early_config.known_args_namespace.keep_muster_variables:
        for name in list(os.environ):
            if re.fullmatch(r"MUSTER_(?!TEST_).*|RANK|WORLD_SIZE", name):
                del os.environ[name]
    sys.path.insert(0, str(BUILD / "python"))
    os.environ.update(
        PYTHONPATH=f"{BUILD / 'python'}:{Path(__file__).parents[1]}",
        PATH=f"{MUSTER.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        OMP_NUM_THREADS="1",  # several ranks share the cores
        GLOO_SOCKET_IFNAME="lo",  # the tests' traffic stays on this machine
        UCX_NET_DEVICES="lo",
    )
