#!/usr/bin/env bash
# Rehearses a run between two hosts, in network namespaces that go when it does.
#
#   tests/bench/two-hosts.sh [ARGUMENT...]    as for run.sh, which must have installed all before
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH+=:/usr/sbin:/sbin

if [ -z "${BENCH_APART:-}" ]; then
    apart=(unshare --mount --net)
    [ "$(id -u)" -eq 0 ] || apart+=(--map-root-user)
    if ! "${apart[@]}" sh -c 'mount -t tmpfs none /run && ip netns add trial'; then
        echo "SKIPPED: this user may not make network namespaces"
        exit 77
    fi
    BENCH_APART=1 exec "${apart[@]}" tests/bench/two-hosts.sh "$@"
fi

mount -t tmpfs none /run
ip netns add first
ip netns add second
ip link add wire netns first type veth peer name wire netns second
for host in first:1 second:2; do
    ip -n "${host%:*}" address add "192.0.2.${host#*:}/24" dev wire
    ip -n "${host%:*}" link set wire up
    ip -n "${host%:*}" link set lo up
done

export BENCH_KEY=rehearsal BENCH_BUILD=${BENCH_BUILD:-build-bench}
# These hosts share their cores, and have no names for torch to look up.
export BENCH_THREADS=1 TORCH_CPP_LOG_LEVEL=ERROR
ip netns exec second tests/bench/run.sh --join 192.0.2.1:7000 &
second=$!
trap 'kill "$second" 2>/dev/null || true' EXIT
ip netns exec first tests/bench/run.sh --listen 192.0.2.1:7000 "$@"
wait "$second"
