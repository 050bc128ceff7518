# The ucx transport, on the system's UCX.
# shellcheck shell=bash
build_tests
source tests/networks/ucx.sh
build/tests/choices
test_ucx build "$(pkg-config --modversion ucx)"
