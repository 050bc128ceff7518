# Makes `import muster` and the `muster` command those of the build directory.
# shellcheck shell=bash
build_tests
use_python
export PYTHONPATH=$PWD/build/python PATH=$PWD/build/bin:$PATH
export OMP_NUM_THREADS=1 # several ranks share the cores
