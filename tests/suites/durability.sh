# Kills, damage, full disks and failed allocations.
# shellcheck shell=bash
run_ctest durability
