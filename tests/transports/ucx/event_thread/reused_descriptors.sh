#!/usr/bin/env bash
# reused_descriptors.sh TESTS SLOW_CLOSE: links that close while others connect abort no process.
# Without the pauses of UCX's event thread, UCX 1.13 aborts in about one of six rounds.
set -euo pipefail
for _ in {1..10}; do
    LD_PRELOAD=$2 "$1" --filter 'sharing/links_that_are_cut_together*'
done
