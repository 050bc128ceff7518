# Finds the GPU and the RDMA port for the demo's scripts.
# shellcheck shell=bash disable=SC2034 # the scripts read the variables

# Asks `muster doctor`, and sets `gpu` to the first GPU's name, `nic` to the device of the first
# usable RDMA port, and `nic_address` to that port's IP address. Each is empty if there is none.
find_hardware() {
    local findings
    findings=$(unset "${!MUSTER_@}" && build/bin/muster doctor) || echo "$findings" >&2
    gpu=$(sed -nE 's/^ok +cuda +GPU 0 is (.*) at .*/\1/p' <<<"$findings")
    local port='^ok +rdma +(\S+) port [^)]*\)(, at (\S+) on)?.*'
    read -r nic nic_address <<<"$(sed -nE "s/$port/\1 \3/p" <<<"$findings")"
}

describe_standin() {
    echo "GPU: none. A stand-in for the CUDA driver holds the rows in memory that the CPU cannot" \
        "read, and simulates the dma-buf registration."
}
