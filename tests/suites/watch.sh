# The dashboard in a real browser, and the rules and Grafana's panels in a real Prometheus.
# With SCREENSHOT=1 it retakes docs/dashboard.png instead.
# shellcheck shell=bash

# Installing Debian's Prometheus would start it as a service, so it is only unpacked.
use_prometheus() {
    local home=${muster_cache:?}/prometheus draft
    if [ ! -d "$home" ] && command -v apt-get >/dev/null; then
        echo "Unpacking Debian's Prometheus into $home" >&2
        mkdir -p "${home%/*}"
        draft=$(mktemp -d "$home.XXXXXX")
        mkdir -p "$draft/lists/partial"
        # Package lists of its own: the system's may be stale, and only root could renew them.
        local apt=(-qq -o "Dir::State::Lists=$draft/lists" -o "Dir::Cache=$draft"
            -o "APT::Sandbox::User=$(id -un)")
        apt-get "${apt[@]}" update 2>/dev/null
        (cd "$draft" && apt-get "${apt[@]}" download prometheus && dpkg -x ./*.deb root)
        mv -T "$draft/root" "$home"
        rm -rf "$draft"
    fi
    PATH=$home/usr/bin:$PATH
}

need_packages browser
use_prometheus
for program in prometheus promtool; do
    command -v "$program" >/dev/null || skip "$program is not installed"
done
use_pytest
if [ -n "${SCREENSHOT:-}" ]; then
    need_packages screenshot
    pytest -q tests/monitoring/dashboard/screenshot.py
    pngquant --nofs --strip --force --ext .png docs/dashboard.png
else
    pytest -q tests/monitoring/dashboard
fi
