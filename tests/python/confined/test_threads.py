"""A quota of CPU time, and a low limit on processes and threads."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

from harness import MUSTER

CURE = "raise `ulimit -u`, or the container's limit on pids"
NAME_THREADS = MUSTER, "run", "--", "sh", "-c", "cat /proc/$PPID/task/*/comm"


def has_process(uid):
    """Whether that user has any, even one that has ended and is yet to be reaped."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"\nUid:\t{uid}\t" in (process / "status").read_text():
                return True
    return False


def test_the_aggregator_starts_threads_for_its_quota_and_not_for_the_machine(launch, confined):
    def count_threads(cores):
        """The control group's files are those that a container sees, under either version."""
        host = confined(
            "mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/cpu",
            f"echo {cores}00000 100000 >/sys/fs/cgroup/cpu.max",
            f"echo {cores}00000 >/sys/fs/cgroup/cpu/cpu.cfs_quota_us",
            "echo 100000 >/sys/fs/cgroup/cpu/cpu.cfs_period_us",
        )
        names = launch.run(*host, *NAME_THREADS).stdout.split()
        return names.count("muster-ingest"), names.count("muster-pool")

    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("no hardware: there is one core")
    assert count_threads(1) == (1, 2)
    assert count_threads(2) == (2, 2)


def test_the_aggregator_leaves_most_of_a_low_limit_to_the_ranks(launch, confined):
    names = launch.run(*confined(limits=["--nproc=15"]), *NAME_THREADS).stdout.split()
    assert (names.count("muster-ingest"), names.count("muster-pool")) == (1, 2)


def test_muster_run_names_the_limit_wherever_it_is_reached(launch, confined, uid):
    for limit in range(1, 32):
        run = launch.start(*confined(limits=[f"--nproc={limit}"]), MUSTER, "run", "--", "true")
        errors = run.communicate()[1]
        if run.returncode == 0:
            break
        assert errors.endswith(f"{CURE}\n")
        assert not has_process(uid)
    assert (limit > 1, run.returncode, errors) == (True, 0, "")


def test_doctor_names_the_limit_and_does_not_blame_the_address(launch, confined, server):
    command = *confined(limits=["--nproc=1"]), MUSTER, "doctor"
    report = launch.run(*command, status=1, **server.variables).stdout
    assert CURE in report
    assert "MUSTER_ADDRESS" not in report


def test_a_job_names_the_limit_wherever_it_is_reached_and_saves_once_it_has_opened(
    launch, confined, uid
):
    source = """
        import resource, sys
        import numpy
        most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        resource.setrlimit(resource.RLIMIT_NPROC, (int(sys.argv[1]), most))
        metrics = {"rows": lambda table: len(table)}
        with muster.open("val", metrics, save=f"out/{sys.argv[1]}.csv") as out:
            out.push(id=[5])
            print("pushed", flush=True)
        print(out.result()["rows"])
    """
    script = launch.script(source)
    for limit in (1, *range(9, 40)):  # between those, only the aggregator meets it
        host = confined(uid=uid + limit)  # since an earlier run's orphans count until reaped
        run = launch.start(*host, sys.executable, script, limit, OPENBLAS_NUM_THREADS="1")
        output, errors = run.communicate()
        if output:
            assert Path(f"out/{limit}.csv").read_text().split() == ['"id"', "5"]
        if run.returncode == 0:
            break
        assert CURE in errors
    assert (limit > 1, output, errors) == (True, "pushed\n1\n", "")


def test_sigterm_leaves_a_partial_file_under_the_least_limit_that_open_accepts(launch, confined):
    source = f"""
        import os, resource, signal, threading
        with muster.open("connects") as out:
            out.push(id=[1])
        most = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        for limit in range(1, 1000):
            resource.setrlimit(resource.RLIMIT_NPROC, (limit, most))
            try:
                out = muster.open("val", save="out/rows.csv")
                break
            except muster.Error as error:
                assert {CURE!r} in str(error), error
        out.push(id=[5])
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(60)
    """
    launch.run(*confined(), sys.executable, launch.script(source), status=-signal.SIGTERM)
    assert Path("out/rows.partial.csv").read_text().split() == ['"id"', "5"]
