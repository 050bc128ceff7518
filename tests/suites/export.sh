# `muster export`, read back by the programs that people would use.
# shellcheck shell=bash
source tests/support/shell/package.sh
pytest -q tests/cli/export
