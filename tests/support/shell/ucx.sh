# Runs the tests of the ucx transport, for the suites that choose a release.
# shellcheck shell=bash

# test_ucx BUILD_DIRECTORY VERSION
test_ucx() {
    echo "UCX $2"
    export MUSTER_TRANSPORT=ucx MUSTER_TEST_UCX=$2
    "$1/tests/conformance" --jobs 2
    "$1/tests/ucx_tests" --jobs 2
    "$1/tests/mixture"
    # An aggregator with its own size of segment must not be sent larger ones.
    UCX_TCP_RX_SEG_SIZE=64k "$1/bin/muster" run --job doctor -- \
        env -u UCX_TCP_RX_SEG_SIZE "$1/bin/muster" doctor | grep -E '^ok +round trip +ucx'
}
