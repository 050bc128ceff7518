# HTTP, the JSON API and /metrics, on real processes.
# shellcheck shell=bash
use_pytest
pytest -q tests/monitoring/http
