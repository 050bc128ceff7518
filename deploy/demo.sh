#!/usr/bin/env bash
# Builds Muster and evaluates a digit classifier on four ranks, one of them slow.
#
#   deploy/demo.sh           on this machine
#   deploy/demo.sh --rdma    over real RDMA verbs, on Soft-RoCE in a virtual machine
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/setup.sh

case "$*" in
"" | --rdma) ;;
*)
    sed -n '2,5s/^# \?//p' deploy/demo.sh
    [ "$*" = --help ] && exit 0 || exit 2
    ;;
esac

need_packages build
build_muster build
example=(-n 4 -- build/examples/digits examples/digits/digits.csv)
if [ "$*" = --rdma ]; then
    need_packages rdma vm
    echo "Booting the virtual machine. It is emulated, so its times say nothing about a NIC." >&2
    tests/rdma/softroce-vm env MUSTER_TRANSPORT=verbs \
        build/bin/muster run --listen 192.0.2.1:0 "${example[@]}"
else
    build/bin/muster run "${example[@]}"
fi
