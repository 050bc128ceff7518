# The packages, the manual, and the service under a real systemd.
# shellcheck shell=bash
need_packages package deploy rdma
source tests/support/package.sh
source tests/deploy/suite.sh
on_a_copy --systemd pytest -q tests/deploy/node
