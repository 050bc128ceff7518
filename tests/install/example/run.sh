#!/usr/bin/env bash
# Runs the digits example at 1, 3 and 4 ranks, and leaves what it printed for check.py.
#
#   run.sh BUILD_DIRECTORY TRANSPORT OUTPUT_DIRECTORY
set -euo pipefail
build=$1 output=$3
export MUSTER_TRANSPORT=$2
digits=("$build/examples/digits" "$(dirname "$0")/../../../examples/digits/digits.csv")
run=(timeout 300 "$build/bin/muster" run --listen "${MUSTER_TEST_HOST:-127.0.0.1}:0")

rm -rf "$output"
mkdir -p "$output"
"${run[@]}" -n 1 -- "${digits[@]}" "$output/predictions.csv" | cat >"$output/1.txt"
for ranks in 3 4; do
    "${run[@]}" -n "$ranks" -- "${digits[@]}" | cat >"$output/$ranks.txt"
done

# As `deploy/demo.sh --rdma` runs it, but always on the stand-in: a real GPU may lack GPUDirect.
if [ "$MUSTER_TRANSPORT" = verbs ]; then
    unset MUSTER_TRANSPORT
    CUDA_VISIBLE_DEVICES='' timeout 300 deploy/demo-gpu-job.sh "$build/tests/standin/libcuda.so.1" |
        tee "$output/demo.txt"
fi
