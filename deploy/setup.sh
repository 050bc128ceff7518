# Installs system packages and builds Muster, for the scripts that source this file.
# shellcheck shell=bash

# What each purpose needs: its packages on Debian and Ubuntu, then on Fedora and its relatives.
declare -A debian_packages=(
    [build]="gcc libc6-dev cmake make pkg-config libevent-dev libssl-dev libibverbs-dev
             librdmacm-dev libucx-dev libjansson-dev libutf8proc-dev libxxhash-dev uthash-dev"
    [cuda]="python3-venv"
    [rdma]="ibverbs-providers iproute2"
    [package]="dpkg-dev file"
    [vm]="qemu-system-x86 busybox-static cpio kmod"
)
declare -A fedora_packages=(
    [build]="gcc cmake make pkgconf libevent-devel openssl-devel rdma-core-devel jansson-devel
             utf8proc-devel xxhash-devel ucx-devel uthash-devel"
    [cuda]="python3"
    [rdma]="libibverbs iproute"
    [package]="(none: the packages are Debian's)"
    [vm]="(none: the virtual machine boots Debian's kernel, so it needs Debian)"
)

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# in_turn PATH COMMAND...: once no other script is in a turn of its own for that path.
in_turn() {
    { flock 9 && "${@:2}" 9<&-; } 9<"$1"
}

install_packages() {
    echo "Installing with apt-get: $*" >&2
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
        install --no-install-recommends "$@" >/dev/null
}

# need_packages PURPOSE...
need_packages() {
    local purpose package missing=()
    if ! command -v apt-get >/dev/null; then
        for purpose; do
            echo "This is not Debian, so nothing is installed for you. On Fedora it needs:" \
                "${fedora_packages[$purpose]}" >&2
        done
        return 0
    fi
    for purpose; do
        for package in ${debian_packages[$purpose]}; do
            [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
                missing+=("$package")
        done
    done
    [ ${#missing[@]} -eq 0 ] || in_turn deploy/setup.sh install_packages "${missing[@]}"
}

source deploy/cuda.sh

configure_and_build() {
    cmake -S . -B "$@" && cmake --build "$1" -j "$(nproc)"
}

# build_muster DIRECTORY [CMAKE_ARGUMENT...]: quiet unless it fails.
build_muster() {
    local log
    in_turn deploy/cuda.sh need_cuda_headers
    echo "Building in $1" >&2
    mkdir -p "$1"
    log=$(in_turn "$1" configure_and_build "$@" 2>&1) ||
        { grep -vE '^\[ *[0-9]+%]|^-- ' <<<"$log" >&2; return 1; }
}
