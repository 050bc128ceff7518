# The protocol, under seeded faults.
# shellcheck shell=bash
run_ctest simulation
