# What every file in tests/suites may use. They run from the top of the checkout.
# shellcheck shell=bash
source deploy/setup.sh
source tests/packages.sh

# The tests set Muster's variables themselves, and their traffic stays on this machine.
unset "${!MUSTER_@}" RANK WORLD_SIZE
export GLOO_SOCKET_IFNAME=lo UCX_NET_DEVICES=lo

# skip REASON: ends the suite. Under CI that fails it, unless REASON begins with "no hardware: ".
skip() {
    echo "SKIPPED: $*"
    echo "$*" >"${skip_reason_file:-/dev/null}"
    [[ $* == "no hardware: "* ]] && exit 78 || exit 77
}

unavailable() {
    skip "$@"
}

# build_preset NAME: one of those in CMakePresets.json, other than the default.
build_preset() {
    need_packages build test
    build_muster "build/$1" --preset "$1"
}

# Builds the default preset, in build/. One run of tests/run.sh does so once for each toolchain,
# since even a build with nothing to do takes seconds.
build_tests() {
    local stamp
    need_packages build test
    stamp=${verdicts:-}/built-$(basename "${CONDA_PREFIX:-system}")
    if [ -n "${verdicts:-}" ] && [ "$stamp" -ef build ]; then
        need_cuda_headers
    else
        build_muster build --preset default
        [ -z "${verdicts:-}" ] || in_turn "$verdicts" ln -sfT "$PWD/build" "$stamp"
    fi
}

# run_ctest LABEL: builds and runs the C tests that have that label.
run_ctest() {
    build_tests
    ctest --preset default -L "^$1\$"
}

# install_requirements DIRECTORY FILE: makes a virtual environment there, unless it is up to date.
install_requirements() {
    ! cmp -s "$2" "$1/requirements.txt" || return 0
    echo "Installing $2 with pip, into $1" >&2
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check -r "$2"
    cp "$2" "$1/requirements.txt"
}

# use_environment NAME FILE: puts first on the PATH a virtual environment with those requirements,
# which is kept outside the checkout.
use_environment() {
    local hash venv
    need_packages test
    hash=$(python3 -VV | sha256sum | cut -c1-16)
    venv=$muster_cache/$1-$hash
    [ -d "$venv" ] || make_cache_directory "$venv"
    in_turn "$venv" install_requirements "$venv" "$2"
    export PATH=$venv/bin:$PATH
}

# Puts first on the PATH a Python that has tests/requirements.txt.
use_python() {
    use_environment python tests/requirements.txt
}

# Puts first on the PATH a Python that has tests/oldest-requirements.txt.
use_oldest_python() {
    # Few of these packages' modules are ever imported, so compiling them all would waste a minute.
    # Those that are must be cached, or each process that a test starts would compile torch again.
    unset PYTHONDONTWRITEBYTECODE
    PIP_COMPILE=0 use_environment oldest tests/oldest-requirements.txt
}

# Builds what the Python tests run, and puts pytest on the PATH.
use_pytest() {
    build_tests
    use_python
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile these again.
    python -m compileall -q build/python/muster worker/python/muster tests/support/python
}
