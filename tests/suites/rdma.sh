# Real verbs: on this machine's RDMA device if it has one, else on Soft-RoCE in a virtual machine.
# Then rails and failover, always between two virtual machines.
# shellcheck shell=bash
need_packages rdma deploy
build_tests
use_python
source tests/support/shell/rdma.sh
on_rdma_device tests/rdma/inside.sh
python tests/install/example/check.py verbs build/example-verbs
need_virtual_machines
VM_TIMEOUT=1200 tests/rdma/softroce-pair pytest -q tests/rdma
