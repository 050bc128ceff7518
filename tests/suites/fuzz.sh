# Ten minutes of libFuzzer on each target. What it finds is left in build/fuzz.
# shellcheck shell=bash
need_packages build test fuzz
CC=clang cmake -S . -B build/fuzz -DMUSTER_TESTS=ON -DCMAKE_BUILD_TYPE=RelWithDebInfo \
    -DMUSTER_SANITIZE=address,undefined,fuzzer-no-link >/dev/null
for target in frames http journal; do
    cmake --build build/fuzz -j "$(nproc)" --target "fuzz_$target" >/dev/null
    mkdir -p "build/fuzz/corpus/$target"
    "build/fuzz/tests/fuzz_$target" -max_total_time=600 -timeout=120 -max_len=4096 -verbosity=0 \
        -print_final_stats=1 -artifact_prefix=build/fuzz/ \
        "build/fuzz/corpus/$target" "tests/fuzz/corpus/$target"
done
