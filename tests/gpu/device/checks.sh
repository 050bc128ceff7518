# Runs a list of checks within one deadline, so that any of them may hang and all get their turn.
# shellcheck shell=bash
readonly SKIPPED=77 KILL_SECONDS=2
names=() weights=() commands=() outcomes=() process_group=
declare -A verdicts=() prerequisites=()

# add_check [--after OTHER_NAME] WEIGHT NAME COMMAND...
#
# A check's share of the time goes by its weight. It runs only if the other check has passed.
# COMMAND may be an exported function. To skip, it prints the reason last and exits with 77.
add_check() {
    if [ "$1" = --after ]; then
        prerequisites[$4]=$2
        shift 2
    fi
    weights+=("$1") names+=("$2") commands+=("$(printf '%q ' "${@:3}")")
}

# start_clock SECONDS LOG_DIRECTORY: call it once all checks are added. SECONDS count from the start
# of the script. Two thirds of the time left is divided into shares, and the rest is spare.
start_clock() {
    local weight
    deadline=$1 logs=$2 weight_left=0
    for weight in "${weights[@]}"; do weight_left=$((weight_left + weight)); done
    share_ms=$(((deadline - SECONDS) * 2000 / 3 / weight_left))
    mkdir -p "$logs"
    trap kill_check EXIT
}

# time_limit WEIGHT: in seconds. A check has its share and half of the spare time, up to four shares.
# The shares of the checks after it are never spare.
time_limit() {
    local own_ms=$(($1 * share_ms)) spare_ms limit_ms
    spare_ms=$(((deadline - SECONDS - KILL_SECONDS) * 1000 - weight_left * share_ms))
    limit_ms=$((own_ms + (spare_ms / 2 < 3 * own_ms ? spare_ms / 2 : 3 * own_ms)))
    echo $((limit_ms < 1000 ? 1 : limit_ms / 1000))
}

# Kills whatever is left of the last check's processes.
kill_check() {
    [ -z "$process_group" ] || kill -KILL -- "-$process_group" 2>/dev/null || true
    process_group=
}

# record NAME VERDICT [REASON]
record() {
    verdicts[$1]=$2
    outcomes+=("$(printf '%-8s %s' "$2" "$1${3:+: $3}")")
}

# run_check INDEX: its output goes to a file, since a process that outlives it would hold a pipe open.
run_check() {
    local name=${names[$1]} log=$logs/$1.log started=$SECONDS status=0 limit
    limit=$(time_limit "${weights[$1]}")
    echo "== $name (up to $limit s)"
    timeout --kill-after $KILL_SECONDS "$limit" bash -euo pipefail -c "${commands[$1]}" \
        </dev/null >"$log" 2>&1 &
    process_group=$! # timeout leads a group of its own
    wait $process_group 2>/dev/null || status=$?
    kill_check
    tail -n 200 "$log"
    if [ $status -eq 0 ]; then
        record "$name" passed
    elif [ $status -eq $SKIPPED ]; then
        record "$name" SKIPPED "$(tail -n 1 "$log")"
    elif [ $((SECONDS - started)) -ge "$limit" ]; then
        record "$name" FAILED "stopped after $limit s"
    else
        record "$name" FAILED "exit status $status"
    fi
}

# run_checks [LAST_NAME]: runs the checks that have not run, in order, up to that one or to the end.
run_checks() {
    local index name prerequisite
    for ((index = ${#outcomes[@]}; index < ${#names[@]}; index++)); do
        name=${names[index]} prerequisite=${prerequisites[${names[index]}]:-}
        if [ -z "$prerequisite" ] || [ "${verdicts[$prerequisite]}" = passed ]; then
            run_check $index
        else
            record "$name" SKIPPED "\"$prerequisite\" did not pass"
        fi
        weight_left=$((weight_left - weights[index]))
        [ "$name" != "${1:-}" ] || break
    done
}

# Prints a line for each check, and fails if any check did.
summarize() {
    printf '%s\n' "== Summary, after $SECONDS s. The whole output is in $logs" "${outcomes[@]}"
    [[ ${verdicts[*]} != *FAILED* ]]
}
