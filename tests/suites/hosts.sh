# Jobs that span hosts, which are network namespaces. They go when the suite does, however it ends.
# shellcheck shell=bash
need_packages hosts
use_pytest
PATH+=:/usr/sbin:/sbin
apart=(unshare --mount --net)
[ "$(id -u)" -eq 0 ] || apart+=(--map-root-user)
"${apart[@]}" sh -c 'mount -t tmpfs none /run && ip netns add trial' ||
    skip "this user may not make network namespaces"
"${apart[@]}" sh -c 'mount -t tmpfs none /run && ip link set lo up && pytest -q tests/transports/hosts'
