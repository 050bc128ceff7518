# The README's two commands, as a new user with conda, on a copy of this machine with no compiler.
# shellcheck shell=bash
[ "$(id -u)" -eq 0 ] || skip "it needs root, to make a user on a copy of this machine"
command -v micromamba >/dev/null || skip "it needs micromamba on the PATH"
use_pytest
source tests/support/shell/machine_copy.sh
on_a_copy --same-network pytest -q tests/install/rootless
