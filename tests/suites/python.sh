# The Python package: in one process, under real launchers, and as pip installs it.
# shellcheck shell=bash
source tests/support/shell/package.sh
pytest -q tests/python tests/install/test_wheel.py
