#!/usr/bin/env bash
# Measures Muster and its peers side by side, after installing and building what they need.
# See --help, and docs/performance.md.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/support/shell/suite.sh

# BENCH_BUILD names a build that is to be taken as it is.
{
    need_packages build test
    want_packages bench rdma
    use_python
    [ -n "${BENCH_BUILD:-}" ] ||
        build_muster build-bench -DCMAKE_BUILD_TYPE=Release -DMUSTER_PYTHON=ON -DMUSTER_BENCH=ON
} >&2
BENCH_BUILD=$(realpath "${BENCH_BUILD:-build-bench}")
export BENCH_BUILD PYTHONPATH=$PWD/tests/bench:$BENCH_BUILD/python PATH=$PATH:/usr/sbin:/sbin

# The benchmarks choose the threads and the interfaces themselves.
unset OMP_NUM_THREADS GLOO_SOCKET_IFNAME UCX_NET_DEVICES
ulimit -Sn "$(ulimit -Hn)"
exec python -m benchmarks "$@"
