#!/usr/bin/env bash
# The ucx transport on the RDMA device that has MUSTER_TEST_HOST.
set -euo pipefail
if [ -n "${SOFTROCE_VM:-}" ]; then
    # Muster tells Soft-RoCE from a NIC by its name, and by default gives UCX only a NIC.
    rdma dev set rxe0 name nic0
    trap 'rdma dev set nic0 name rxe0' EXIT
    # Under emulation, registering UCX's usual 40 MB of buffers takes most of a link's 10 seconds.
    export UCX_IB_RX_QUEUE_LEN=128 UCX_IB_RX_BUFS_GROW=128 UCX_IB_TX_BUFS_GROW=128
    export UCX_ALLOC_PRIO=mmap UCX_IB_ALLOC=mmap
    # Soft-RoCE does not mark a datagram as IPv4, so UCX would drop it as another host's.
    export UCX_UD_VERBS_ETH_DGID_CHECK=n
    # Each connection starts UCX at both ends, which takes half a second there.
    export LEAK_ROUNDS=${LEAK_ROUNDS:-10}
fi
interface=$(ip -o address show to "$MUSTER_TEST_HOST" | awk '{print $2}')
port=$(rdma link show | awk -v on="$interface" '$NF == on {sub("/", ":", $2); print $2; exit}')
[ -n "$port" ] || port=$(basename /sys/class/net/"$interface"/device/infiniband/*):1
MUSTER_TEST_PORT=$port build/tests/ucx_ports --jobs 2 --filter 'fabric/*'
export UCX_NET_DEVICES=$port MUSTER_TRANSPORT=ucx
build/tests/ucx_interrupted --jobs 1
build/tests/ucx_queue_pairs --jobs 2
build/tests/conformance --jobs 1
