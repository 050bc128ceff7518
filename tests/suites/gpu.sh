# Pushes from a real GPU. Without one, the CUDA programs are compiled and not run.
# shellcheck shell=bash
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
if ! command -v nvcc >/dev/null; then
    [ -z "${CI:-}" ] || { echo "CI has to compile the CUDA programs, but has no nvcc" >&2 && exit 1; }
    skip "there is no nvcc"
fi
need_packages build
use_python
source tests/support/shell/rdma.sh
# By way of a packed build, so that the route for a bare machine keeps working.
tests/gpu/run.sh --pack build/gpu/packed >/dev/null
MUSTER_TEST_HOST=$(own_rdma_address || true) tests/gpu/run.sh --from build/gpu/packed
