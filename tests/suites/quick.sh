# The fastest tests of most folders, for use between edits. It must stay under 2 minutes on 2 cores.
# shellcheck shell=bash
use_pytest

# The C tests and Python's run side by side, since each half waits much of the time.
ctest --preset default -L '^quick$' >build/quick.log &
c_tests=$!
status=0
pytest -q tests/unit \
    tests/cli/test_{commands,storage,terminal}.py tests/cli/export/test_contents.py \
    tests/metrics/test_{classes,command,numbers,ranking}.py \
    tests/monitoring/http/test_series.py \
    tests/python/test_{iterate,metrics,push,resume,save}.py || status=1
wait "$c_tests" || status=1
cat build/quick.log
exit "$status"
