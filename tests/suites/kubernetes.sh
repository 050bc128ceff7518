# The manifests against a real API server and controllers, and their pods' commands with no engine.
# shellcheck shell=bash
version=1.34
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/muster/kubernetes-$version
if [ ! -f "$prefix/ready" ]; then
    command -v micromamba >/dev/null || skip "Kubernetes comes through micromamba, which is absent"
    echo "Installing Kubernetes $version and etcd with micromamba, into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "kubernetes-server=$version" "kubernetes-client=$version" etcd
    touch "$prefix/ready"
fi
need_packages package deploy rdma
source tests/support/package.sh
source tests/deploy/suite.sh
PATH=$prefix/bin:$PATH
on_a_copy pytest -q tests/deploy/kubernetes
