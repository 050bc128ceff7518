"""Points the tests, and the processes that they start, at the build directory."""

import os
import sys
from pathlib import Path

import pytest

from harness.paths import BUILD, MUSTER, PUPPET

NO_BUILD = """{} is missing. Build Muster and its tests first, from the top of the checkout:
    cmake --preset default && cmake --build --preset default
or run tests/run.sh, which also installs what they need."""


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests():
    """Runs before any conftest.py, since those import the package."""
    for needed in MUSTER, PUPPET, BUILD / "python" / "muster":
        if not needed.exists():
            raise pytest.UsageError(NO_BUILD.format(needed))

    for name in list(os.environ):
        if name.startswith("MUSTER_") or name in ("RANK", "WORLD_SIZE"):
            del os.environ[name]
    sys.path.insert(0, str(BUILD / "python"))
    os.environ.update(
        PYTHONPATH=f"{BUILD / 'python'}:{Path(__file__).parents[1]}",
        PATH=f"{MUSTER.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        OMP_NUM_THREADS="1",  # several ranks share the cores
        GLOO_SOCKET_IFNAME="lo",  # the tests' traffic stays on this machine
        UCX_NET_DEVICES="lo",
    )
