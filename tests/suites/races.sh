# The aggregator's threads and the library's, under ThreadSanitizer.
# shellcheck shell=bash
need_packages build test
build_muster build/tsan -DMUSTER_TESTS=ON -DMUSTER_WERROR=ON -DCMAKE_BUILD_TYPE=RelWithDebInfo \
    -DMUSTER_SANITIZE=thread
export TSAN_OPTIONS=halt_on_error=1
# Forty million rows take minutes here. The other suites have them.
run_end_to_end build/tsan --filter '!(arithmetic/forty_million*)'
KILL_ROUNDS=4 run_durability build/tsan
use_pytest
TESTED_BUILD=build/tsan pytest -q tests/monitoring/http tests/cli/test_terminal.py
