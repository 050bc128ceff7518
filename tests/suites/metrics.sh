# Every metric against scikit-learn, SciPy or its definition, and the parser under a fuzzer.
# shellcheck shell=bash
use_pytest
pytest -q tests/metrics
tests/fuzz/run.sh parse -seed=1 -runs="${FUZZ_RUNS:-100000}"
