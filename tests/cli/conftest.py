import os
import subprocess
import tempfile

import pytest


def pytest_configure():
    """Moves `tmp_path` out of a tmpfs, where Muster would neither spill nor keep a journal."""
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", tempfile.gettempdir()], text=True)
    if kind.strip() == "tmpfs" and os.access("/var/tmp", os.W_OK):
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/var/tmp")


@pytest.fixture(autouse=True)
def always_in_a_private_home(private_home):
    """These tests' commands would otherwise read, or make, the user's own secret."""
