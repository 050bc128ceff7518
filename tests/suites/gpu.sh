# Pushes from a real GPU, after a rehearsal of that run on the stand-in. Without a GPU, the CUDA
# programs are compiled and not run.
# shellcheck shell=bash
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
command -v nvcc >/dev/null || skip "there is no nvcc"
use_pytest
source tests/support/shell/rdma.sh
pytest -q tests/gpu/device
status=0
MUSTER_TEST_HOST=$(own_rdma_address || true) tests/gpu/run.sh || status=$?
[ $status -ne 77 ] || skip "no hardware: there is no GPU"
[ $status -eq 0 ]
