# What C and C++ users do: compile the headers, build libworker alone, and link against it.
# shellcheck shell=bash
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
use_pytest
need_packages c
source tests/support/shell/wheel.sh
use_wheel
need_from_conda compiler-and-openssl gcc=14 binutils sysroot_linux-64=2.28 make openssl=3.5
MUSTER_TEST_WHEELS=${wheel_directory:?} MUSTER_TEST_BARE_TOOLS=${conda_prefix:?} \
    pytest -q tests/install/c
