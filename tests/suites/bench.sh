# That the benchmarks work, at tiny sizes. They check their answers; nothing checks their timings.
# shellcheck shell=bash
need_packages bench
use_pytest
BENCH_BUILD=$PWD/build pytest -q tests/bench
