# HTTP, the API, the commands that watch, and the log, on real processes.
# shellcheck shell=bash
use_pytest
pytest -q tests/monitoring/http
