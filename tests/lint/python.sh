#!/bin/bash
# python.sh [imports|members|stub]...: checks the structure of the Python package; by default, in
# all three ways. Run it from the top of the checkout, after a build.
set -uo pipefail
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# The contracts in pyproject.toml. import-linter reads only .py files, so it gets a copy of the
# package in which the extension's stub is one.
check_imports() {
    mkdir "$scratch/sources"
    cp -r worker/python/muster "$scratch/sources"
    mv "$scratch/sources/muster/_native.pyi" "$scratch/sources/muster/_native.py"
    PYTHONPATH=$scratch/sources lint-imports --no-cache --no-logo
}

# The adapters use no private member of Muster's.
check_members() {
    ruff check --quiet --select SLF001 worker/python
}

# _native.pyi matches the extension. stubtest would type-check the whole package first, so it gets
# a package of the stub alone.
check_stub() {
    mkdir -p "$scratch/stubs/muster"
    touch "$scratch/stubs/muster/__init__.pyi"
    cp worker/python/muster/_native.pyi "$scratch/stubs/muster"
    MYPYPATH=$scratch/stubs PYTHONPATH=build/python python -m mypy.stubtest muster._native
}

run_checks() {
    local check status=0
    for check; do
        "check_$check" || status=1
    done
    return "$status"
}

[ $# -gt 0 ] || set -- imports members stub
run_checks "$@"
