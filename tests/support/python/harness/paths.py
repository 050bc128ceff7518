"""Where the checkout and the built programs are."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[4]
BUILD = ROOT / "build"
SCRIPTED_RANK = BUILD / "tests" / "scripted_rank"

# TESTED_BUILD names another build, such as build/asan, whose command the tests are to run.
# The package still comes from BUILD, since Python cannot load a sanitized extension.
MUSTER = ROOT / os.environ.get("TESTED_BUILD", BUILD) / "bin" / "muster"
