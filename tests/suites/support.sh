# The tests of tests/support itself.
# shellcheck shell=bash
use_pytest
pytest -q tests/support
