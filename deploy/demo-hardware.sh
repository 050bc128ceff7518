# Finds the GPU and the RDMA port for the demo's scripts.
# shellcheck shell=bash disable=SC2034 # the scripts read the variables

# Asks `muster doctor`, and sets `gpu` to the first GPU's name, and `nic` and `nic_address` to the
# first active RDMA port that has an IP address. Each is empty if there is none.
find_hardware() {
    local findings
    findings=$(unset "${!MUSTER_@}" && build/bin/muster doctor) || echo "$findings" >&2
    gpu=$(sed -nE 's/^ok +cuda +GPU 0 is (.*) at .*/\1/p' <<<"$findings")
    read -r nic nic_address \
        <<<"$(sed -nE 's/^ok +rdma +(\S+) port .* at (\S+) on .*/\1 \2/p' <<<"$findings")"
}
