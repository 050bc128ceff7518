#!/usr/bin/env bash
# GPUDirect with the CUDA stand-in: memory that the CPU cannot read, sent by real RDMA WRITEs.
set -euo pipefail
# The doctor's own few seconds for a connection are too few in a busy virtual machine.
export MUSTER_TRANSPORT=verbs MUSTER_CONNECT_TIMEOUT=60
build/tests/staging --jobs 2
build/tests/gpudirect --jobs 2 --filter 'paths/*'

run=(build/bin/muster run --job doctor --listen "$MUSTER_TEST_HOST:0" --)
findings=$("${run[@]}" env LD_PRELOAD=build/tests/standin/libcuda.so.1 build/bin/muster doctor)
echo "$findings"
grep -q "is ACTIVE .* at $MUSTER_TEST_HOST" <<<"$findings"
grep -q "from GPU 1 came back intact, over verbs by the dmabuf path" <<<"$findings"
"${run[@]}" pytest -q --keep-muster-variables tests/gpu/standin

if [ -z "${SOFTROCE_VM:-}" ]; then
    echo "SKIPPED: the choice of NIC, whose tests add devices, runs only in the virtual machine"
    exit
fi
ip link add wire0 mtu 4200 type veth peer name wire1 mtu 4200
for end in 0 1; do
    echo 1 >"/proc/sys/net/ipv4/conf/wire$end/accept_local"
    ip address add "198.51.100.$((end + 1))/24" dev "wire$end"
    ip link set "wire$end" up
    rdma link add "rail$end" type rxe netdev "wire$end"
done
MUSTER_TEST_HOST=198.51.100.1 build/tests/gpudirect --jobs 1 --filter 'rails/*'
