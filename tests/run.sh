#!/usr/bin/env bash
# Runs the tests, after installing what they need.
#
#   tests/run.sh             every suite, two at a time, or as many as TEST_JOBS says
#   tests/run.sh SUITE...    some of those in tests/suites
#   tests/run.sh quick       the fastest tests, in under 2 minutes once they are built
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1

# The longest come first, so that the short ones can fill in beside them. But those that
# prepare.sh builds and installs for come after others, to give it time.
all=(python rdma e2e hosts conda metrics rootless deploy slurm kubernetes sanitize races wheel oldest bench
     watch durability admin export cuda gpu c ucx ucx-current scale example simulation stored support unit lint)
suites=("$@")
[ $# -gt 0 ] || suites=("${all[@]}")
for suite in "${suites[@]}"; do
    if [ ! -f "tests/suites/$suite.sh" ]; then
        sed -n '2,6s/^# \?//p' tests/run.sh
        echo "The suites are: ${all[*]}; and, only if named, quick endurance fuzz"
        [ "$suite" = --help ] && exit 0 || exit 2
    fi
done
jobs=${TEST_JOBS:-2}
[ $# -ne 1 ] || jobs=1
[[ $jobs =~ ^[1-9][0-9]?$ ]] || { echo "TEST_JOBS must be from 1 to 99, not \"$jobs\"" >&2 && exit 2; }

# run_suite SUITE: leaves the suite's line of the summary in $verdicts.
run_suite() {
    local verdict reason=""
    export skip_reason_file=$verdicts/$1.reason
    bash -euo pipefail -c 'source tests/support/shell/suite.sh; source "$0"' "tests/suites/$1.sh"
    case $? in
    0) verdict=passed ;;
    77)
        verdict=SKIPPED
        [ -z "${CI:-}" ] || { verdict=FAILED && echo "CI may skip only for absent hardware."; }
        ;;
    78) verdict=SKIPPED ;; # for absent hardware
    *) verdict=FAILED ;;
    esac
    [ "$verdict" != SKIPPED ] || [ ! -f "$skip_reason_file" ] || reason="  $(<"$skip_reason_file")"
    printf '%-12s %-8s %4d s%s\n' "$1" "$verdict" "$SECONDS" "$reason" >"$verdicts/$1"
}

# announce_and_run SUITE: suites that run side by side each print in one piece, when they end.
announce_and_run() {
    if [ "$jobs" -eq 1 ]; then
        echo "== $1"
        run_suite "$1"
    else
        echo "Starting $1, whose output so far is in $verdicts/$1.log"
        run_suite "$1" >"$verdicts/$1.log" 2>&1
        { flock 9 && echo "== $1" && cat "$verdicts/$1.log"; } 9<"$verdicts"
    fi
}

# The tests' journals and spill files need a disk, and many systems keep /tmp in memory.
[ "$(stat -f -c %T "${TMPDIR:-/tmp}")" != tmpfs ] || export TMPDIR=/var/tmp

verdicts=$(mktemp -d) || exit 1
trap 'rm -rf "$verdicts"' EXIT
export jobs verdicts
export -f run_suite announce_and_run
queue=("${suites[@]}")
if [ $# -eq 0 ] && [ "$jobs" -gt 1 ]; then
    # Tests often wait. Work that has no deadlines gets the processor time that they leave.
    mapfile -t queue < <(printf '%s\n' "${all[@]}" | grep -vx lint)
    (
        trap - INT # a background job would ignore Ctrl-C
        exec nice -n 19 bash -c 'tests/support/shell/prepare.sh &>/dev/null; announce_and_run lint'
    ) &
fi
# shellcheck disable=SC2016 # it is for the inner shell to expand
printf '%s\n' "${queue[@]}" | xargs -P "$jobs" -n 1 bash -c 'announce_and_run "$0"'
wait

summary=$(cd "$verdicts" && cat "${suites[@]}")
passed=$(grep -cE '^\S+ +passed ' <<<"$summary")
skipped=$(grep -cE '^\S+ +SKIPPED ' <<<"$summary")
failed=$((${#suites[@]} - passed - skipped))
printf '\n%s\nsuites: %d passed, %d failed, %d skipped\n' "$summary" "$passed" "$failed" "$skipped"
[ "$failed" -eq 0 ]
