# The aggregator's threads and the library's, under ThreadSanitizer.
# shellcheck shell=bash
build_preset races
ctest --preset races
use_pytest
TSAN_OPTIONS=halt_on_error=1 TESTED_BUILD=build/races \
    pytest -q tests/monitoring/http tests/cli/test_terminal.py \
    tests/cli/test_tokens.py::test_logins_go_on_while_the_secrets_change
