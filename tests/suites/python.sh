# The Python package: in one process, under real launchers, and as pip installs it.
# shellcheck shell=bash
source tests/support/package.sh
pytest -q tests/python
