#!/usr/bin/env bash
# Builds manylinux_2_28 wheels. It needs micromamba or conda, and no root or compiler.
#
#   deploy/wheel.sh DIRECTORY             one for each Python from 3.10 to 3.14
#   deploy/wheel.sh DIRECTORY VERSION...  only for those, such as 3.12
#
# The tools come from conda-forge. They stay in build/wheel, with the objects, for the next run.
set -euo pipefail
readonly PYTHONS=(3.10 3.11 3.12 3.13 3.14)
readonly TOOLS=(gcc_linux-64=14 sysroot_linux-64=2.28 cmake ninja pkg-config 'patchelf>=0.18'
    'auditwheel>=6.4' wheel openssl=3.5 libevent jansson libutf8proc xxhash
    'rdma-core>=34' cuda-cudart-dev_linux-64=13.0)
# The oldest that Muster accepts, since what is compiled against it runs with any later one.
readonly UCX=ucx=1.13

top=$(realpath "$(dirname "$0")/..")
work=$top/build/wheel

die() {
    echo "$0: $*" >&2
    exit 1
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && exit 1; }
}

# need_environment NAME ARGUMENT...: makes it in $work, unless it was made there with those.
need_environment() {
    local prefix=$work/$1
    [ "$(cat "$prefix/made-with" 2>/dev/null)" != "$prefix ${*:2}" ] || return 0
    rm -rf "$prefix"
    install_with_conda "$prefix" "${@:2}"
    echo "$prefix ${*:2}" >"$prefix/made-with"
}

# with_tools COMMAND...: none of the caller's flags, search paths or libraries may reach a wheel.
with_tools() {
    quietly env -i PATH="$work/tools/bin:/usr/bin:/bin" HOME="$work" TMPDIR="$work/scratch" \
        CC=x86_64-conda-linux-gnu-gcc C_INCLUDE_PATH="$work/tools/include" \
        CMAKE_PREFIX_PATH="$work/tools" \
        PKG_CONFIG_LIBDIR="$work/tools/lib/pkgconfig:$work/ucx/lib/pkgconfig" \
        CUDA_HOME="$work/tools/targets/x86_64-linux" CMAKE_BUILD_PARALLEL_LEVEL="$(nproc)" "$@"
}

# build_wheel VERSION: all share one build directory, so only the extension is compiled again.
build_wheel() {
    need_environment "python-$1" "python=$1" python-gil pip scikit-build-core
    echo "Building for Python $1" >&2
    rm -rf "$work/scratch" "$work/objects/CMakeCache.txt"
    mkdir "$work/scratch"
    with_tools "$work/python-$1/bin/python" -m pip wheel --no-deps --no-build-isolation --no-index \
        --config-settings build-dir="$work/objects" \
        --config-settings cmake.define.CMAKE_PROJECT_INCLUDE="$top/deploy/wheel/project.cmake" \
        --wheel-dir "$work/scratch" "$top"
    with_tools python "$top/deploy/wheel/repair.py" "$work" "$work"/scratch/*.whl "$destination"
    tail -n 1 "$work/log"
}

if [ $# -eq 0 ] || [[ $1 == -* ]]; then
    sed -n '2,7s/^# \?//p' "$0"
    [ "${1:-}" = --help ] && exit 0 || exit 2
fi
versions=("${@:2}")
[ $# -gt 1 ] || versions=("${PYTHONS[@]}")
for version in "${versions[@]}"; do
    [[ " ${PYTHONS[*]} " == *" $version "* ]] ||
        die "\"$version\" is not a version of Python that Muster supports: ${PYTHONS[*]}"
done
[ "$(uname -sm)" = "Linux x86_64" ] ||
    die "wheels are built on Linux for x86-64; here, install from source (docs/installing.md)"
destination=$(realpath -m "$1")
cd "$top"
source deploy/setup.sh
[ -n "$conda_program" ] || die "the tools come from conda-forge; put micromamba or conda on the PATH"
[[ $top != *[[:space:]]* ]] || die "conda's tools need a clone whose path has no spaces"
mkdir -p "$destination" "$work"
[ -w "$destination" ] || die "$destination is not writable"

exec 9<"$work"
flock 9
need_environment tools "${TOOLS[@]}"
need_environment ucx --no-deps "$UCX"
for version in "${versions[@]}"; do
    build_wheel "$version"
done
