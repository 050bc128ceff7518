# 1,024 workers on one dataset. The rdma suite has the like for verbs.
# shellcheck shell=bash
build_tests
[ "$(ulimit -Hn)" -ge 16384 ] || skip "it needs 16,384 open files; raise \`ulimit -Hn\`"
for transport in local tcp ucx; do
    MUSTER_TRANSPORT=$transport build/tests/scale --filter 'thousand/*'
done
