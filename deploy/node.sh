#!/usr/bin/env bash
# Runs an aggregator on this node as a systemd service, from a build and with no package.
#
#   deploy/node.sh install [--from BUILD] [-- FLAG...]
#       Installs or upgrades it in /usr/local, and waits until it serves. It is built first, unless
#       BUILD names a build directory. FLAGs are those of `muster serve`, and replace the last ones.
#   deploy/node.sh remove    stops and removes it, but keeps its secret, settings and data
#   deploy/node.sh purge     removes those too
#
# Each may be run again, and changes only what differs.
set -euo pipefail
shopt -s inherit_errexit
script=$(realpath "$0")

readonly prefix=/usr/local settings=/etc/default/muster
readonly manifest=$prefix/share/muster/manifest
changed=false

usage() {
    sed -n '2,10s/^# \?//p' "$script"
}

fail() {
    echo "node.sh: $*" >&2
    exit 1
}

# Takes root, and the lock that keeps two runs apart.
begin() {
    [ "$(id -u)" -eq 0 ] || exec sudo "$script" "$@"
    [ -d /run/systemd/system ] || fail "systemd does not run this node; start \`muster serve\` yourself"
    if dpkg-query -Wf '${db:Status-Status}' muster 2>/dev/null | grep -qx installed; then
        fail "the muster package is installed here; use apt, or remove the package first"
    fi
    exec 9>/run/muster-node.lock
    flock --wait 1200 9 || fail "another node.sh is still running"
    umask 022
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}

# Through any link, and by a rename, so that the settings are never half written.
replace_settings() {
    local target
    ! cmp -s "$1" $settings || return 0
    target=$(realpath $settings)
    cp -p "$target" "$target.new"
    cat "$1" >"$target.new"
    mv "$target.new" "$target"
    changed=true
}

# Removes the files that standard input names, and the directories that only Muster used.
remove_files() {
    local file
    while read -r file; do
        rm -f "$file"
        changed=true
        if [[ ${file%/*} == */[Mm]uster && -d ${file%/*} ]]; then
            rmdir --ignore-fail-on-non-empty "${file%/*}"
        fi
    done
}

install_files() {
    local stage=$scratch/stage files
    DESTDIR=$stage cmake --install "$1" --prefix $prefix >/dev/null
    version=$("$stage$prefix/bin/muster" --version) || fail "the build in $1 cannot run on this node"
    cd "$stage"
    find . ! -type d -printf '/%P\n' | sort >"$scratch/files"
    mapfile -t files <"$scratch/files"

    # The manifest names both versions' files meanwhile, so that an interruption leaves no strays.
    mkdir -p "${manifest%/*}"
    : >>$manifest
    sort -u -o $manifest $manifest "$scratch/files"
    if ! sha256sum "${files[@]#/}" | (cd / && sha256sum --check --status 2>/dev/null); then
        # A program that runs from an old file keeps it.
        cp --parents --no-dereference --remove-destination "${files[@]#/}" /
        changed=true
    fi
    remove_files < <(comm -23 $manifest "$scratch/files")
    cp "$scratch/files" $manifest
    cd /
    ldconfig
    systemd-sysusers $prefix/lib/sysusers.d/muster.conf
}

# Other lines of the settings stay as they are.
install_settings() {
    [ -e $settings ] || install -D -m 644 $prefix/share/muster/settings $settings
    cp $settings "$scratch/old-settings"
    [ $# -gt 0 ] || return 0
    { grep -v '^[[:space:]]*MUSTER_FLAGS=' $settings || true; echo "MUSTER_FLAGS=\"$*\""; } \
        >"$scratch/settings"
    replace_settings "$scratch/settings"
}

# start_service VERB: systemctl returns once the aggregator says that it is ready.
start_service() {
    systemctl reset-failed muster.service 2>/dev/null || true
    systemctl --quiet "$1" muster.service 2>/dev/null
}

service_status() {
    systemctl show --value --property StatusText muster.service
}

# A file's change time is when it was installed, so this holds even after a run that was interrupted.
is_stale() {
    local started files
    started=$(TZ=UTC systemctl show --value --property ExecMainStartTimestamp muster.service)
    mapfile -t files <$manifest
    [ -n "$(find "${files[@]}" $settings -newerct "$started + 1 second" 2>/dev/null)" ]
}

install_service() {
    local build=$1 verb=start version reason
    shift
    install_files "$build"
    install_settings "$@"
    systemctl --quiet enable muster.service # which also reloads the unit
    if $changed || is_stale; then verb=restart; fi
    if start_service $verb; then
        echo "$version: $(service_status)"
        echo "For a job's token, run: sudo -u muster $prefix/bin/muster token JOB"
        return
    fi
    reason=$(service_status)
    if ! cmp -s "$scratch/old-settings" $settings; then
        replace_settings "$scratch/old-settings"
        echo "node.sh: going back to the last settings" >&2
        start_service restart || true
    fi
    fail "the aggregator did not start: ${reason:-see \`journalctl -u muster\`}"
}

remove_service() {
    [ -e $manifest ] || return 0
    if [ -e $prefix/lib/systemd/system/muster.service ]; then
        systemctl --quiet disable --now muster.service
    fi
    remove_files <$manifest
    remove_files <<<$manifest
    ldconfig
    systemctl daemon-reload
}

command_install() {
    local build="" flag
    if [ "${1:-}" = --from ] && [ $# -gt 1 ]; then
        build=$(realpath -m "$2")
        [ -f "$build/cmake_install.cmake" ] || fail "$2 is not a build directory"
        shift 2
    fi
    [ $# -eq 0 ] || [ "$1" = -- ] || { usage >&2; exit 2; }
    [ $# -eq 0 ] || shift
    for flag; do
        [[ $flag =~ ^[][[:alnum:]@%+=:,./_-]+$ ]] ||
            fail "$(printf %q "$flag") would need quoting; write it in $settings yourself"
    done
    if [ -z "$build" ]; then
        cd "${script%/*}/.."
        source deploy/setup.sh
        avoid_conda
        need_packages build
        build_muster build
        build=$PWD/build
    fi
    begin install --from "$build" -- "$@"
    install_service "$build" "$@"
}

case "${1:-} $#" in
"install "*)
    command_install "${@:2}"
    ;;
"remove 1")
    begin remove
    remove_service
    echo "Removed. $settings and /var/lib/muster stay until \`node.sh purge\`."
    ;;
"purge 1")
    begin purge
    remove_service
    # The user stays, since it may own a data directory elsewhere.
    rm -rf $settings /etc/systemd/system/muster.service.d /var/lib/muster
    echo "Removed, with the secret, the settings and /var/lib/muster."
    ;;
"--help 1")
    usage
    ;;
*)
    usage >&2
    exit 2
    ;;
esac
