# Pushes from GPUs, against a stand-in for the driver. The rdma suite does the same over verbs.
# shellcheck shell=bash
source tests/support/shell/package.sh
for transport in local tcp; do
    echo "The stand-in over $transport"
    MUSTER_TRANSPORT=$transport build/tests/staging --jobs 4
done
pytest -q tests/gpu/standin
