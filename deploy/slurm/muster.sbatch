#!/usr/bin/env bash
# Runs a command's ranks under Slurm, with an aggregator on the job's first node.
#
#   sbatch --nodes 4 --ntasks-per-node 8 muster.sbatch --all-nodes [--SRUN-FLAG=VALUE...] COMMAND...
#   sbatch --nodes 5 --ntasks-per-node 8 muster.sbatch ...
#   sbatch --partition cpu : --nodes 4 --ntasks-per-node 8 muster.sbatch ...
#
# Without --all-nodes, the ranks leave the first of several nodes, or a heterogeneous job's first
# part, to the aggregator. MUSTER_FLAGS holds flags of `muster run`. The job's status is the ranks'.
#SBATCH --job-name muster
set -euo pipefail

fail() {
    echo "muster.sbatch: $*" >&2
    exit 2
}

if [ "$*" = --help ]; then
    sed -n '2,9s/^# \?//p' "$0"
    exit
fi
all_nodes=false srun_flags=()
while [[ ${1:-} == -* ]]; do
    case $1 in
    --) ;;
    --all-nodes) all_nodes=true ;;
    *) srun_flags+=("$1") ;;
    esac
    shift
done
[ $# -gt 0 ] || fail "name a command; see --help"
[ -n "${SLURMD_NODENAME:-}" ] || fail "submit it with sbatch; see --help"
# ENVIRONMENT/bin/python has its own `muster` beside it, even if the environment is not active.
muster=${1%/*}/muster
[[ $1 == */bin/python* && -x $muster ]] || muster=$(command -v muster) ||
    fail "muster is not on the PATH of $SLURMD_NODENAME; activate its environment before sbatch" \
        "and give sbatch --export=ALL, or start the command with ENVIRONMENT/bin/python"

srun=(srun)
if [ "${SLURM_HET_SIZE:-1}" -gt 1 ]; then
    ! $all_nodes || fail "a heterogeneous job's first part is the aggregator's; drop --all-nodes"
    # These describe the first part, but srun would apply them to all. A part's own end in _GROUP_N.
    first_part='^SLURM_(MEM_|CPUS?_|(JOB_)?GPUS?|GRES|TRES_|NTASKS|NPROCS|THREADS_PER|DIST'
    first_part+='|OVERCOMMIT)|^((CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK)$'
    srun=(env)
    for name in $(compgen -e); do
        [[ ! $name =~ $first_part || $name == *_GROUP_* ]] || srun+=(-u "$name")
    done
    srun+=(srun --het-group "$(seq -s , 1 $((SLURM_HET_SIZE - 1)))")
    hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST_HET_GROUP_1")
elif $all_nodes || [ "$SLURM_JOB_NUM_NODES" = 1 ]; then
    hosts=$(scontrol show hostnames)
else
    nodes=$((SLURM_JOB_NUM_NODES - 1)) each=${SLURM_NTASKS_PER_NODE:-1}
    [ "${SLURM_NTASKS:-0}" -le $((SLURM_JOB_NUM_NODES * each)) ] ||
        fail "--ntasks would count the aggregator's node; put --all-nodes before the command," \
            "or give sbatch --ntasks-per-node instead"
    srun+=(--exclude "$SLURMD_NODENAME" --nodes "$nodes" --ntasks $((nodes * each)))
    hosts=$(scontrol show hostnames | grep -vxF "$SLURMD_NODENAME")
fi
# For torch.distributed: the node of rank 0.
export MASTER_ADDR=${MASTER_ADDR:-${hosts%%$'\n'*}}

# srun exits with the highest status, so the 143 of the ranks that it stops would hide that of the
# rank that failed. Slurm signals every process of a step, so nothing needs passing on.
# shellcheck disable=SC2016
rank='trap : HUP INT TERM USR1 USR2; "$@"; status=$?; exit $((status == 143 ? 1 : status))'

# The address and the token reach the ranks in their environment, and the secret never leaves this
# process. So there is nothing to clean up, however the job ends.
read -ra flags <<<"${MUSTER_FLAGS:-}"
exec "$muster" run --job "slurm-$SLURM_JOB_ID" "${flags[@]}" -- \
    "${srun[@]}" --export=ALL --kill-on-bad-exit=1 "${srun_flags[@]}" /bin/sh -c "$rank" rank "$@"
