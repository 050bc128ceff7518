# 1,024 workers on one dataset. The rdma suite has the like for verbs.
# shellcheck shell=bash
[ "$(ulimit -Hn)" -ge 16384 ] || skip "it needs 16,384 open files; raise \`ulimit -Hn\`"
run_ctest scale
