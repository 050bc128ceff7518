# The ucx transport, on the system's UCX.
# shellcheck shell=bash
run_ctest ucx
