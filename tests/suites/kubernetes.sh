# The manifests against a real API server and controllers, and their pods' commands with no engine.
# shellcheck shell=bash
need_packages package deploy rdma
version=1.34
need_from_conda "kubernetes-$version" "kubernetes-server=$version" "kubernetes-client=$version" etcd
use_pytest
source tests/support/shell/machine_copy.sh
PATH=${conda_prefix:?}/bin:$PATH
on_a_copy pytest -q tests/install/system/kubernetes
