# Pushes from a real GPU. Without one, the CUDA programs are compiled and not run.
# shellcheck shell=bash
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
if ! command -v nvcc >/dev/null; then
    [ -z "${CI:-}" ] || { echo "CI has to compile the CUDA programs, but has no nvcc" >&2 && exit 1; }
    skip "there is no nvcc"
fi
build_tests
use_python
source tests/support/shell/rdma.sh
echo "Rehearsing the packed build on the stand-in"
pytest -q tests/gpu/device
MUSTER_TEST_HOST=$(own_rdma_address || true) tests/gpu/run.sh
