"""Processes end when they are told to, whatever they are doing, and leave none behind."""

import contextlib
import fcntl
import os
import signal
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, MUSTER, wait_until

# Its bootstrap would take minutes, and is just under the limit past which it would be refused.
# The argument is a statement to run after the pass.
ENDLESS_BOOTSTRAP = """
    import numpy as np, os, signal, sys
    metrics = {"median": "quantile(x, q=0.5, ci=0.95, resamples=9000)"}
    with muster.open("val", metrics) as out:
        out.push(x=np.random.default_rng(0).random(1_000_000))
    print("finished", flush=True)
    exec(sys.argv[1])
"""


def start_bootstrap(launch, then, *wrapper, **variables):
    script = launch.script(ENDLESS_BOOTSTRAP)
    job = launch.start(*wrapper, sys.executable, script, then, **variables)
    assert job.stdout.readline() == "finished\n", job.stderr.read()
    return job


@pytest.mark.parametrize(
    ("flags", "signals"),
    [
        (["--data-dir=data"], [signal.SIGTERM]),
        (["--data-dir=data"], [signal.SIGINT]),
        (["--no-journal"], [signal.SIGTERM]),
        (["--no-journal", "--drain=1h"], [signal.SIGTERM, signal.SIGTERM]),
    ],
    ids=["SIGTERM", "SIGINT", "no journal", "second SIGTERM"],
)
def test_serve_stops_in_a_bootstrap_and_its_successor_has_the_rows(launch, serve, flags, signals):
    server = serve(*flags)
    start_bootstrap(launch, "signal.pause()", **server.variables)
    server.wait_for_state("scoring")
    for number in signals[:-1]:
        server.process.send_signal(number)
        server.wait_for_log("draining")
    server.process.send_signal(signals[-1])
    server.wait_for_exit()
    if "--data-dir=data" in flags:
        dataset = server.start().dataset()
        assert dataset["state"] == "stored"  # its scoring was cut short
        assert (dataset["rows_received"], dataset["has_rows"]) == (1_000_000, True)
        assert "warning" not in server.log


@contextlib.contextmanager
def stalling_opens(pattern):
    """Makes opens of that file of the journal wait. Gives a function that says whether one does."""
    (path,) = Path("data").glob(pattern)
    old_handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with path.open("r+") as leased:
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            yield lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK
    finally:
        signal.signal(signal.SIGIO, old_handler)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_serve_stops_in_a_recovery(serve, number):
    server = serve("--data-dir=data")
    server.rank().do("open; push 0 1; finish; close")
    server.stop()
    with stalling_opens("*.dataset") as is_stalled:
        server.start(wait=False)
        wait_until(is_stalled)
        server.process.send_signal(number)
        server.wait_for_exit()
        assert "is serving" not in server.log
    assert server.start().dataset()["rows"] == 1


def test_a_stop_syncs_no_file_that_was_only_recovered(serve):
    server = serve("--data-dir=data", "--fsync=1h")
    server.rank().do("open; push 0 1; finish; close")
    server.stop()
    server.start()
    with stalling_opens("*.rows") as is_stalled:
        server.stop()
        assert not is_stalled()


def test_serve_stops_while_it_loads_rows(serve):
    server = serve("--data-dir=data", "--fsync=never")  # or a sync would stall too
    server.rank().do("open; push 0 1; finish; close")
    assert server.command("export", "val", "before.csv").returncode == 0
    server.stop()
    server.start()
    with stalling_opens("*.rows") as is_stalled:
        server.start_client(MUSTER, "export", "val", "stalled.csv")
        wait_until(is_stalled)
        server.stop()
        # The kernel takes a lease away after 45 s, which would let a stop that waits end too.
        with pytest.raises(BlockingIOError):
            os.open(next(Path("data").glob("*.rows")), os.O_RDWR | os.O_NONBLOCK)
    assert server.start().command("export", "val", "after.csv").returncode == 0
    assert Path("after.csv").read_text() == Path("before.csv").read_text()


def test_run_ends_with_its_command_in_a_bootstrap(launch):
    job = start_bootstrap(launch, "os._exit(3)", MUSTER, "run", "--")
    assert job.wait(DEADLINE_SECONDS) == 3


@pytest.mark.parametrize("then", ["signal.pause()", ""], ids=["running", "exiting"])
def test_the_embedded_aggregator_dies_with_its_job_in_a_bootstrap(launch, then):
    job = start_bootstrap(launch, then)
    job.kill()
    wait_until(lambda: not launch.survivors())


def test_a_metric_and_its_children_die_with_their_job(launch):
    script = launch.script("""
        import subprocess
        def endless(table):
            subprocess.run(["sh", "-c", "echo computing; exec sleep 3600"])
        with muster.open("val", [endless]) as out:
            out.push(x=[1])
        out.result()
    """)
    job = launch.start(sys.executable, script)
    assert job.stdout.readline() == "computing\n"
    job.kill()
    wait_until(lambda: not launch.survivors())


# Each rank leaves a process of each kind, and notes its pid.
LEAVING_PROCESSES = """
    note='echo $$ >> pids; exec sleep 3600'
    sh -c "$note" &
    (setsid env -i sh -c "$note" &)
    sh -c "trap '' TERM; $note" &
    until [ -e go ]; do sleep 0.02; done
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def has_watcher(run):
    """Whether the `muster run` of that pid has started its watcher."""
    children = Path(f"/proc/{run}/task/{run}/children").read_text().split()
    return any(Path(f"/proc/{pid}/comm").read_text() == "signal-watch\n" for pid in children)


def test_run_ends_all_that_its_ranks_started(launch):
    # The endings run side by side, since each waits for a grace period.
    endings = {
        "success": ("", "exit 0", 0),
        "failure": ("", '[ "$RANK" = 0 ] && exit 3; sleep 3600', 3),
        "SIGTERM": ("", "sleep 3600", 128 + signal.SIGTERM),
        "SIGTERM that is ignored": ("trap '' TERM", "sleep 3600", 128 + signal.SIGKILL),
        "SIGKILL": ("", "sleep 3600", -signal.SIGKILL),
    }
    jobs, pids = {}, []
    try:
        for name, (first, last, _) in endings.items():
            Path(name).mkdir()
            notes = Path(name, "pids")
            notes.touch()
            script = f'cd "{name}"; {first}\n{LEAVING_PROCESSES}{last}'
            jobs[name] = launch.start(MUSTER, "run", "-n2", "--lease=0.1", "sh", "-c", script)
            wait_until(lambda notes=notes: len(notes.read_text().split()) == 6)
            pids += notes.read_text().split()
            Path(name, "go").touch()
            if name.startswith("SIG"):
                jobs[name].send_signal(signal.Signals[name.split()[0]])
        for name, (_, _, status) in endings.items():
            assert jobs[name].wait(DEADLINE_SECONDS) == status, name
            left = list(filter(is_running, Path(name, "pids").read_text().split()))
            assert not left or name == "SIGKILL", name
        wait_until(lambda: not launch.survivors() and not any(map(is_running, pids)))
    finally:
        for pid in filter(is_running, pids):
            os.kill(int(pid), signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_run_passes_a_signal_to_the_command_of_a_script_that_traps_it(launch, number):
    script = 'trap "echo trapped; exit 9" TERM INT; sh -c "echo ready; exec sleep 3600"; echo on'
    job = launch.start("env", "--default-signal", MUSTER, "run", "bash", "-c", script)
    assert job.stdout.readline() == "ready\n"
    job.send_signal(number)
    assert (job.communicate(timeout=DEADLINE_SECONDS)[0], job.returncode) == ("trapped\n", 9)


def test_run_spares_the_children_that_a_shell_left_it(launch):
    # The reader of its output is its child. Each rank leaves a process, and then drops its mark.
    script = 'exec 3<&0 > >(cat; read -u 3; echo spared); exec "$@"'
    rank = "(sleep 3600 &); ulimit -Sx unlimited; [ $RANK = 0 ] && exit 3; exec sleep 3600"
    run = [MUSTER, "run", "-n2", "--lease=0.1", "bash", "-c", rank]
    job = launch.start("bash", "-c", script, "bash", *run)
    assert job.wait(DEADLINE_SECONDS) == 3
    assert job.communicate("\n", DEADLINE_SECONDS)[0] == "spared\n"
    wait_until(lambda: not launch.survivors())


def test_runs_end_only_their_own_processes(launch):
    rank = ["sh", "-c", "(setsid sleep 3600 & echo $!); read line"]
    neighbour = launch.start(MUSTER, "run", *rank)
    neighbours = neighbour.stdout.readline().strip()
    # An inner run ends beside a process of the outer one, which is then killed around another.
    script = 'sleep 3600 & echo $!; echo | "$0" run "$@"; echo ended; "$0" run "$@"'
    outer = launch.start(MUSTER, "run", "sh", "-c", script, MUSTER, *rank)
    outers, first, _, second = (outer.stdout.readline().strip() for _ in range(4))
    assert is_running(outers) and not is_running(first)
    wait_until(lambda: has_watcher(outer.pid))
    outer.kill()
    wait_until(lambda: not is_running(outers) and not is_running(second))
    assert is_running(neighbours) and neighbour.poll() is None


def test_sigquit_to_the_group_of_a_run_leaves_nothing(launch):
    rank = "setsid sh -c 'echo ready; exec sleep 3600' & read line"
    wrapper = ["prlimit", "--core=0", "setsid", "env", "--default-signal"]
    job = launch.start(*wrapper, MUSTER, "run", "sh", "-c", rank)
    assert job.stdout.readline() == "ready\n"
    wait_until(lambda: has_watcher(job.pid))
    os.killpg(job.pid, signal.SIGQUIT)
    wait_until(lambda: not launch.survivors())


def test_the_ranks_of_an_inner_run_get_sigterm_when_the_outer_one_ends(launch):
    rank = "trap 'echo trapped; exit' TERM; touch ready; sleep 3600 & wait"
    script = '"$0" run sh -c "$1" & echo $!; read line'
    outer = launch.start(MUSTER, "run", "sh", "-c", script, MUSTER, rank)
    inner = int(outer.stdout.readline())
    wait_until(lambda: Path("ready").exists() and has_watcher(inner))
    assert outer.communicate("\n", DEADLINE_SECONDS) == ("trapped\n", "")
