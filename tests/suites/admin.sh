# HTTP, the API, the commands that watch, and the log, on real processes.
# shellcheck shell=bash
source tests/support/shell/package.sh
pytest -q tests/monitoring/http
