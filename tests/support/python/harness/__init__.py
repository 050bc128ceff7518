"""What the Python tests share. pyproject.toml loads it as a pytest plugin.

A script that a test starts can import it too, so this file imports nothing slow.
"""

from harness.aggregator import Aggregator, aggregator_for_this_process, strict_json
from harness.launcher import Launcher, run_muster
from harness.paths import BUILD, MUSTER, ROOT, SCRIPTED_RANK
from harness.waiting import DEADLINE_SECONDS, wait_until, wait_until_equal

__all__ = [
    "BUILD",
    "DEADLINE_SECONDS",
    "MUSTER",
    "ROOT",
    "SCRIPTED_RANK",
    "Aggregator",
    "Launcher",
    "aggregator_for_this_process",
    "run_muster",
    "strict_json",
    "wait_until",
    "wait_until_equal",
]

pytest_plugins = ["harness.environment", "harness.fixtures", "harness.skips"]
