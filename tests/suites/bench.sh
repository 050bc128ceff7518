# That the benchmarks work, at tiny sizes. They check their answers; nothing checks their timings.
# shellcheck shell=bash
build_tests
BENCH_BUILD=build tests/bench/run.sh --quick
