# Builds the wheels once, for each suite that tests them.
# shellcheck shell=bash

# A hash of all that goes into a wheel.
wheel_sources_hash() {
    find CMakeLists.txt README.md pyproject.toml cmake common deploy server worker \
        -type f -not -path '*/__pycache__/*' -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum
}

build_wheels() {
    local hash stamp=$wheel_directory/sources.sha256
    hash=$(wheel_sources_hash)
    [ "$hash" != "$(cat "$stamp" 2>/dev/null)" ] || return 0
    rm -f "$stamp" "$wheel_directory"/*.whl
    deploy/wheel.sh "$wheel_directory" 3.10 3.14 && echo "$hash" >"$stamp"
}

# Sets `wheel_directory`, which then holds the wheels for the oldest Python and the newest.
use_wheel() {
    [ -n "${conda_program:-}" ] || skip "building a wheel needs micromamba or conda on the PATH"
    wheel_directory=$PWD/build/wheels
    mkdir -p "$wheel_directory"
    in_turn "$wheel_directory" build_wheels
}
