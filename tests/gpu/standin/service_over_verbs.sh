#!/usr/bin/env bash
# The whole system: deploy/node.sh sets up the service under systemd, ranks push the stand-in's
# device memory to it by GPUDirect, and `muster stats` has to say so.
set -euo pipefail
if [ ! -e /run/throwaway ]; then
    source tests/support/shell/suite.sh
    source tests/support/shell/machine_copy.sh
    on_a_copy --systemd --same-network "$0" "$@"
    exit
fi
trap '[ $? -eq 0 ] || journalctl --unit muster --no-pager' EXIT
host=$1 ranks=3

# expect JSON CONDITION
expect() {
    jq --exit-status "$2" <<<"$1" >/dev/null || { printf '%s\nExpected: %s\n' "$1" "$2" >&2; exit 1; }
}

muster() {
    HOME=/var/lib/muster XDG_CONFIG_HOME="" /usr/local/bin/muster "$@"
}

# Emulated, it would take a minute to read every library. The deploy suite runs the real one.
[ -z "${SOFTROCE_VM:-}" ] || ln -sf /bin/true /sbin/ldconfig
mkdir -p /etc/systemd/system/muster.service.d
printf '[Service]\nMemoryMax=1G\n' >/etc/systemd/system/muster.service.d/memory.conf
MUSTER_ADDRESS=$(deploy/node.sh install --from build -- --listen "$host:0" |
    sed -n 's/.*Serving at //p')
export MUSTER_ADDRESS

token=$(muster token system)
started=()
for ((rank = 0; rank < ranks; rank++)); do
    MUSTER_TOKEN=$token MUSTER_RANK=$rank MUSTER_WORLD_SIZE=$ranks MUSTER_GPUDIRECT=require \
        MUSTER_LAUNCH=system LD_LIBRARY_PATH=/usr/local/lib build/tests/gpu_rank &
    started+=($!)
done
for process in "${started[@]}"; do
    wait "$process"
done

# Only the virtual machine is sure to grant the unit's limits.
expect "$(muster stats --json)" '
    [.workers[] | [.job, .rank, .transport, .gpu_path, .rows]] ==
        [range(3) | ["system", ., "verbs", "dmabuf", 5000]]
    and (.totals | [.pushes, .rows_received, .duplicates, .conflicts, .datasets_sealed] ==
        [15, 15000, 3000, 0, 1])
    and (env.SOFTROCE_VM == null or
        (.totals | [.memory_budget_bytes, .pinned_budget_bytes] == [pow(2; 29), pow(2; 30)]))'
expect "$(muster eval --job system --json val 'error=mae(value, id)' 'mean=mean(value)')" \
    '[.metrics.error.value, .metrics.mean.value] == [0, 5999.5]'
echo "$ranks ranks pushed to the service over verbs by the dmabuf path, and its stats agree"
