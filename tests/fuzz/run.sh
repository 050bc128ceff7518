#!/usr/bin/env bash
# Runs libFuzzer on one target. What it finds is left in build/fuzz.
#
#   tests/fuzz/run.sh frames|handshake|http|journal|parse|settings|token LIBFUZZER_FLAG...
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/support/shell/suite.sh
target=$1
corpus=build/fuzz/corpus/$target

need_packages build test fuzz
configure build/fuzz --preset fuzz >/dev/null
cmake --build --preset fuzz -j "$(nproc)" --target "fuzz_$target" >/dev/null
if [ "$target" = parse ]; then
    # Each metric's form gives the parser a call to start from, and each option in the manual a word.
    build_tests
    rm -rf "$corpus" && mkdir -p "$corpus"
    build/bin/muster eval --list | sed 's/;/,/; s/=/=1/g' | split --lines 1 - "$corpus/"
    grep -oE '[a-z_0-9]+=[a-z0-9.-]*' docs/metrics.md | sed 's/.*/", &"/' >build/fuzz/words
    inputs=(-max_len=1024 -dict=build/fuzz/words "$corpus")
else
    mkdir -p "$corpus"
    inputs=(-max_len=4096 "$corpus" "tests/fuzz/corpus/$target")
fi
"build/fuzz/tests/fuzz_$target" -timeout=120 -print_final_stats=1 -artifact_prefix=build/fuzz/ \
    "${@:2}" "${inputs[@]}" 2>"build/fuzz/$target.log" ||
    { tail -n 60 "build/fuzz/$target.log" >&2 && exit 1; }
grep '^Done' "build/fuzz/$target.log"
