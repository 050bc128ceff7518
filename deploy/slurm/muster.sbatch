#!/usr/bin/env bash
# Runs a command's ranks under Slurm, with an aggregator on a node of its own.
#
#   sbatch --nodes 5 --ntasks-per-node 8 muster.sbatch [--SRUN-FLAG=VALUE...] COMMAND [ARGUMENT...]
#   sbatch --partition cpu : --nodes 4 --ntasks-per-node 8 muster.sbatch ...
#
# The aggregator takes the first node, or the first part of a heterogeneous job, and the ranks take
# the rest. MUSTER_FLAGS holds flags of `muster run`. The job's status is that of the ranks.
#SBATCH --job-name muster
set -euo pipefail

fail() {
    echo "muster.sbatch: $*" >&2
    exit 2
}

if [ "$*" = --help ]; then
    sed -n '2,8s/^# \?//p' "$0"
    exit
fi
srun_flags=()
while [[ ${1:-} == -* ]]; do
    [ "$1" = -- ] || srun_flags+=("$1")
    shift
done
[ $# -gt 0 ] || fail "name a command; see --help"
[ -n "${SLURMD_NODENAME:-}" ] || fail "submit it with sbatch; see --help"
command -v muster >/dev/null || fail "muster is not on the PATH of $SLURMD_NODENAME"

if [ "${SLURM_HET_SIZE:-1}" -gt 1 ]; then
    placement=(--het-group "$(seq -s , 1 $((SLURM_HET_SIZE - 1)))")
    hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST_HET_GROUP_1")
else
    nodes=$((SLURM_JOB_NUM_NODES - 1)) each=${SLURM_NTASKS_PER_NODE:-1}
    [ "$nodes" -gt 0 ] || fail "the aggregator takes a node, so give sbatch --nodes 2 or more"
    [ "${SLURM_NTASKS:-0}" -le $((SLURM_JOB_NUM_NODES * each)) ] ||
        fail "--ntasks would count the aggregator's node, so give sbatch --ntasks-per-node instead"
    placement=(--exclude "$SLURMD_NODENAME" --nodes "$nodes" --ntasks $((nodes * each)))
    hosts=$(scontrol show hostnames | grep -vxF "$SLURMD_NODENAME")
fi
# For torch.distributed. The usual choice, the job's first node, has no rank here.
export MASTER_ADDR=${MASTER_ADDR:-${hosts%%$'\n'*}}

# srun exits with the highest status, so the 143 of the ranks that it stops would hide that of the
# rank that failed. Slurm signals every process of a step, so nothing needs passing on.
# shellcheck disable=SC2016
rank='trap : HUP INT TERM USR1 USR2; "$@"; status=$?; exit $((status == 143 ? 1 : status))'

# The address and the token reach the ranks in their environment, and the secret never leaves this
# process. So there is nothing to clean up, however the job ends.
read -ra flags <<<"${MUSTER_FLAGS:-}"
exec muster run --listen 0.0.0.0:0 --job "slurm-$SLURM_JOB_ID" "${flags[@]}" -- \
    srun "${placement[@]}" --export=ALL --kill-on-bad-exit=1 "${srun_flags[@]}" \
    /bin/sh -c "$rank" rank "$@"
