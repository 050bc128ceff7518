# Finds CUDA's headers for a build, for the scripts that source deploy/setup.sh.
# shellcheck shell=bash

# install_cuda_headers DIRECTORY
install_cuda_headers() {
    [ ! -f "$1/packages/nvidia/cu13/include/cudaTypedefs.h" ] || return 0
    need_packages cuda
    echo "Installing nvidia-cuda-runtime with pip, for its headers, into $1" >&2
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-deps --upgrade \
        --target "$1/packages" 'nvidia-cuda-runtime~=13.0'
}

# Without a toolkit, takes them from NVIDIA's package on PyPI and sets CUDA_HOME.
need_cuda_headers() {
    local home venv=${muster_cache:?}/cuda-headers
    for home in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /opt/cuda /usr; do
        [ ! -f "$home/include/cudaTypedefs.h" ] || return 0
    done
    [ -d "$venv" ] || make_cache_directory "$venv"
    in_turn "$venv" install_cuda_headers "$venv"
    export CUDA_HOME=$venv/packages/nvidia/cu13
}
