# Pushes from a real GPU, after a rehearsal of that run on the stand-in. Without a GPU, the CUDA
# programs are compiled and not run.
# shellcheck shell=bash
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
command -v nvcc >/dev/null || skip "there is no nvcc"
use_pytest
source tests/support/shell/rdma.sh
source tests/support/shell/wheel.sh
use_wheel
need_from_conda numpy-on-3.14 python=3.14 python-gil numpy
pack=$PWD/build/gpu/rehearsal
rm -rf "$pack"
tests/gpu/run.sh --pack "$pack" "${wheel_directory:?}"/*.whl
MUSTER_TEST_PACK=$pack MUSTER_TEST_PYTHON=${conda_prefix:?}/bin/python3 pytest -q tests/gpu/device

nvidia-smi -L >/dev/null 2>&1 || skip "no hardware: there is no GPU"
MUSTER_TEST_HOST=$(own_rdma_address || true) tests/gpu/run.sh
