#!/usr/bin/env bash
# Tests Muster on a real GPU. It installs nothing, and exits with 77 if there is none.
#
#   tests/gpu/run.sh                    builds Muster here
#   tests/gpu/run.sh --pack DIRECTORY   only builds it, for a machine that lacks its libraries
#   tests/gpu/run.sh --from DIRECTORY   uses that build, with a copy of the same sources
#
# It needs CMake, nvcc and, for Python's tests, a python3 with torch. To test GPUDirect too, set
# MUSTER_TEST_HOST to this machine's address on an RDMA device.
set -euo pipefail
readonly SKIPPED=77 SECONDS_A_CHECK=300
top=$(realpath "$(dirname "$0")/../..")
muster=$top/build/gpu/muster programs=$top/build/gpu/programs
with_python=OFF outcomes=()

die() {
    echo "$0: $*" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null || die "there is no $1 on the PATH"
}

# build SOURCE DIRECTORY [CMAKE_ARGUMENT...]: quiet unless it fails.
build() {
    local log
    echo "Building in $2" >&2
    log=$({ cmake -S "$1" -B "$2" -DCMAKE_BUILD_TYPE=Release "${@:3}" &&
        cmake --build "$2" -j "$(nproc)"; } 2>&1) || { echo "$log" >&2; return 1; }
}

build_muster() {
    local -x CUDA_HOME=${CUDA_HOME:-$(dirname "$(realpath "$(command -v nvcc)")")/..}
    build "$top" "$muster" -DMUSTER_PYTHON=OFF -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON ||
        die "Muster does not build here. If that is for want of a package, use --pack on a" \
            "machine that has those which README.md lists, and then --from on this one."
}

# Of the sources that a packed build is made from.
fingerprint() (
    cd "$top"
    find common server worker -name '*.[ch]' -not -path 'worker/python/*' -print0 |
        LC_ALL=C sort -z | xargs -0 cat | sha256sum
)

# pack DIRECTORY: the program finds its libraries in ../lib. Only libc's are left to the machine.
pack() {
    mkdir -p "$1/common/formats"
    cp -a "$muster/bin" "$muster/lib" "$1"
    cp "$muster/common/libmuster_common.a" "$1/common"
    cp "$muster/common/formats/libmuster_formats.a" "$1/common/formats"
    ldd "$muster/bin/muster" |
        awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|worker)\./ { print $3 }' |
        xargs -d '\n' cp -t "$1/lib"
    fingerprint >"$1/sources.sha256"
    echo "Copy $1 and the sources to the GPU's machine, and run this there with --from."
}

check_packed() {
    [ -f "$muster/sources.sha256" ] || die "$muster was not made by --pack"
    [ "$(fingerprint)" = "$(<"$muster/sources.sha256")" ] ||
        die "$muster was built from other sources than these; use --pack again"
    "$muster/bin/muster" --version ||
        die "$muster does not run here; use --pack on a machine whose libc is no newer"
}

python_has_headers() {
    local headers
    headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))') &&
        [ -f "$headers/Python.h" ]
}

# check NAME COMMAND...: a GPU is scarce, so a failure does not stop the checks that follow.
check() {
    echo "== $1"
    if "${@:2}"; then outcomes+=("passed   $1"); else outcomes+=("FAILED   $1"); fi
}

# job HOST ARGUMENT...
job() {
    timeout --kill-after 10 $SECONDS_A_CHECK "$muster/bin/muster" run --listen "$1:0" "${@:2}"
}

run_doctor() {
    job "$1" --job doctor -- "$muster/bin/muster" doctor | tee "$programs/doctor.txt"
}

run_example() {
    local printed status=0
    printed=$(job "$1" -n 2 -- "$programs/examples/scores") || status=$?
    echo "$printed"
    [ $status -eq 0 ] && grep -qx 'auc 0.875' <<<"$printed"
}

# test_torch HOST [ALLOCATOR_SETTING]
test_torch() {
    local name="torch over $MUSTER_TRANSPORT${2:+, with $2}"
    if [ -n "$without_torch" ]; then
        outcomes+=("SKIPPED  $name: $without_torch")
    else
        PYTHONPATH=$programs/python${PYTHONPATH:+:$PYTHONPATH} PYTORCH_CUDA_ALLOC_CONF=${2:-} \
            check "$name" job "$1" -- python3 -u "$top/tests/gpu/torch_pushes.py" -v
    fi
}

# test_over TRANSPORT HOST
test_over() {
    local -x MUSTER_TRANSPORT=$1
    check "streams over $1" job "$2" -- "$programs/streams"
    check "an exit amid pushes over $1" job "$2" -- "$programs/streams" --exit-early
    check "the example over $1" run_example "$2"
    test_torch "$2"
}

need cmake
need nvcc
case $#:${1:-} in
0:) build_muster ;;
2:--pack) build_muster; pack "$2"; exit ;;
2:--from) muster=$(realpath -m "$2"); check_packed ;;
*) die "it takes no arguments, or --pack DIRECTORY, or --from DIRECTORY" ;;
esac

if python_has_headers; then with_python=ON; fi
build "$top/tests/gpu" "$programs" -DMUSTER_BUILD="$muster" -DMUSTER_PYTHON=$with_python \
    -DPython_EXECUTABLE="$(command -v python3)"
why=$("$programs/streams" --any-gpu) || {
    [ $? -eq $SKIPPED ] || die "the CUDA programs cannot use this machine's GPU: $why"
    echo "SKIPPED: the CUDA programs compile, but there is no GPU to run them on"
    exit $SKIPPED
}

without_torch=
if [ $with_python = OFF ]; then
    without_torch="there is no python3 with its headers"
elif ! python3 -c 'import numpy, torch; torch.cuda.init()'; then
    without_torch="python3 lacks NumPy, or a torch that can use this GPU"
fi

host=${MUSTER_TEST_HOST:-127.0.0.1}
check "muster doctor" run_doctor "$host"
test_over local 127.0.0.1
test_over tcp 127.0.0.1
best=local
if [ -n "${MUSTER_TEST_HOST:-}" ]; then
    best=verbs
    test_over verbs "$host"
    # A fallback passes those checks too.
    grep -qE 'by the (dmabuf|peermem) path' "$programs/doctor.txt" ||
        outcomes+=("SKIPPED  GPUDirect: verbs sent from host memory, and muster doctor says why")
else
    outcomes+=("SKIPPED  GPUDirect: MUSTER_TEST_HOST names no address on an RDMA device")
fi
for allocator in expandable_segments:True backend:cudaMallocAsync; do
    MUSTER_TRANSPORT=$best test_torch "$host" $allocator
done

printf '%s\n' "== Summary" "${outcomes[@]}"
[[ ${outcomes[*]} != *FAILED* ]]
