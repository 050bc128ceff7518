# The Python package: in one process, and under real launchers.
# shellcheck shell=bash
want_packages mpi
if [ -n "${lacking[*]:-}" ] && [ -n "${conda_program:-}" ]; then
    # conda-forge's two cannot share an environment, and the tests know them by Debian's names.
    for launcher in mpiexec.mpich mpirun.openmpi; do
        need_from_conda "${launcher#*.}-4" "${launcher#*.}=4"
        ln -sf "${launcher%.*}" "${conda_prefix:?}/bin/$launcher"
        PATH+=:$conda_prefix/bin
    done
fi
use_pytest
pytest -q tests/python tests/unit
