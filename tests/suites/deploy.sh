# The packages, the manual, and the service under a real systemd.
# shellcheck shell=bash
need_packages package deploy rdma
use_pytest
source tests/support/shell/machine_copy.sh
on_a_copy --systemd pytest -q tests/install/system/node
