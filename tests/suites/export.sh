# `muster export`, read back by the programs that people would use.
# shellcheck shell=bash
use_pytest
pytest -q tests/cli/export
