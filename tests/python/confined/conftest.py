"""Runs commands as a cluster or container would: without privileges, on restricted mounts."""

import os
import secrets
import shlex
import subprocess

import pytest

NEW_MOUNTS = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]


def become(uid):
    """The words that run a command as that user."""
    if os.geteuid():
        return ["unshare", f"--map-user={uid}", f"--map-group={uid}"]
    words = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    # The checkout and its Python may be in root's home.
    words += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return [*words, "--securebits=+no_setuid_fixup"]


@pytest.fixture
def uid():
    """A user who has no process, and no entry in the user database."""
    return 2_000_000 + secrets.randbelow(1_000_000)


@pytest.fixture
def confined(uid, tmp_path, launch):
    """Returns the words that run a command as `uid`, on mounts that the shell `steps` set up.

    The steps may call `read_only DIR...`, which leaves ./out writable, and `full DIR`. `limits` are
    prlimit's options. The process has no HOME, unless a step exports one."""
    if subprocess.run([*NEW_MOUNTS, "true"], check=False).returncode:
        pytest.skip("it needs root, or `unshare --map-root-user --mount`")
    (tmp_path / "out").mkdir()
    for directory in tmp_path, tmp_path / "out", launch.temporary:
        directory.chmod(0o777)
    prelude = """
        unset HOME XDG_CONFIG_HOME XDG_STATE_HOME XDG_CACHE_HOME
        mount --bind out out
        read_only() { for d; do mount --rbind "$d" "$d"; mount -o remount,bind,ro "$d"; done; }
        full() { mount -t tmpfs -o size=4k,mode=777 none "$1"; head -c 4096 /dev/zero >"$1/all"; }
    """

    def words(*steps, limits=(), uid=uid):
        last = shlex.join([*become(uid), *(["prlimit", *limits, "--"] if limits else [])])
        script = "\n".join([prelude, *steps, 'cd "$PWD"', f'exec {last} "$@"'])
        return [*NEW_MOUNTS, "sh", "-ec", script, "sh"]

    return words


@pytest.fixture
def job(launch):
    """The path of a script that scores and saves a row for each rank, and prints the metrics."""
    return launch.script("""
        import os
        import numpy as np
        metrics = {"mean": "mean(x)", "rows": lambda table: len(table)}
        with muster.open("val", metrics, save="out/rows.safetensors") as out:
            wide = np.ones((1, 1 << 20), np.float32)
            out.push(id=[int(os.getenv("RANK", 0))], x=[2.0], wide=wide)
        os.write(1, b"%g %d\\n" % (out.result()["mean"], out.result()["rows"]))
    """)
