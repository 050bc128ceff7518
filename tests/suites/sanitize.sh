# The C tests and the metrics again, under AddressSanitizer and UndefinedBehaviorSanitizer.
# shellcheck shell=bash
build_preset sanitize
ctest --preset sanitize
use_pytest
export TESTED_BUILD=build/sanitize
pytest -q tests/metrics tests/monitoring/http tests/cli/test_terminal.py
pytest -q tests/cli/export -k 'not (parquet or arrow)'
