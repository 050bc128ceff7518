# What the durability suite does in short, at full size. It needs 5 GiB of disk in /tmp.
# shellcheck shell=bash
build_tests
KILL_ROUNDS=200 build/tests/durability --filter 'kills/*'
SPILL_MIB=512 SPILL_ROWS=1048576 build/tests/durability --filter 'memory/*' --jobs 1 --verbose 2>&1 |
    grep -v SKIP
