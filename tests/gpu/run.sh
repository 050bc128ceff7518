#!/usr/bin/env bash
# Tests Muster on a real GPU. It installs nothing, and exits with 77 if there is no GPU.
#
#   tests/gpu/run.sh                    builds Muster here
#   tests/gpu/run.sh --pack DIRECTORY   only builds it, for a machine that lacks its libraries
#   tests/gpu/run.sh --from DIRECTORY   uses that build, with a copy of the same sources
#
# It needs CMake, nvcc and, for Python's tests, a python3 with torch. To test GPUDirect too, set
# MUSTER_TEST_HOST to this machine's address on an RDMA device. With --from it ends within ten
# minutes, whatever hangs.
set -euo pipefail
readonly DEADLINE_SECONDS=570
top=$(realpath "$(dirname "$0")/../..")
sources=$top/tests/gpu/device work=$top/build/gpu/run packed=$top/build/gpu/packed
# shellcheck source=tests/gpu/device/checks.sh
source "$sources/checks.sh"

die() {
    echo "$0: $*" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null || die "there is no $1 on the PATH"
}

skip() {
    echo "$*"
    exit "$SKIPPED"
}

# build SOURCE DIRECTORY [CMAKE_ARGUMENT...]: quiet unless it fails.
build() {
    local log
    log=$({ cmake -S "$1" -B "$2" -DCMAKE_BUILD_TYPE=Release "${@:3}" &&
        cmake --build "$2" -j "$(nproc)"; } 2>&1) || { echo "$log" >&2; return 1; }
}

# ---- Packing ----

# A hash of the sources that a packed build is made from.
fingerprint() (
    cd "$top"
    find common server worker examples -name '*.[ch]' -not -path 'worker/python/*' -print0 |
        LC_ALL=C sort -z | xargs -0 cat | sha256sum
)

# Builds Muster and installs it in $packed, with every library that its command needs but libc's.
pack_muster() {
    local build=$top/build/gpu/muster
    local -x CUDA_HOME=${CUDA_HOME:-$(dirname "$(realpath "$(command -v nvcc)")")/..}
    echo "Building in $build" >&2
    build "$sources/pack" "$build" ||
        die "Muster does not build here. If that is for want of a package, use --pack on a" \
            "machine that has those which README.md lists, and then --from on this one."
    # An earlier pack's libraries would be linked and loaded in place of this one's.
    [ ! -f "$packed/sources.sha256" ] || rm -rf "${packed:?}"/{include,lib,python,static}
    cmake --install "$build" --prefix "$packed" >/dev/null
    ldd "$packed/bin/muster" |
        sed -nE '/^\s*lib(c|m|dl|rt|pthread|worker)\./d; s/.* => (.*) \(0x.*/\1/p' |
        xargs -d '\n' cp -t "$packed/lib"
    fingerprint >"$packed/sources.sha256"
}

# The Python package needs cloudpickle, which torch does not bring. It is pure Python, so the copy
# on this machine suits any other.
pack_cloudpickle() {
    local folder
    folder=$(python3 -c 'import cloudpickle; print(*cloudpickle.__path__)') ||
        die "--pack takes cloudpickle along, so install it for this machine's python3"
    mkdir -p "$packed/python/cloudpickle"
    cp "$folder"/*.py "$packed/python/cloudpickle"
}

verify_packed() {
    [ -f "$packed/sources.sha256" ] || die "$packed was not made by --pack"
    [ "$(fingerprint)" = "$(<"$packed/sources.sha256")" ] ||
        die "$packed was built from other sources than these; use --pack again"
    timeout --signal KILL 20 "$packed/bin/muster" --version ||
        die "$packed does not run here; use --pack on a machine whose libc is no newer"
}

# ---- The checks. Each runs in a shell of its own. ----

build_python_package() {
    local headers
    headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))') ||
        skip "there is no python3"
    [ -f "$headers/Python.h" ] || skip "python3 lacks its headers"
    python3 -c 'import numpy' || skip "python3 lacks NumPy"
    python3 -c 'import cloudpickle' || skip "python3 lacks cloudpickle, which --pack takes along"
    build "$sources/extension" "$work/extension" -DMUSTER_PACKED="$packed" \
        -DPython_EXECUTABLE="$(python3 -c 'import sys; print(sys.executable)')"
}

run_doctor() {
    "$packed/bin/muster" run --listen "$1:0" --job doctor -- "$packed/bin/muster" doctor |
        tee "$work/doctor.txt"
}

# job TRANSPORT HOST ARGUMENT...: `muster run`, with its aggregator on that host.
job() {
    MUSTER_TRANSPORT=$1 "$packed/bin/muster" run --listen "$2:0" "${@:3}"
}

# run_digits TRANSPORT HOST: rows from the GPU must give the values that rows from the host give.
run_digits() {
    local program
    for program in digits digits_gpu; do
        job "$1" "$2" -n 4 -- "$packed/bin/$program" "$top/examples/digits/digits.csv" |
            tee "$work/$program.txt"
    done
    grep -q '^auroc = ' "$work/digits.txt"
    diff <(grep ' = ' "$work/digits.txt") <(grep ' = ' "$work/digits_gpu.txt")
}

# run_scores TRANSPORT HOST
run_scores() {
    job "$1" "$2" -n 2 -- "$work/programs/examples/scores" | tee "$work/scores.txt"
    grep -qx 'auc 0.875' "$work/scores.txt"
}

# run_torch TRANSPORT HOST [ALLOCATOR_SETTING]
run_torch() {
    PYTORCH_CUDA_ALLOC_CONF=${3:-} job "$1" "$2" -- python3 "$sources/torch_pushes.py"
}

# The checks over verbs pass through host memory too, so only the doctor shows a direct path.
confirm_gpudirect() {
    [ -n "${MUSTER_TEST_HOST:-}" ] || skip "MUSTER_TEST_HOST names no address on an RDMA device"
    grep -E 'by the (dmabuf|peermem) path' "$work/doctor.txt" ||
        skip "verbs sent from host memory, and muster doctor says why"
}

# ---- The list of checks ----

readonly CUDA_BUILD="the CUDA programs build" PYTHON_BUILD="the Python package builds"
readonly GPU_FOUND="the CUDA runtime finds a GPU"

# add_checks_over TRANSPORT HOST
add_checks_over() {
    local streams=(job "$1" "$2" -- "$work/programs/streams")
    add_check 1 "digits over $1" run_digits "$1" "$2"
    add_check --after "$CUDA_BUILD" 2 "streams over $1" "${streams[@]}"
    add_check --after "$CUDA_BUILD" 1 "an exit amid pushes over $1" "${streams[@]}" --exit-early
    add_check --after "$CUDA_BUILD" 1 "scores over $1" run_scores "$1" "$2"
    add_check --after "$PYTHON_BUILD" 4 "torch over $1" run_torch "$1" "$2"
}

add_checks() {
    local host=${MUSTER_TEST_HOST:-127.0.0.1} transport allocator
    add_check 4 "$CUDA_BUILD" build "$sources" "$work/programs" -DMUSTER_PACKED="$packed"
    add_check 3 "$PYTHON_BUILD" build_python_package
    add_check --after "$CUDA_BUILD" 1 "$GPU_FOUND" "$work/programs/streams" --any-gpu
    add_check 1 "muster doctor" run_doctor "$host"
    add_check --after "muster doctor" 1 GPUDirect confirm_gpudirect
    for transport in local tcp; do
        add_check --after "$PYTHON_BUILD" 1 "Python's own aggregator over $transport" \
            env MUSTER_TRANSPORT=$transport python3 "$sources/own_aggregator.py"
        add_checks_over $transport 127.0.0.1
    done
    if [ -n "${MUSTER_TEST_HOST:-}" ]; then
        transport=verbs
        add_checks_over verbs "$host"
    fi
    for allocator in expandable_segments:True backend:cudaMallocAsync; do
        add_check --after "$PYTHON_BUILD" 4 "torch over $transport, with $allocator" \
            run_torch $transport "$host" $allocator
    done
}

need cmake
need nvcc
case $#:${1:-} in
0:)
    pack_muster
    SECONDS=0
    ;;
2:--pack)
    packed=$(realpath -m "$2")
    pack_muster
    pack_cloudpickle
    echo "Copy $2 and the sources to the GPU's machine, and run this there with --from."
    exit
    ;;
2:--from)
    packed=$(realpath -m "$2")
    verify_packed
    ;;
*) die "it takes no arguments, or --pack DIRECTORY, or --from DIRECTORY" ;;
esac

# A build directory that was copied from another machine would name that machine's paths.
rm -rf "$work"
# The checks choose their own aggregator and ranks. A wait that times out says what it was for.
unset MUSTER_{ADDRESS,TOKEN,TOKEN_FILE,RANK,WORLD_SIZE,TRANSPORT} RANK WORLD_SIZE
export MUSTER_TIMEOUT=20 PYTHONUNBUFFERED=1
export PYTHONPATH=$work/extension/python:$packed/python${PYTHONPATH:+:$PYTHONPATH}
export top sources work packed SKIPPED
export -f skip build build_python_package job run_{doctor,digits,scores,torch} confirm_gpudirect

add_checks
start_clock $DEADLINE_SECONDS "$work/logs"
run_checks "$GPU_FOUND"
if [ "${verdicts[$CUDA_BUILD]} ${verdicts[$GPU_FOUND]}" = "passed SKIPPED" ]; then
    summarize
    skip "SKIPPED: the CUDA programs compile, but there is no GPU to run them on"
fi
run_checks
summarize
