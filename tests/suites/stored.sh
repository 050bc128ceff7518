# What each release wrote still opens whole.
# shellcheck shell=bash
run_ctest stored
use_pytest
pytest -q tests/stored
