#!/usr/bin/env bash
# Runs the tests, after installing what they need.
#
#   tests/run.sh             every suite
#   tests/run.sh SUITE...    some of those in tests/suites
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1

readonly SKIPPED=77
all=(lint unit simulation e2e durability metrics example python cuda gpu ucx ucx-current hosts scale
     export admin deploy slurm bench sanitize races rdma)
suites=("$@")
[ $# -gt 0 ] || suites=("${all[@]}")
for suite in "${suites[@]}"; do
    if [ ! -f "tests/suites/$suite.sh" ]; then
        sed -n '2,5s/^# \?//p' tests/run.sh
        echo "The suites are: ${all[*]}"
        [ "$suite" = --help ] && exit 0 || exit 2
    fi
done

passed=0 failed=0 skipped=0 summary=""
for suite in "${suites[@]}"; do
    echo "== $suite"
    started=$SECONDS
    bash -euo pipefail -c 'source tests/support/suite.sh; source "$0"' "tests/suites/$suite.sh"
    case $? in
    0) verdict=passed passed=$((passed + 1)) ;;
    "$SKIPPED") verdict=SKIPPED skipped=$((skipped + 1)) ;;
    *) verdict=FAILED failed=$((failed + 1)) ;;
    esac
    summary+=$(printf '%-12s %-8s %4d s' "$suite" "$verdict" $((SECONDS - started)))$'\n'
done
printf '\n%ssuites: %d passed, %d failed, %d skipped\n' "$summary" "$passed" "$failed" "$skipped"
[ "$failed" -eq 0 ]
