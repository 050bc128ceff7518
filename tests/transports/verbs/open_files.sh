#!/usr/bin/env bash
# A verbs worker takes four of the aggregator's open files. One past the limit is told so.
set -euo pipefail
if [ "${1:-}" != served ]; then
    exec prlimit --nofile=64 build/bin/muster run --listen "$MUSTER_TEST_HOST:0" -- "$0" served
fi
for ((count = 0; count < 20; count++)); do
    # Each stays connected until this script's end closes its input.
    exec {answers}< <(
        (echo connect && exec tail --pid=$$ -f /dev/null) |
            MUSTER_TRANSPORT=verbs MUSTER_RING_SIZE=64K \
                build/tests/scripted_rank "$MUSTER_ADDRESS" "$MUSTER_TOKEN" 0 1 "launch-$count"
    )
    read -r -t 120 -u "$answers" answer
    [ "$answer" = 0 ] || break
done
echo "$count workers connected, and then: $answer"
[[ $answer == *"raise \`ulimit -Hn\` where it is started"* ]]
((count >= 2 && count <= 7))
