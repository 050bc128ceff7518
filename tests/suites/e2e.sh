# Real processes: the library, the transports, TLS and the command line.
# shellcheck shell=bash
run_ctest e2e
use_pytest
pytest -q tests/cli tests/tls --ignore tests/cli/export
