#!/usr/bin/env bash
# on_mock.sh LIBRARY COMMAND...: runs the command with mock.c's library preloaded, in a mount
# namespace whose /sys and /dev show one EFA port and no other RDMA port.
set -euo pipefail
if [ "$1" != --inside ]; then
    unshared=(unshare --mount)
    [ "$(id -u)" -eq 0 ] || unshared+=(--map-root-user)
    if ! "${unshared[@]}" true; then
        echo "SKIPPED: this user may not make mount namespaces"
        [ -z "${CI:-}" ] && exit 77 || exit 1
    fi
    exec "${unshared[@]}" "$0" --inside "$@"
fi
mount -t tmpfs none /sys/class
port=/sys/class/infiniband/rdmap16s27/ports/1
mkdir -p /sys/class/net $port/gids
ln -s ../../devices/virtual/net/lo /sys/class/net/
echo '7: unspecified' >$port/../../node_type
echo '4: ACTIVE' >$port/state
echo Unknown >$port/link_layer
echo '100 Gb/sec (4X EDR)' >$port/rate
echo fe80:0000:0000:0000:0000:00ff:fe00:0001 >$port/gids/0
mkdir -p /sys/class/infiniband_verbs/uverbs0
echo rdmap16s27 >/sys/class/infiniband_verbs/uverbs0/ibdev
# A /dev of links to the real one has room for the port's file.
mkdir /sys/class/real-dev
mount --rbind /dev /sys/class/real-dev
mount -t tmpfs none /dev
ln -s /sys/class/real-dev/* /dev
rm -f /dev/infiniband
mkdir /dev/infiniband
touch /dev/infiniband/uverbs0
unset UCX_NET_DEVICES
LD_PRELOAD=$2 exec "${@:3}"
