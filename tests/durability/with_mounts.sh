#!/usr/bin/env bash
# with_mounts.sh COMMAND...: runs it where it may mount the small disks that these tests fill.
if [ "$(id -u)" -ne 0 ] && unshare -Urm true 2>/dev/null; then
    exec unshare -Urm "$@"
fi
exec "$@"
