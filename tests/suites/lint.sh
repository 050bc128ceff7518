# Formatting, static analysis, and the direction of the layers.
# shellcheck shell=bash
need_packages lint
use_pytest
failed=()

# check NAME COMMAND...: notes a failure, and goes on.
check() {
    "${@:2}" || failed+=("$1")
}

# on_sources 'PATTERN...' COMMAND...: passes it the files that match, committed or not.
on_sources() {
    local patterns
    read -ra patterns <<<"$1"
    git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 "${@:2}"
}

# clang-tidy counts the warnings that it hides in system headers, even with --quiet.
clang_tidy() {
    local flags=()
    # conda-forge's compiler has headers of its own, which its commands do not name.
    ! uses_conda_toolchain ||
        flags=("--extra-arg="{--sysroot="$("$CC" -print-sysroot)",-isystem"$CONDA_PREFIX/include"})
    on_sources '*.c' -n 4 -P "$(nproc)" clang-tidy -p build --quiet "${flags[@]}" 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

scripts='*.sh *.sbatch deploy/debian/pre* deploy/debian/post* .ci/run */throwaway'
scripts+=' tests/rdma/softroce-* tests/rdma/pair/*'
check "C layers" python tests/lint/layers.py build
check "Python layers" tests/lint/python.sh
check "the tests of those checks" pytest -q tests/lint
check clang-format on_sources '*.c *.h *.inc *.cu' clang-format --dry-run -Werror
check shellcheck on_sources "$scripts" shellcheck --external-sources
check "ruff check" ruff check --quiet
check "ruff format" ruff format --check --quiet
check mypy mypy --no-error-summary
check clang-tidy clang_tidy
if [ ${#failed[@]} -gt 0 ]; then
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    exit 1
fi

# Last, since a machine without conda skips from here. biome.jsonc says which files it reads.
version=2.4
need_from_conda "biome-$version" "biome=$version"
on_sources '*.js *.mjs *.cjs' "${conda_prefix:?}/bin/biome" lint --error-on-warnings \
    --no-errors-on-unmatched
