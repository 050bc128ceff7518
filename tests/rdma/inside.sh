#!/usr/bin/env bash
# Everything that runs on the RDMA device, so that a virtual machine boots only once.
set -euo pipefail
export MUSTER_TRANSPORT=verbs
build/tests/conformance --jobs 1
MUSTER_RDMA_CM=1 LEAK_ROUNDS=20 build/tests/conformance --jobs 1
build/tests/rdma --jobs 2
tests/transports/verbs/links.sh
tests/install/example/run.sh build verbs build/example-verbs
tests/transports/verbs/offered_addresses.sh
tests/transports/verbs/open_files.sh
tests/transports/ucx/over_rdma.sh
tests/gpu/standin/service_over_verbs.sh "$MUSTER_TEST_HOST"
tests/gpu/standin/over_verbs.sh
