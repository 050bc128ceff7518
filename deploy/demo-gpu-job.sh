#!/usr/bin/env bash
# The job of `deploy/demo.sh --rdma`: four ranks push the digits from GPU memory, over verbs if this
# machine has an RDMA port. It first says which hardware is real. Run it from the top of a build's
# checkout.
#
#   deploy/demo-gpu-job.sh STANDIN_LIBRARY    the library is loaded only if there is no GPU
set -euo pipefail
source deploy/demo-hardware.sh
find_hardware
rank=(build/examples/digits_gpu examples/digits/digits.csv)

if [ -n "$gpu" ]; then
    echo "GPU: $gpu, as its driver names it."
else
    describe_standin
    rank=(env LD_PRELOAD="$1" "${rank[@]}")
fi

if [ -z "$nic" ]; then
    echo "NIC: none, so the rows go through host memory."
    exec build/bin/muster run -n 4 -- "${rank[@]}"
fi
if [ -e "/sys/class/infiniband/$nic/parent" ]; then # only Soft-RoCE has this file
    echo "NIC: $nic is Soft-RoCE: real verbs, on a device emulated in software."
elif [ ! -e "/sys/class/infiniband/$nic/device" ]; then
    echo "NIC: $nic is on no bus, so it is emulated in software."
else
    echo "NIC: $nic."
fi
# Ranks on the aggregator's own host would take shared memory. Only iWARP needs the port's address.
MUSTER_TRANSPORT=verbs exec build/bin/muster run --listen "${nic_address:-127.0.0.1}:0" -n 4 -- \
    "${rank[@]}"
