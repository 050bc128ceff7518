#!/usr/bin/env bash
# An installed wheel on an RDMA device: over_verbs.sh ENVIRONMENT OLD_RDMA_CORE
set -euo pipefail
export MUSTER_TRANSPORT=verbs PATH=$1/bin:$PATH PYTHONDONTWRITEBYTECODE=1
unset PYTHONPATH
muster=$1/lib/python3.14/site-packages/muster/bin/muster
run=("$muster" run --job doctor --listen "$MUSTER_TEST_HOST:0" --)

# Without the harness, which would import the package from build/. This asserts the dmabuf path.
"${run[@]}" pytest -q -o addopts=--import-mode=importlib -p no:cacheprovider \
    tests/gpu/standin/test_dlpack.py::test_gpu_scores_cpu_labels_and_a_list_of_ids

# An rdma-core as old as that of RHEL 8's first years, which has no call for dma-bufs.
findings=$(LD_LIBRARY_PATH=$2/lib LD_DEBUG=files "${run[@]}" "$muster" doctor 2>&1) ||
    { grep -vE '^ +[0-9]+:' <<<"$findings" && exit 1; }
grep -F "calling init: $2/lib/librdmacm.so.1" <<<"$findings"
grep -E 'round trip +verbs.* intact' <<<"$findings"
