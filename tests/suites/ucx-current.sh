# The same build on a current UCX, from conda-forge.
# shellcheck shell=bash
version=1.22
need_from_conda "ucx-$version" "ucx=$version"
build_tests
cc -fsyntax-only -std=c11 -D_GNU_SOURCE -Wall -Werror -I. -Icommon/include \
    -isystem "${conda_prefix:?}/include" common/transport/ucx/*.c
source tests/support/shell/ucx.sh
LD_LIBRARY_PATH=${conda_prefix:?}/lib test_ucx build "$version"
