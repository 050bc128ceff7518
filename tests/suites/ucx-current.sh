# The same build on a current UCX, from conda-forge.
# shellcheck shell=bash
version=1.22
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/muster/ucx-$version
if [ ! -f "$prefix/ready" ]; then
    command -v micromamba >/dev/null || skip "UCX $version comes through micromamba, which is absent"
    echo "Installing ucx=$version with micromamba, into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "ucx=$version"
    touch "$prefix/ready"
fi
build_tests
cc -fsyntax-only -std=c11 -D_GNU_SOURCE -Wall -Werror -I. -Icommon/include \
    -isystem "$prefix/include" common/transport/ucx/*.c
source tests/networks/ucx.sh
LD_LIBRARY_PATH=$prefix/lib test_ucx build "$version"
