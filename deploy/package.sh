#!/usr/bin/env bash
# Builds Muster's Debian packages, for the release that this machine runs.
#
#   deploy/package.sh [DIRECTORY]    leaves them there, or in dist/
set -euo pipefail
if [ $# -gt 1 ] || [[ ${1:-} == -* ]]; then
    sed -n '2,4s/^# \?//p' "$0"
    [ "$1" = --help ] && exit 0 || exit 2
fi
output=$(realpath -m "${1:-$(dirname "$0")/../dist}")
cd "$(dirname "$0")/.."
source deploy/setup.sh

avoid_conda
need_packages build package
build_muster build
umask 022
draft=$(mktemp -d)
trap 'rm -rf "$draft"' EXIT
cpack --config build/CPackConfig.cmake -B "$draft" >"$draft/log" 2>&1 ||
    { cat "$draft/log" >&2; exit 1; }
mkdir -p "$output"
for package in "$draft"/*.deb; do
    mv "$package" "$output"
    echo "$output/${package##*/}"
done
