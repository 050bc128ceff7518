# The demo, and its values against scikit-learn's. The rdma suite does the same over verbs.
# shellcheck shell=bash
use_python # first, so that the demo builds with the same toolchain as the other suites
deploy/demo.sh
for transport in local tcp; do
    tests/install/example/run.sh build "$transport" "build/example-$transport"
    python tests/install/example/check.py "$transport" "build/example-$transport"
done
