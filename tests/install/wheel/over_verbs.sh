#!/usr/bin/env bash
# An installed wheel on an RDMA device: over_verbs.sh ENVIRONMENT OLD_RDMA_CORE
set -euo pipefail
export MUSTER_TRANSPORT=verbs PATH=$1/bin:$PATH PYTHONDONTWRITEBYTECODE=1
unset PYTHONPATH
# The program itself, since the script that starts it takes seconds in a virtual machine.
run=("$1/lib/python3.14/site-packages/muster/bin/muster" run --listen "$MUSTER_TEST_HOST:0" --)

# Without the harness, which would import the package from build/. This asserts the dmabuf path.
"${run[@]}" pytest -q -o addopts=--import-mode=importlib -p no:cacheprovider \
    tests/gpu/standin/test_dlpack.py::test_gpu_scores_cpu_labels_and_a_list_of_ids

# An rdma-core as old as that of RHEL 8's first years, which has no call for dma-bufs.
LD_LIBRARY_PATH=$2/lib "${run[@]}" python -c '
import muster, re
with muster.open("val", "mean(x)") as out:
    out.push(id=[0, 1], x=[1.0, 2.0])
assert (out.result()["mean"], out.stats()["transport"]) == (1.5, "verbs")
assert set(re.findall(r"libibverbs.so.1.\d+.(\d+)", open("/proc/self/maps").read())) == {"28"}
print("pushed over verbs with rdma-core 28")'
