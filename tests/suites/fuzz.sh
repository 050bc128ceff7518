# Ten minutes of libFuzzer on each target. What it finds is left in build/fuzz.
# shellcheck shell=bash
for target in frames handshake http journal parse settings token; do
    tests/fuzz/run.sh "$target" -max_total_time=600
done
