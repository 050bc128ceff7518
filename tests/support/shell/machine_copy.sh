# For the suites that install Muster, which they do on a copy of this machine.
# shellcheck shell=bash

# on_a_copy [FLAG...] COMMAND...: runs it under throwaway, or skips if this machine or user cannot.
on_a_copy() {
    local become=()
    ! uses_conda_toolchain || skip "these tests need root, and a build with Debian's compiler"
    [ "$(id -u)" -eq 0 ] || become=(sudo --non-interactive --preserve-env env "PATH=$PATH")
    if ! grep -qs '^ID.*debian' /etc/os-release || ! "${become[@]}" unshare --mount --pid --fork true; then
        skip "these tests need Debian, and root or sudo to make namespaces"
    fi
    "${become[@]}" tests/support/shell/throwaway "$@"
}
