# Real processes: the library, the transports and the command line.
# shellcheck shell=bash
build_tests
run_end_to_end build
use_python
pytest -q tests/cli --ignore tests/cli/export
