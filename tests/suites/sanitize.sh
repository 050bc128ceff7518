# The C tests, and the Python tests of the command, again, under ASan and UBSan.
# shellcheck shell=bash
build_preset sanitize
ctest --preset sanitize
use_pytest
export TESTED_BUILD=build/sanitize
pytest -q tests/metrics tests/monitoring/http tests/cli/test_terminal.py
pytest -q tests/cli/export -k 'not (parquet or arrow)'
