# Finds real verbs for a suite.
# shellcheck shell=bash

# The IPv4 address of an active RDMA port on this machine, if there is one.
own_rdma_address() {
    local device interface
    for device in $(rdma link show 2>/dev/null | awk '/state ACTIVE/ {sub("/.*", "", $2); print $2}'); do
        for interface in /sys/class/infiniband/"$device"/{device/net/*,ports/*/gid_attrs/ndevs/0}; do
            [ -d "$interface" ] || interface=$(cat "$interface" 2>/dev/null) || continue
            ip -4 -o address show dev "${interface##*/}" | awk '{sub("/.*", "", $4); print $4}'
        done
    done | awk 'NR == 1'
}

# Installs what the Soft-RoCE machines need, or skips.
need_virtual_machines() {
    if [ "$(uname -m)" != x86_64 ] || ! grep -qx ID=debian /etc/os-release; then
        skip "the virtual machines with Soft-RoCE need Debian on x86-64"
    fi
    need_packages vm
}

# on_rdma_device COMMAND...: runs it with MUSTER_TEST_HOST set to an address on the device.
on_rdma_device() {
    local address
    address=$(own_rdma_address)
    if [ -n "$address" ]; then
        echo "Using this machine's RDMA device at $address"
        MUSTER_TEST_HOST=$address "$@"
    else
        need_virtual_machines
        echo "Using Soft-RoCE in a virtual machine"
        VM_TIMEOUT=1200 tests/rdma/softroce-vm env CI="${CI:-}" MUSTER_TEST_HOST=192.0.2.1 "$@"
    fi
}
