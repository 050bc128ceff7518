"""Signals to a whole job, as a scheduler sends, and pauses that outlast a lease."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from harness import DEADLINE_SECONDS, MUSTER, wait_until

# Ranks that end their pass early when they are warned. The signal comes again during the metric.
HANDLING_RANK = """
    import os, signal, sys
    from harness import wait_until
    def slow(table):
        with open("pids", "w") as file:
            print(os.getpid(), os.getppid(), file=file)
        os.rename("pids", "scoring")
        wait_until(lambda: os.path.exists("signalled"))
        return len(table)
    warned = []
    signal.signal(int(sys.argv[1]), lambda *_: warned.append(True))
    with muster.open("val", [slow]) as out:
        out.push(id=[out.stats()["rank"]])
        os.write(1, b"ready\\n")
        wait_until(lambda: warned)
    os.write(1, b"%d rows\\n" % out.result()["slow"])
"""

RUN_2 = [MUSTER, "run", "-n", "2", "--"]
SCRIPT = ["sh", "-c", '"$@"; echo unreached', "sh"]  # which a signal ends at once


def signal_all(launch, number):
    for pid in launch.survivors():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=lambda number: number.name)
@pytest.mark.parametrize("wrapper", [[], RUN_2, RUN_2 + SCRIPT], ids=["embedded", "run", "script"])
def test_a_signal_to_every_process_leaves_the_aggregator_to_ranks_that_handle_it(
    launch, wrapper, number
):
    ranks = 2 if wrapper else 1
    job = launch.start(*wrapper, sys.executable, launch.script(HANDLING_RANK), int(number))
    assert [job.stdout.readline() for _ in range(ranks)] == ["ready\n"] * ranks
    signal_all(launch, number)
    wait_until(Path("scoring").exists)
    for evaluator in Path("scoring").read_text().split():
        os.kill(int(evaluator), number)
    Path("signalled").touch()
    stdout, _ = job.communicate(timeout=DEADLINE_SECONDS)
    assert stdout == f"{ranks} rows\n" * ranks
    assert job.returncode == (128 + number if "sh" in wrapper else 0)
    wait_until(lambda: not launch.survivors())


@pytest.mark.parametrize("wrapper", [[], RUN_2 + SCRIPT + SCRIPT], ids=["embedded", "scripts"])
def test_a_signal_that_the_ranks_do_not_handle_ends_every_process(launch, wrapper):
    script = launch.script("""
        import os, signal
        with muster.open("val") as out:
            os.write(1, b"ready\\n")
            signal.pause()
    """)
    job = launch.start(*wrapper, sys.executable, script)
    for _ in range(2 if wrapper else 1):
        assert job.stdout.readline() == "ready\n"
    job.terminate()
    assert job.wait(DEADLINE_SECONDS) in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert not wrapper or launch.survivors() == []
    wait_until(lambda: not launch.survivors())
    assert "stopping the ranks that remain" not in job.stderr.read()


@pytest.mark.parametrize("wrapper", [[], ["setsid"]], ids=["in the group", "outside it"])
def test_a_rank_gets_a_signal_once_whether_it_is_sent_to_the_run_or_its_group(launch, wrapper):
    # Two pending signals would merge, so the run is paused until the rank has taken the group's.
    # It passes signals on in order, so SIGUSR2 comes after any second SIGUSR1.
    script = """
        import signal
        numbers = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        print("ready", flush=True)
        while (number := signal.sigwait(numbers)) != signal.SIGTERM:
            print(number.name, flush=True)
    """
    job = launch.start(
        "setsid", MUSTER, "run", "--", *wrapper, sys.executable, "-c", dedent(script)
    )
    assert job.stdout.readline() == "ready\n"
    job.send_signal(signal.SIGUSR1)
    assert job.stdout.readline() == "SIGUSR1\n"
    if not wrapper:
        job.send_signal(signal.SIGSTOP)
    os.killpg(job.pid, signal.SIGUSR1)
    assert job.stdout.readline() == "SIGUSR1\n"
    job.send_signal(signal.SIGCONT)
    job.send_signal(signal.SIGUSR2)
    assert job.stdout.readline() == "SIGUSR2\n"
    job.terminate()
    assert job.communicate(timeout=DEADLINE_SECONDS) == ("", "")
    assert launch.survivors() == []


def test_after_a_missed_lease_the_pass_is_lost_and_the_next_is_whole(launch, serve):
    server = serve("--lease", "2")
    script = launch.script("""
        import os
        rank = int(os.environ["MUSTER_RANK"])
        for step in range(3):
            try:
                with muster.open("val", [len]) as out:
                    out.push(id=[rank], step=[step])
                    if step == 1:
                        out.flush()
                        print("pushed", flush=True)
                        input()
                result = out.result()
                print(result.step, result.table()["step"].tolist(), result["len"], flush=True)
            except (muster.Disconnected, muster.Incomplete) as error:
                print(type(error).__name__, flush=True)
    """)
    variables = server.variables | {"MUSTER_WORLD_SIZE": "2"}
    paused, other = (launch.start(sys.executable, script, MUSTER_RANK=r, **variables) for r in "01")
    for rank in paused, other:
        assert [rank.stdout.readline(), rank.stdout.readline()] == ["0 [0, 0] 2\n", "pushed\n"]
    paused.send_signal(signal.SIGSTOP)
    print(file=other.stdin, flush=True)
    assert other.stdout.readline() == "Incomplete\n"
    paused.send_signal(signal.SIGCONT)
    assert paused.communicate("\n", DEADLINE_SECONDS)[0] == "Disconnected\n2 [2, 2] 2\n"
    assert other.communicate(timeout=DEADLINE_SECONDS) == ("2 [2, 2] 2\n", "")
    assert (paused.returncode, other.returncode) == (0, 0)
