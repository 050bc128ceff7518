# A build from source in the environment of environment.yml, by a user with no root, on a copy of
# this machine that has no compiler. Then what that build says when it lacks a part.
# shellcheck shell=bash
command -v micromamba >/dev/null || skip "it needs micromamba on the PATH"
use_pytest
source tests/support/shell/machine_copy.sh
on_a_copy true # a skip should come before the download
need_from_conda "$(environment_name source "$(<environment.yml)")" --file environment.yml
# pip needs the network, for the build's requirements.
on_a_copy --same-network env "MUSTER_TEST_CONDA_PREFIX=${conda_prefix:?}" \
    pytest -q tests/install/system/source
