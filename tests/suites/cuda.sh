# Pushes from GPUs, against a stand-in for the driver. The rdma suite does the same over verbs.
# shellcheck shell=bash
run_ctest cuda
use_pytest
pytest -q tests/gpu/standin
