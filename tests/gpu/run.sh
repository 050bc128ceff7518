#!/usr/bin/env bash
# Tests Muster's wheel on a real GPU. It exits with 77 if there is no GPU.
#
#   tests/gpu/run.sh                              builds the wheel and the checks, and runs them
#   tests/gpu/run.sh --pack DIRECTORY [WHEEL...]  only builds them, or the checks for those wheels
#   tests/gpu/run.sh --from DIRECTORY             only runs them, with a copy of the same sources
#
# Building needs CMake, nvcc, pip and what deploy/wheel.sh needs. Running needs only a python3, with
# NumPy and torch for Python's checks. It installs nothing, and ends within ten minutes, whatever
# hangs. To test GPUDirect too, set MUSTER_TEST_HOST to this machine's address on an RDMA device.
set -euo pipefail
readonly DEADLINE_SECONDS=570 TORCHMETRICS=(torchmetrics lightning_utilities packaging)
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

# ---- Packing and unpacking ----

# A hash of the sources that the wheels and the programs are made from.
fingerprint() (
    cd "$top"
    find common server worker examples tests/gpu/device/*.{cu,h} -regex '.*\.\(c\|h\|inc\|cu\|py\)' \
        -print0 | LC_ALL=C sort -z | xargs -0 cat | sha256sum
)

# unpack_wheels DIRECTORY WHEEL...: without pip, which the GPU's machine may lack.
unpack_wheels() {
    local wheel
    for wheel in "${@:2}"; do python3 -m zipfile --extract "$wheel" "$1"; done
    chmod +x "$1/muster/bin/muster"
}

# Makes $draft, where the pack gathers until it is whole.
start_pack() {
    need cmake
    need nvcc
    mkdir -p "$packed"
    [ -f "$packed/sources.sha256" ] || [ -z "$(ls -A "$packed")" ] ||
        die "$packed holds other files; name a new or empty directory"
    draft=$(mktemp -d)
    trap 'rm -rf "$draft"' EXIT
    mkdir "$draft/wheels"
}

# Prints the start of the paths of compilers for the wheel's glibc, so that the programs run wherever
# it does. Each nvcc has a newest GCC that it accepts, and all since CUDA 11.4 accept this one.
find_compilers() (
    cd "$top"
    # shellcheck source=/dev/null
    source deploy/setup.sh
    need_from_conda gcc-11-for-glibc-2.28 gxx_impl_linux-64=11 sysroot_linux-64=2.28
    echo "${conda_prefix:?}/bin/x86_64-conda-linux-gnu"
)

# Adds the programs, linked against a wheel as a user's are, and the packages that torch lacks.
finish_pack() {
    local compilers log wheels=("$draft"/wheels/*.whl)
    compilers=$(find_compilers)
    unpack_wheels "$draft/packages" "${wheels[0]}"
    log=$({ CC=$compilers-gcc CUDAHOSTCXX=$compilers-g++ \
        cmake -S "$sources" -B "$draft/build" -DCMAKE_PREFIX_PATH="$draft/packages/muster" &&
        cmake --build "$draft/build" -j "$(nproc)" &&
        cmake --install "$draft/build" --prefix "$draft" --strip; } 2>&1) ||
        die "the programs do not build:"$'\n'"$log"
    python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
        --python-version 3.10 --dest "$draft/wheels" cloudpickle "${TORCHMETRICS[@]}"
    fingerprint >"$draft/sources.sha256"
    rm -rf "${packed:?}"/{wheels,programs}
    mv "$draft"/{wheels,programs,sources.sha256} "$packed"
    rm -rf "$draft"
}

# Fills $work from $packed, whose files may be read-only or have lost their modes on the way.
unpack() {
    local tag wheels package
    [ -f "$packed/sources.sha256" ] || die "$packed was not made by --pack"
    [ "$(fingerprint)" = "$(<"$packed/sources.sha256")" ] ||
        die "$packed was built from other sources than these; use --pack again"
    tag=$(python3 -c 'import sys; print("cp%d%d" % sys.version_info[:2] + sys.abiflags)')
    wheels=("$packed"/wheels/muster_eval-*-"$tag"-*.whl)
    [ -f "${wheels[0]}" ] || die "$packed has no wheel for $(python3 --version) ($tag); put" \
        "another python3 first on the PATH, or use --pack with no wheels to build them all"
    rm -rf "$work"
    unpack_wheels "$work/packages" "${wheels[0]}" "$packed"/wheels/cloudpickle-*.whl
    for package in "${TORCHMETRICS[@]}"; do
        python3 -m zipfile --extract "$packed/wheels/$package"-*.whl "$work/torchmetrics"
    done
    install -D -t "$work/programs" "$packed"/programs/*
    ! grep 'not found' < <(ldd "$work"/programs/* 2>&1) ||
        die "the wheel and the programs need glibc 2.28 or later"
}

# ---- The checks. Each runs in a shell of its own. ----

import_package() {
    python3 -c 'import numpy' || skip "python3 lacks NumPy"
    python3 -c 'import muster; print(muster.__file__)' | grep -F "$work/packages/"
}

find_torch() {
    python3 -c 'import torch' || skip "python3 lacks torch"
    python3 -c 'import torch; assert torch.cuda.is_available()' || skip "torch cannot use this GPU"
}

run_doctor() {
    MUSTER_CONNECT_TIMEOUT=60 muster run --listen "$1:0" --job doctor -- muster doctor |
        tee "$work/doctor.txt"
}

# job TRANSPORT HOST ARGUMENT...: `muster run`, with its aggregator on that host.
job() {
    MUSTER_TRANSPORT=$1 muster run --listen "$2:0" "${@:3}"
}

# run_digits TRANSPORT HOST: rows from the GPU must give the values that rows from the host give.
run_digits() {
    local program
    for program in digits digits_gpu; do
        job "$1" "$2" -n 4 -- "$work/programs/$program" "$top/examples/digits/digits.csv" |
            tee "$work/$program.txt"
    done
    grep -q '^auroc = ' "$work/digits.txt"
    diff <(grep ' = ' "$work/digits.txt") <(grep ' = ' "$work/digits_gpu.txt")
}

# run_scores TRANSPORT HOST
run_scores() {
    job "$1" "$2" -n 2 -- "$work/programs/scores" | tee "$work/scores.txt"
    grep -qx 'auc 0.875' "$work/scores.txt"
}

# run_torch TRANSPORT HOST CLASS [ALLOCATOR_SETTING]
run_torch() {
    PYTORCH_CUDA_ALLOC_CONF=${4:-} job "$1" "$2" -- python3 "$sources/torch_pushes.py" "$3"
}

# run_exits TRANSPORT HOST: an exit that waits for the endless kernel is stopped, and fails.
run_exits() {
    local program=$work/programs/lifetime status=0
    job "$1" "$2" -- "$program" exit-amid-pushes
    timeout --kill-after 1 5 "$program" exit-stuck-without-muster || status=$?
    [ $status -eq 0 ] || skip "with a kernel running, an exit fails ($status) even without Muster"
    job "$1" "$2" -- "$program" exit-stuck
}

# run_first_push TRANSPORT HOST HARDWARE_QUEUES
run_first_push() {
    CUDA_DEVICE_MAX_CONNECTIONS=$3 job "$1" "$2" -- "$work/programs/lifetime" first-push
}

# run_feature TRANSPORT HOST NAME: it asks first, so that a skip's reason is the last line printed.
run_feature() {
    "$work/programs/features" "has-$3"
    job "$1" "$2" -- "$work/programs/features" "$3"
}

# The checks over verbs pass through host memory too, so only the doctor shows a direct path.
confirm_gpudirect() {
    [ -n "${MUSTER_TEST_HOST:-}" ] || skip "MUSTER_TEST_HOST names no address on an RDMA device"
    grep -E 'by the (dmabuf|peermem) path' "$work/doctor.txt" ||
        skip "verbs sent from host memory, and muster doctor says why"
}

# ---- The list of checks ----

readonly GPU_FOUND="the CUDA runtime finds a GPU" IMPORTED="the Python package imports"
readonly TORCH_FOUND="torch finds a GPU"

# add_checks_over TRANSPORT HOST
add_checks_over() {
    add_check 1 "digits over $1" run_digits "$1" "$2"
    add_check 2 "streams over $1" job "$1" "$2" -- "$work/programs/streams"
    add_check 1 "scores over $1" run_scores "$1" "$2"
    add_check --after "$TORCH_FOUND" 4 "torch over $1" run_torch "$1" "$2" TorchPushes
}

# add_single_checks TRANSPORT HOST: those that run only over the best transport that there is.
add_single_checks() {
    local allocator feature lifetime=(job "$1" "$2" -- "$work/programs/lifetime")
    add_check --after "$TORCH_FOUND" 3 "the cost of a push" \
        job "$1" "$2" -- python3 "$sources/costs.py" "$work/torchmetrics"
    add_check 2 "exits while a kernel runs" run_exits "$1" "$2"
    add_check 1 "a close while a kernel runs" "${lifetime[@]}" close-stuck
    add_check 1 "a reset between two workers" "${lifetime[@]}" reset
    add_check 2 "a first push behind a kernel" run_first_push "$1" "$2" 8
    add_check 2 "a first push behind a kernel, with one hardware queue" run_first_push "$1" "$2" 1
    for feature in green-contexts managed-memory MIG C2C; do
        add_check 1 "${feature/-/ }" run_feature "$1" "$2" $feature
    done
    add_check --after "$TORCH_FOUND" 3 "torch on a shared GPU" run_torch "$1" "$2" SharedGpu
    for allocator in expandable_segments:True backend:cudaMallocAsync; do
        add_check --after "$TORCH_FOUND" 4 "torch over $1, with $allocator" \
            run_torch "$1" "$2" TorchPushes $allocator
    done
}

add_checks() {
    local host=${MUSTER_TEST_HOST:-127.0.0.1} transport
    add_check 1 "$GPU_FOUND" "$work/programs/streams" --any-gpu
    add_check 1 "$IMPORTED" import_package
    add_check --after "$IMPORTED" 3 "$TORCH_FOUND" find_torch
    add_check 1 "muster doctor" run_doctor "$host"
    add_check --after "muster doctor" 1 GPUDirect confirm_gpudirect
    for transport in local tcp; do
        add_check --after "$IMPORTED" 1 "Python's own aggregator over $transport" \
            env MUSTER_TRANSPORT=$transport python3 "$sources/own_aggregator.py"
        add_checks_over $transport 127.0.0.1
    done
    if [ -n "${MUSTER_TEST_HOST:-}" ]; then
        transport=verbs
        add_checks_over verbs "$host"
    fi
    add_single_checks $transport "$host"
}

need python3
case $#:${1:-} in
0:)
    start_pack
    "$top/deploy/wheel.sh" "$draft/wheels" \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')" >/dev/null
    finish_pack
    SECONDS=0
    ;;
*:--pack)
    packed=$(realpath -m "${2:?--pack needs a directory}")
    start_pack
    if [ $# -eq 2 ]; then
        "$top/deploy/wheel.sh" "$draft/wheels" >/dev/null
    else
        cp "${@:3}" "$draft/wheels"
    fi
    finish_pack
    echo "Copy $2 and the sources to the GPU's machine, and run this there with --from."
    exit
    ;;
2:--from) packed=$(realpath -m "$2") ;;
*) die "it takes no arguments, or --pack DIRECTORY [WHEEL...], or --from DIRECTORY" ;;
esac
unpack

# The checks choose their own aggregator and ranks. A wait that times out says what it was for.
unset MUSTER_{ADDRESS,TOKEN,TOKEN_FILE,RANK,WORLD_SIZE,TRANSPORT} RANK WORLD_SIZE
export MUSTER_TIMEOUT=20 PYTHONUNBUFFERED=1
export PATH=$work/packages/muster/bin:$PATH PYTHONPATH=$work/packages${PYTHONPATH:+:$PYTHONPATH}
export top sources work SKIPPED
export -f skip import_package find_torch job confirm_gpudirect
export -f run_{doctor,digits,scores,torch,exits,first_push,feature}

add_checks
start_clock $DEADLINE_SECONDS "$work/logs"
run_checks "$GPU_FOUND"
[ "${verdicts[$GPU_FOUND]}" != SKIPPED ] || skip "SKIPPED: there is no GPU to run the checks on"
run_checks
summarize
