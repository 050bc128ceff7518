#!/usr/bin/env bash
# Builds Muster and evaluates a digit classifier on four ranks, one of them slow.
#
#   deploy/demo.sh           from host memory, on this machine
#   deploy/demo.sh --rdma    from GPU memory, by RDMA WRITE. Without a GPU it uses a stand-in for the
#                            CUDA driver, and without a NIC, two virtual machines with Soft-RoCE.
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/setup.sh
source deploy/demo-hardware.sh

case "$*" in
"" | --rdma) ;;
*)
    sed -n '2,6s/^# \?//p' deploy/demo.sh
    [ "$*" = --help ] && exit 0 || exit 2
    ;;
esac

need_packages build
build_muster build
if [ "$*" != --rdma ]; then
    exec build/bin/muster run -n 4 -- build/examples/digits examples/digits/digits.csv
fi

standin=build/standin/tests/standin/libcuda.so.1
log=$({ configure build/standin -S tests/gpu/standin/driver -DMUSTER_BUILD="$PWD/build" &&
    cmake --build build/standin; } 2>&1) || { echo "$log" >&2; exit 1; }
want_packages rdma
find_hardware
if [ -n "$gpu$nic" ]; then
    deploy/demo-gpu-job.sh $standin
fi
# The virtual machines cannot reach a real GPU, so a machine that has only a GPU shows each half.
if [ -z "$nic" ]; then
    echo "This machine has no RDMA port, so two virtual machines boot. Their times say nothing" \
        "about a GPU or a NIC." >&2
    need_packages rdma vm
    tests/rdma/softroce-pair deploy/demo-two-machines.sh $standin
fi
