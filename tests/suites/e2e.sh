# Real processes: the library, the transports and the command line.
# shellcheck shell=bash
run_ctest e2e
use_pytest
pytest -q tests/cli --ignore tests/cli/export
