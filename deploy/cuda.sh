# Finds CUDA's headers for a build, for the scripts that source deploy/setup.sh.
# shellcheck shell=bash

# Without a toolkit, takes them from NVIDIA's package on PyPI and sets CUDA_HOME.
need_cuda_headers() {
    local home venv=${XDG_CACHE_HOME:-$HOME/.cache}/muster/cuda-headers
    for home in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /opt/cuda /usr; do
        [ ! -f "$home/include/cudaTypedefs.h" ] || return 0
    done
    home=$venv/packages/nvidia/cu13
    if [ ! -f "$home/include/cudaTypedefs.h" ]; then
        need_packages cuda
        echo "Installing nvidia-cuda-runtime with pip, for its headers, into $venv" >&2
        python3 -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --upgrade \
            --target "$venv/packages" 'nvidia-cuda-runtime~=13.0'
    fi
    export CUDA_HOME=$home
}
