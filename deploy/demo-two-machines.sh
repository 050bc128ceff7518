#!/usr/bin/env bash
# The job of `deploy/demo.sh --rdma` where there is no NIC: an aggregator on one virtual machine, and
# four ranks on the other that push the digits from a stand-in's GPU memory, with default settings.
#
#   tests/rdma/softroce-pair deploy/demo-two-machines.sh STANDIN_LIBRARY
set -euo pipefail
source deploy/demo-hardware.sh
unset "${!MUSTER_@}"
describe_standin
echo "NICs: rxe0 and rxe1 on each machine are Soft-RoCE: real verbs, on devices emulated in" \
    "software. Each pair is a rail that does not reach the other. Ranks log in over a third" \
    "network, which has no RDMA."

on aggregator build/bin/muster serve --listen 192.0.2.1:0 --address-file /tmp/demo-address \
    --no-journal --log-level warning &
aggregator=$!
trap 'kill "$aggregator"; wait' EXIT
variables=$(on aggregator timeout 120 sh -c 'until cat /tmp/demo-address 2>/dev/null; do sleep 0.2; done')
# shellcheck disable=SC2086,SC2163 # a NAME=VALUE on each line
export $variables

ranks=()
for rank in 0 1 2 3; do
    on workers env RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=4 LD_PRELOAD="$1" \
        build/examples/digits_gpu examples/digits/digits.csv &
    ranks+=($!)
done
for rank in "${ranks[@]}"; do
    wait "$rank"
done

echo "The aggregator's own counts:"
MUSTER_TOKEN=$(on aggregator build/bin/muster token --admin) on aggregator build/bin/muster stats
