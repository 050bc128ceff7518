# The parts that need no other process.
# shellcheck shell=bash
run_ctest unit
