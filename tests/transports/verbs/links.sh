#!/usr/bin/env bash
# Runs the tests of links/. In the virtual machine they get a spare device, whose port they may take
# down. It is added and removed here, since a device cannot be removed while a process has it open.
set -euo pipefail
if [ -n "${SOFTROCE_VM:-}" ]; then
    ip link add spare0 type veth peer name spare1
    ip address add 203.0.113.129/25 dev spare0
    ip link set spare0 up
    ip link set spare1 up
    rdma link add spare type rxe netdev spare0
    trap 'rdma link delete spare; ip link delete spare0' EXIT
fi
build/tests/verbs_links --jobs 1 "$@"
