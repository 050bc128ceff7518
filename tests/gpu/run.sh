#!/usr/bin/env bash
# Builds Muster and tests it on a real GPU. It installs nothing, and exits with 77 if there is none.
#
#   tests/gpu/run.sh
#
# It needs nvcc, and a python3 with torch. To test GPUDirect too, set MUSTER_TEST_HOST to this
# machine's address on an RDMA device.
set -euo pipefail
cd "$(dirname "$0")/../.."
readonly SKIPPED=77
muster=$PWD/build/gpu/muster programs=$PWD/build/gpu/programs

# build SOURCE DIRECTORY [CMAKE_ARGUMENT...]: quiet unless it fails.
build() {
    local log
    echo "Building in $2" >&2
    log=$({ cmake -S "$1" -B "$2" "${@:3}" && cmake --build "$2" -j "$(nproc)"; } 2>&1) ||
        { echo "$log" >&2; return 1; }
}

# test_over TRANSPORT HOST
test_over() {
    local printed run=(timeout 900 "$muster/bin/muster" run --listen "$2:0")
    local -x MUSTER_TRANSPORT=$1 PYTHONPATH=$muster/python
    echo "== over $1"
    "${run[@]}" -- "$programs/streams"
    printed=$("${run[@]}" -n 2 -- "$programs/examples/scores")
    echo "$printed"
    grep -qx 'auc 0.875' <<<"$printed"
    "${run[@]}" -- python3 tests/gpu/torch_pushes.py
    PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True "${run[@]}" -- python3 tests/gpu/torch_pushes.py
}

CUDA_HOME=${CUDA_HOME:-$(dirname "$(dirname "$(command -v nvcc)")")}
export CUDA_HOME
build . "$muster" -DMUSTER_PYTHON=ON -DPython_EXECUTABLE="$(command -v python3)"
build tests/gpu "$programs" -DMUSTER_BUILD="$muster"
if ! "$programs/streams" --any-gpu; then
    echo "SKIPPED: the CUDA programs compile, but there is no GPU to run them on"
    exit $SKIPPED
fi

test_over local 127.0.0.1
test_over tcp 127.0.0.1
if [ -n "${MUSTER_TEST_HOST:-}" ]; then
    "$muster/bin/muster" run --job doctor --listen "$MUSTER_TEST_HOST:0" -- "$muster/bin/muster" doctor
    test_over verbs "$MUSTER_TEST_HOST"
else
    echo "SKIPPED: GPUDirect, because MUSTER_TEST_HOST names no address on an RDMA device"
fi
