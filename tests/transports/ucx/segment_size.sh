#!/usr/bin/env bash
# segment_size.sh MUSTER: an aggregator with its own size of segment must not be sent larger ones.
set -euo pipefail
UCX_TCP_RX_SEG_SIZE=64k "$1" run --job doctor --transports ucx -- \
    env -u UCX_TCP_RX_SEG_SIZE "$1" doctor | grep -E '^ok +round trip +ucx'
