# The wheels for the oldest Python and the newest, installed by a user who has no root or compiler.
# shellcheck shell=bash
source tests/support/shell/rdma.sh
source tests/support/shell/wheel.sh
use_wheel
need_from_conda rdma-core-28 rdma-core=28
old_rdma_core=${conda_prefix:?}
need_from_conda ucx-1.12 --no-deps ucx=1.12
export MUSTER_TEST_OLD_UCX=$conda_prefix
use_pytest

# Another user and the virtual machine must both see the environments.
home=$(mktemp -d /var/tmp/muster-wheel-XXXXXX)
trap 'rm -rf "$home"' EXIT
chmod 755 "$home"
cp "${wheel_directory:?}"/*.whl "$home"
common=(pip cloudpickle 'pytorch=*=cpu_generic*')
install_with_conda "$home/3.10" python=3.10 numpy=1.26 "${common[@]}"
install_with_conda "$home/3.14" python=3.14 python-gil numpy pytest "${common[@]}"

MUSTER_TEST_WHEEL_HOME=$home pytest -q tests/install/wheel
need_packages rdma
on_rdma_device tests/install/wheel/over_verbs.sh "$home/3.14" "$old_rdma_core"
