# Kills, damage, full disks and failed allocations.
# shellcheck shell=bash
build_tests
run_durability build
run_faults build
