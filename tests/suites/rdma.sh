# Real verbs: on this machine's RDMA device if it has one, else on Soft-RoCE in a virtual machine.
# shellcheck shell=bash
need_packages rdma deploy
build_tests
use_python
source tests/support/shell/rdma.sh
on_rdma_device tests/rdma/inside.sh
python tests/install/example/check.py verbs build/example-verbs
