# The parts that need no other process.
# shellcheck shell=bash
build_tests
build/tests/unit
