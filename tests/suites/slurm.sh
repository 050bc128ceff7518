# The job script, under a real Slurm whose nodes are network namespaces.
# shellcheck shell=bash
need_packages deploy slurm
source tests/support/package.sh
source tests/deploy/suite.sh
on_a_copy pytest -q tests/deploy/slurm
