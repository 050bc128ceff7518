# The packages that only the tests need, added to the lists of deploy/setup.sh.
# shellcheck shell=bash
debian_packages+=(
    [test]="libcriterion-dev python3-venv python3-dev git openssl"
    [lint]="clang-format clang-tidy shellcheck"
    [fuzz]="clang libclang-rt-dev"
    [c]="clang g++"
    [hosts]="iproute2 nftables hostname"
    [browser]="chromium chromium-driver fonts-dejavu-core"
    [screenshot]="fonts-inter pngquant hostname"
    [deploy]="systemd util-linux iproute2 mandoc curl jq openssl procps"
    [slurm]="slurmctld slurmd slurm-client munge"
    [mpi]="mpich openmpi-bin"
    [bench]="perftest ucx-utils strace iproute2"
)
# conda-forge has no Criterion, so there the C tests get the runner in tests/support/c/plain.
conda_packages+=(
    [test]=toolchain
    [lint]="clang=14 clang-format=14 clang-tools=14 shellcheck=0.9"
    [c]="clang=19 clangxx=19 gcc=14 gxx=14 sysroot_linux-64=2.28"
    [fuzz]="clang=19 clangxx=19 compiler-rt=19 sysroot_linux-64=2.28"
)
presence_checks+=(
    [test]="type git openssl && python3 -c 'import ensurepip, os, sys, sysconfig
assert sys.version_info >= (3, 10) and os.path.exists(sysconfig.get_path(\"include\") + \"/Python.h\")'"
    [c]="type gcc g++ clang clang++"
    [browser]="type chromium chromedriver"
    [hosts]="PATH+=:/usr/sbin:/sbin; type ip nft hostname"
)
