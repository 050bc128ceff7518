# The ucx transport, on the system's UCX.
# shellcheck shell=bash
build_tests
source tests/support/shell/ucx.sh
test_ucx build "$(pkg-config --modversion ucx)"
