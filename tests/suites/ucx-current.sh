# The same build on a current UCX, from conda-forge.
# shellcheck shell=bash
need_packages build test
# conda-forge's compiler gives all that it links an RPATH, which no LD_LIBRARY_PATH overrides.
! uses_conda_toolchain || skip "this build has conda-forge's UCX already, which the ucx suite tests"
version=1.22
need_from_conda "ucx-$version" "ucx=$version"
build_tests
# The module must also compile against that release's headers.
PKG_CONFIG_PATH=${conda_prefix:?}/lib/pkgconfig configure build/ucx-current -DMUSTER_WERROR=ON >/dev/null
cmake --build build/ucx-current -j "$(nproc)" --target ucx >/dev/null
LD_LIBRARY_PATH=$conda_prefix/lib MUSTER_TEST_UCX=$version ctest --preset default -L '^ucx$'
