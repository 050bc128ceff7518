# The protocol, under seeded faults.
# shellcheck shell=bash
build_tests
build/tests/simulate 1000
