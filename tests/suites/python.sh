# The Python package: in one process, under real launchers, and as pip installs it.
# shellcheck shell=bash
need_packages mpi
use_pytest
pytest -q tests/python tests/unit tests/install/test_wheel.py
