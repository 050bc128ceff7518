# The C tests and the metrics again, under AddressSanitizer and UndefinedBehaviorSanitizer.
# shellcheck shell=bash
need_packages build test
build_muster build/asan -DMUSTER_TESTS=ON -DMUSTER_WERROR=ON -DCMAKE_BUILD_TYPE=RelWithDebInfo \
    -DMUSTER_SANITIZE=address,undefined
build/asan/tests/unit
build/asan/tests/simulate 300
run_end_to_end build/asan
run_durability build/asan
run_faults build/asan
use_pytest
TESTED_BUILD=build/asan pytest -q tests/metrics
TESTED_BUILD=build/asan pytest -q tests/monitoring/http tests/cli/test_terminal.py
TESTED_BUILD=build/asan pytest -q tests/cli/export -k 'not (parquet or arrow)'
MUSTER_TRANSPORT=local build/asan/tests/staging --jobs 4
source tests/support/shell/ucx.sh
test_ucx build/asan "$(pkg-config --modversion ucx)"
