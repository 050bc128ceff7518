# HTTP, the API, the commands that watch, and the log, on real processes.
# shellcheck shell=bash
source tests/support/package.sh
pytest -q tests/admin
