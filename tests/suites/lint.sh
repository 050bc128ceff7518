# Formatting, static analysis, and the direction of the layers.
# shellcheck shell=bash
need_packages lint
build_tests
use_python

sources() {
    git ls-files --cached --others --exclude-standard -- "$@"
}

# forbid DIRECTORY PATTERN REASON
forbid() {
    if git grep --untracked -nE "#include [\"<]($2)" -- "$1"; then
        echo "$3" >&2
        exit 1
    fi
}

forbid common 'worker/|server/|muster/worker' "common/ must know neither side"
forbid worker 'server/' "worker/ must not include the server's headers"
forbid server 'worker/' "server/ must not include the worker's private headers"

sources '*.c' '*.h' '*.inc' '*.cu' | xargs clang-format --dry-run -Werror
sources '*.sh' '*.sbatch' 'deploy/debian/pre*' 'deploy/debian/post*' .ci/run tests/rdma/softroce-vm \
    tests/support/shell/throwaway | xargs shellcheck --external-sources
ruff check --quiet
ruff format --check --quiet
mypy --no-error-summary
sources '*.c' | xargs -n 4 -P "$(nproc)" clang-tidy -p build --quiet 2>&1 |
    { grep -A2 -E 'error:|warning:' || true; }
