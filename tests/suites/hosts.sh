# Jobs that span hosts, which are network namespaces. They go when the suite does, however it ends.
# shellcheck shell=bash
need_packages hosts
use_pytest
PATH+=:/usr/sbin:/sbin
unshared=(unshare --mount --net)
[ "$(id -u)" -eq 0 ] || unshared+=(--map-root-user)
"${unshared[@]}" sh -c 'mount -t tmpfs none /run && ip netns add probe' ||
    skip "this user may not make network namespaces"
"${unshared[@]}" sh -ec 'mount -t tmpfs none /run
    touch /run/private-network
    ip link set lo up
    pytest -q tests/transports/hosts'
