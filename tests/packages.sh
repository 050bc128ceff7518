# The system packages that only the tests need, added to the lists of deploy/setup.sh.
# shellcheck shell=bash
debian_packages+=(
    [test]="libcriterion-dev python3-venv python3-dev git openssl"
    [lint]="clang-format clang-tidy shellcheck"
    [fuzz]="clang libclang-rt-dev"
    [hosts]="iproute2 nftables hostname"
    [browser]="chromium chromium-driver fonts-dejavu-core"
    [screenshot]="fonts-inter pngquant hostname"
    [deploy]="systemd util-linux iproute2 mandoc curl jq openssl procps"
    [slurm]="slurmctld slurmd slurm-client munge"
    [mpi]="mpich openmpi-bin"
    [bench]="perftest ucx-utils strace iproute2"
)
fedora_packages+=(
    [test]="python3-devel git openssl libasan libtsan libubsan, and Criterion from its source"
    [lint]="clang-tools-extra ShellCheck"
    [fuzz]="clang compiler-rt"
    [hosts]="iproute nftables hostname"
    [browser]="chromium chromedriver golang-github-prometheus"
    [screenshot]="rsms-inter-fonts pngquant hostname"
    [deploy]="(none: these tests install Debian packages)"
    [slurm]="slurm-slurmctld slurm-slurmd munge"
    [mpi]="(none: these tests use Debian's names for the launchers)"
    [bench]="perftest ucx strace iproute"
)
