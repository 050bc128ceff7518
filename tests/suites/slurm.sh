# Jobs and launches, under a real Slurm whose nodes are network namespaces.
# shellcheck shell=bash
need_packages deploy slurm mpi
use_pytest
source tests/support/shell/machine_copy.sh
on_a_copy pytest -q tests/install/system/slurm
