#!/usr/bin/env bash
# The tests of this directory that need an RDMA device.
set -euo pipefail
MUSTER_TRANSPORT=verbs build/tests/scale --jobs 1 --filter 'rdma/*'
env -u UCX_NET_DEVICES build/tests/mixture # it takes the interface of MUSTER_TEST_HOST

# Workers are told of the RDMA network first.
offered=$(build/bin/muster run --listen @rdma:0,127.0.0.1:0 -- printenv MUSTER_ADDRESS)
grep -Eq "(^|,)$MUSTER_TEST_HOST:[0-9]+,(.*,)?127.0.0.1:[0-9]+$" <<<"$offered"
