# Installs packages and builds Muster, for the scripts that source this file at the checkout's top.
#
# Root on Debian installs with apt. Anyone else installs from conda-forge, under ~/.cache/muster, if
# micromamba, mamba or conda is on the PATH, and otherwise with sudo and apt.
# shellcheck shell=bash

muster_cache=${XDG_CACHE_HOME:-~/.cache}/muster
conda_program=$(type -P micromamba || type -P mamba || type -P conda || true)

# What each purpose needs on Debian and Ubuntu.
declare -A debian_packages=(
    [build]="gcc libc6-dev cmake make pkg-config libevent-dev libssl-dev libibverbs-dev
             librdmacm-dev libucx-dev libjansson-dev libutf8proc-dev libxxhash-dev"
    [cuda]="python3-venv"
    [rdma]="ibverbs-providers iproute2"
    [package]="dpkg-dev file"
    [vm]="qemu-system-x86 busybox-static cpio kmod"
)
# The same on conda-forge, where it has them. The word `toolchain` stands for use_conda_toolchain.
declare -A conda_packages=([build]=toolchain [cuda]=toolchain)
# Commands that succeed if the machine has what a purpose needs, though not from Debian's packages.
declare -A presence_checks=(
    [build]="type cc cmake make && pkg-config 'openssl >= 3' libevent jansson libutf8proc \
             'libxxhash >= 0.8' libibverbs librdmacm 'ucx >= 1.13'"
    [cuda]="python3 -c 'import ensurepip, sys; assert sys.version_info >= (3, 10)'"
)

# unavailable REASON: ends the script. The tests make this a skip.
unavailable() {
    echo "$0: $*" >&2
    exit 1
}

# in_turn DIRECTORY COMMAND...: once no other script is in a turn of its own for that directory.
# NFS would refuse this lock on a file that is open only for reading.
in_turn() {
    { flock 9 && "${@:2}" 9<&-; } 9<"$1"
}

# make_cache_directory DIRECTORY: makes it, or ends the script and names the cure.
make_cache_directory() {
    mkdir -p "$1" 2>/dev/null && [ -w "$1" ] && return
    echo "$0: cannot write to $1; set ${XDG_CACHE_HOME:+XDG_CACHE_}HOME to a directory that you can" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

uses_apt() {
    type apt-get &>/dev/null &&
        { [ "$(id -u)" -eq 0 ] || { [ -z "$conda_program" ] && type sudo &>/dev/null; }; }
}

# For what is to be installed for all users, and so must not link libraries in one user's cache.
avoid_conda() {
    conda_program=""
}

# missing_from_debian PURPOSE: prints its packages that are not installed.
missing_from_debian() {
    local package
    for package in ${debian_packages[$1]}; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            echo "$package"
    done
}

is_present() {
    [ -z "$(missing_from_debian "$1")" ] || (eval "${presence_checks[$1]:-false}") &>/dev/null
}

install_with_apt() {
    echo "Installing with apt-get: $*" >&2
    as_root apt-get -qq update &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
            install --no-install-recommends "$@" >/dev/null
}

# create_environment PREFIX PACKAGE...: a .condarc may name a mirror, but no channel, pin or package.
create_environment() {
    local log flags=(--yes --quiet --override-channels --channel conda-forge --no-pin)
    [ ! -f "$1/ready" ] || return 0 # another script's turn came first
    [[ $conda_program != */conda ]] || flags+=(--no-default-packages)
    echo "Installing from conda-forge, into $1: ${*:2}" >&2
    rm -rf "$1"
    log=$("$conda_program" create "${flags[@]}" --prefix "$@" 2>&1) || { echo "$log" >&2; return 1; }
    touch "$1/ready"
}

# install_with_conda PREFIX PACKAGE...: one at a time, since all share conda's cache of packages.
install_with_conda() {
    make_cache_directory "$muster_cache"
    in_turn "$muster_cache" create_environment "$@"
}

# need_from_conda NAME PACKAGE...: installs them outside the checkout, and sets `conda_prefix`.
need_from_conda() {
    conda_prefix=$muster_cache/$1
    [ ! -f "$conda_prefix/ready" ] || return 0
    [ -n "$conda_program" ] || unavailable "$1 is from conda-forge; put micromamba or conda on the PATH"
    install_with_conda "$conda_prefix" "${@:2}" || exit 1
}

# environment_name STEM PACKAGE...: other packages get another name, so none changes while in use.
environment_name() {
    echo "$1-$(sha256sum <<<"${*:2}" | cut -c1-8)"
}

# Prints environment.yml's packages, and more for the tests. Their warnings are errors, so the
# compiler is fixed. The oldest torch that they install has no wheel for a later Python.
toolchain_packages() {
    sed -nE '/^dependencies:/,$ { s/ *#.*//; s/^ *- //p; }' environment.yml
    printf '%s\n' make gcc=14 gxx=14 conda-gcc-specs python=3.12
}

# use_conda_toolchain [--if-installed]: makes it the compiler, libraries and Python of this script.
use_conda_toolchain() {
    local packages name
    mapfile -t packages < <(toolchain_packages)
    name=$(environment_name toolchain "${packages[@]}")
    [ $# -eq 0 ] || [ -f "$muster_cache/$name/ready" ] || return 1
    [ "${CONDA_PREFIX:-}" != "$muster_cache/$name" ] || return 0
    need_from_conda "$name" "${packages[@]}"
    # An active environment or a loaded module would mix in its own headers and libraries.
    unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH C_INCLUDE_PATH LIBRARY_PATH CMAKE_PREFIX_PATH \
        PKG_CONFIG_PATH PREFIX VIRTUAL_ENV
    export CONDA_PREFIX=$conda_prefix PATH=$conda_prefix/bin:$PATH
    export CC=$conda_prefix/bin/gcc CXX=$conda_prefix/bin/g++
}

uses_conda_toolchain() {
    [[ ${CONDA_PREFIX:-} == "$muster_cache"/toolchain-* ]]
}

# want_without_apt PURPOSE: fails if the machine lacks it and conda cannot supply it.
want_without_apt() {
    local packages=()
    [ -z "$conda_program" ] || read -ra packages <<<"${conda_packages[$1]:-}"
    if [ "${packages[*]}" = toolchain ]; then
        # Once one script has needed it all use it, or they would keep rebuilding each other's work.
        use_conda_toolchain --if-installed || is_present "$1" || use_conda_toolchain
    elif ! is_present "$1"; then
        [ ${#packages[@]} -gt 0 ] || return 1
        need_from_conda "$(environment_name "$1" "${packages[@]}")" "${packages[@]}"
        PATH=$conda_prefix/bin:$PATH
    fi
}

# want_packages PURPOSE...: installs what this user can, and sets `lacking` to the other purposes.
want_packages() {
    local purpose missing
    lacking=()
    if uses_apt; then
        mapfile -t missing < <(for purpose; do missing_from_debian "$purpose"; done)
        [ ${#missing[@]} -eq 0 ] || in_turn deploy install_with_apt "${missing[@]}" || {
            echo "$0: apt could not install those. With micromamba or conda on the PATH," \
                "a user who is not root needs neither apt nor sudo." >&2
            exit 1
        }
    else
        for purpose; do want_without_apt "$purpose" || lacking+=("$purpose"); done
    fi
}

# need_packages PURPOSE...: installs them, or ends the script and names the cure.
need_packages() {
    local purpose reason
    want_packages "$@"
    for purpose in "${lacking[@]}"; do
        reason="this needs Debian's $(missing_from_debian "$purpose" | xargs), which only root can install"
        [ -z "${conda_packages[$purpose]:-}" ] ||
            reason+="; or put micromamba or conda on the PATH, which need no root"
        # With no toolchain no test can run, which must not pass for a run of skips.
        [ "${conda_packages[$purpose]:-}" != toolchain ] || { echo "$0: $reason" >&2; exit 1; }
        unavailable "$reason"
    done
}

source deploy/cuda.sh

# configure DIRECTORY [CMAKE_ARGUMENT...]: starts afresh if the other toolchain has built there,
# since CMake would keep its compiler and libraries. Builds in subdirectories are left alone.
configure() {
    local toolchain='/muster/toolchain-[0-9a-f]+'
    if [ "$(grep -som 1 -E "$toolchain" "$1/CMakeCache.txt" | head -n 1)" != \
        "$(grep -oE "$toolchain" <<<"${CONDA_PREFIX:-}")" ]; then
        rm -rf "${1:?}"/{CMakeCache.txt,CMakeFiles,bin,lib,python}
    fi
    cmake -B "$@"
}

configure_and_build() {
    configure "$@" && cmake --build "$1" -j "$(nproc)"
}

# build_muster DIRECTORY [CMAKE_ARGUMENT...]: quiet unless it fails.
build_muster() {
    local log
    need_cuda_headers
    echo "Building in $1" >&2
    mkdir -p "$1"
    log=$(in_turn "$1" configure_and_build "$@" 2>&1) ||
        { grep -vE '^\[ *[0-9]+%]|^-- ' <<<"$log" >&2; return 1; }
}
