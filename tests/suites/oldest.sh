# The frameworks' tests again, with the oldest release of each that Muster accepts.
# shellcheck shell=bash
build_tests
# Few of these packages' modules are ever imported, so compiling them all would waste a minute.
PIP_COMPILE=0 use_environment oldest tests/oldest-requirements.txt
pytest -q tests/python/test_{iterate*,distributed}.py \
    tests/python/frameworks/test_{adapter,huggingface,iterate,lightning,torchmetrics}*.py
