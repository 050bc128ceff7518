"""Scripts that start their ranks again and again, under one launcher's identity."""

import signal
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, MUSTER

# RANK_SCRIPT ATTEMPT END: pushes its attempt in each of two passes, unless it ends early.
RANK_SCRIPT = """
    import os, sys
    attempt, end = int(sys.argv[1]), sys.argv[2]
    rank = int(os.environ["MUSTER_RANK"])
    if "child" in end:
        import harness
        muster.open("first", ranks=1).finish()
        if not os.fork():
            with muster.open("own", ranks=1) as own:
                own.push(x=[1])
            own.result()
            open("forked", "w").close()
            harness.wait_until(lambda: "stays" not in end or os.path.exists("over"))
            os._exit(0)
        harness.wait_until(lambda: os.path.exists("forked"))
    for _ in range(2):
        metric = "sum(weights)" if end == "is refused" else "mean(weights)"
        with muster.open("val", metrics={"m": metric}) as out:
            out.push(id=[rank], weights=[attempt])
            if end == "raises in a pass":
                raise RuntimeError
            if end == "killed in a pass":
                os._exit(9)
        out.flush()
        if end == "raises after a pass":
            raise RuntimeError
        if end.startswith("killed after a pass"):
            os._exit(9)
        if end == "reads":
            print(out.step, out.result(20).table()["weights"].tolist(), flush=True)
"""

# DRIVER RANK_SCRIPT "RANK,ATTEMPT,END"...: runs those ranks of two, one after the other.
DRIVER = """
    import os, subprocess, sys
    for rank, attempt, end in (argument.split(",") for argument in sys.argv[2:]):
        variables = os.environ | {"MUSTER_RANK": rank, "MUSTER_WORLD_SIZE": "2"}
        subprocess.run([sys.executable, sys.argv[1], attempt, end], env=variables, timeout=60)
    open("over", "w").close()
"""


def run_in_turn(launch, *ranks):
    command = sys.executable, launch.script(DRIVER), launch.script(RANK_SCRIPT), *ranks
    return launch.run(sys.executable, "-m", "muster", "run", "--keep", "9", "--", *command)


@pytest.mark.parametrize(
    "end", ["raises in a pass", "killed in a pass", "raises after a pass", "killed after a pass"]
)
def test_a_retry_does_not_complete_the_passes_of_the_attempt_that_failed(launch, end):
    done = run_in_turn(launch, "0,1,ends", f"1,1,{end}", "0,2,ends", "1,2,reads")
    assert done.stdout == "0 [2, 2]\n1 [2, 2]\n"


def test_a_retry_does_not_take_the_place_of_a_process_whose_open_was_refused(launch):
    done = run_in_turn(launch, "0,1,ends", "1,1,is refused", "0,2,ends", "1,2,reads")
    assert "sum(weights)" in done.stderr
    assert done.stdout == "0 [2, 2]\n1 [2, 2]\n"


def test_a_rank_may_be_programs_ahead_of_the_other(launch):
    done = run_in_turn(launch, "0,1,ends", "0,2,ends", "1,1,killed in a pass", "1,2,reads")
    assert done.stdout == "0 [2, 2]\n1 [2, 2]\n"


def test_a_child_that_ends_with_no_goodbye_is_not_the_loss_of_its_rank(launch):
    done = run_in_turn(launch, "0,1,ends after its child", "1,1,reads")
    assert done.stdout == "0 [1, 1]\n1 [1, 1]\n"


def test_a_child_that_outlives_its_rank_does_not_keep_the_retry_in_the_old_attempt(launch):
    killed = "1,1,killed after a pass and its child stays"
    done = run_in_turn(launch, "0,1,ends", killed, "0,2,ends", "1,2,reads")
    assert done.stdout == "0 [2, 2]\n1 [2, 2]\n"


@pytest.mark.parametrize("last", ["0,2,reads", "1,1,raises after a pass"])
def test_a_rank_that_is_retried_alone_does_not_meet_the_next_program_of_another(launch, last):
    first = "1,1,raises after a pass" if last == "0,2,reads" else "0,2,ends"
    done = run_in_turn(launch, "0,1,ends", "1,1,raises after a pass", first, last)
    assert done.stdout == ""
    assert "rank 1 is repeating a command that failed, while rank 0 has gone on" in done.stderr


def test_a_rank_that_missed_a_failed_attempt_is_refused(launch):
    done = run_in_turn(launch, "0,1,killed after a pass", "1,2,reads")
    assert done.stdout == ""
    assert "give each attempt its own MUSTER_LAUNCH" in done.stderr


# STAYING_RANK HOW: rank 0 has three passes. Rank 1 has a process for each, or retries after one.
STAYING_RANK = """
    import os, subprocess, sys
    from harness import wait_until
    rank, how, *arguments = int(os.environ["MUSTER_RANK"]), *sys.argv[1:]
    def evaluate(weights):
        with muster.open("val") as out:
            out.push(id=[rank], weights=[weights])
        out.flush()
        return out
    if arguments:
        evaluate(int(arguments[0]))
        if how == "loses a file":
            muster.open("own", ranks=1, expected_rows=1, save="own.csv").finish()
        sys.exit(how == "fails")
    if rank == 1:
        for turn in range(3):
            if how != "is ahead" or turn == 0:
                wait_until(lambda: os.path.exists(f"opened-{turn}"))
            subprocess.run([sys.executable, sys.argv[0], how, str(turn)], timeout=60)
        open("ended", "w").close()
        sys.exit()
    passes = []
    for turn in range(3):
        passes.append(evaluate(turn))
        open(f"opened-{turn}", "w").close()
        if how == "is ahead":
            wait_until(lambda: os.path.exists("ended"))
    wait_until(lambda: os.path.exists("ended"))
    print([out.peek().table()["weights"].tolist() for out in passes], flush=True)
    os._exit(0)
"""
IN_SCRIPT = ["sh", "-c", '"$@"; true', "sh"]


@pytest.mark.parametrize(
    ("wrapper", "how", "weights"),
    [
        ([], "is ahead", [[0, 0], [1, 1], [2, 2]]),
        (IN_SCRIPT, "is behind", [[0, 0], [1, 1], [2, 2]]),
        ([], "fails", [[0, 0], [1], [2]]),
        (IN_SCRIPT, "fails", [[0, 0], [1], [2]]),
        (IN_SCRIPT, "loses a file", [[0, 0], [1], [2]]),
    ],
)
def test_a_rank_that_stays_gets_the_next_process_of_one_that_succeeded(
    launch, wrapper, how, weights
):
    command = *wrapper, sys.executable, launch.script(STAYING_RANK), how
    done = launch.run(sys.executable, "-m", "muster", "run", "-n", 2, "--keep", 9, "--", *command)
    assert done.stdout == f"{weights}\n"


def test_a_rank_may_start_the_others_for_each_pass(launch):
    script = launch.script("""
        import os, subprocess, sys
        def evaluate(rank, weights):
            with muster.open("val", rank=rank, world_size=2) as out:
                out.push(id=[rank], weights=[weights])
            return out
        if sys.argv[1:]:
            evaluate(1, int(sys.argv[1]))
            sys.exit()
        with muster.serve():
            evaluate(0, 0)
            for turn in range(3):
                variables = os.environ | {"MUSTER_RANK": "1", "MUSTER_WORLD_SIZE": "2"}
                subprocess.run([sys.executable, sys.argv[0], str(turn)], env=variables, check=True)
                if turn:
                    print(evaluate(0, turn).result(20).table()["weights"].tolist())
    """)
    done = launch.run(sys.executable, script)
    assert (done.stdout, done.stderr) == ("[1, 1]\n[2, 2]\n", "")


# FORKING_RANK ORDER: rank 0 has three passes, and rank 1 forks a child for each. With "late",
# rank 0 connects only after them, and prints its errors too.
FORKING_RANK = """
    import multiprocessing, os, sys
    from harness import wait_until
    rank, order, run = int(os.environ["RANK"]), sys.argv[1], os.getppid()
    def evaluate(turn):
        step = turn if os.getenv("MUSTER_LAUNCH") else None
        with muster.open("val", step=step, join_timeout=0.1) as out:
            out.push(id=[rank], weights=[turn])
        return out
    if rank == 1:
        wait_until(lambda: order == "late" or os.path.exists(f"connected-{run}"))
        for turn in range(3):
            child = multiprocessing.get_context("fork").Process(target=evaluate, args=[turn])
            child.start()
            child.join()
        open(f"ended-{run}", "w").close()
        sys.exit()
    if order != "late":
        muster.open("baseline", ranks=1).finish()
        open(f"connected-{run}", "w").close()
    wait_until(lambda: os.path.exists(f"ended-{run}"))
    for turn in range(3):
        try:
            print(evaluate(turn).result(20).table()["weights"].tolist())
        except muster.Incomplete as error:
            sys.exit(print(error))
"""


def test_a_rank_may_fork_a_child_for_each_pass_while_another_stays(launch, server):
    for done in (
        launch.ranks(2, FORKING_RANK, "early"),
        launch.torchrun(2, FORKING_RANK, "early", **server.variables),
    ):
        assert done.stdout == "[0, 0]\n[1, 1]\n[2, 2]\n"
        assert "muster" not in done.stderr


def test_a_rank_that_connects_late_meets_the_first_pass_of_another_and_learns_the_cure(launch):
    run = MUSTER, "run", "-n", 2, "--lease", 2, "--keep", 9, "--"
    command = *run, sys.executable, launch.script(FORKING_RANK), "late"
    first, error = launch.run(*command).stdout.splitlines()
    assert first == "[0, 0]"
    assert "set MUSTER_LAUNCH and give each pass its step" in error
    assert launch.run(*command, MUSTER_LAUNCH="a").stdout == "[0, 0]\n[1, 1]\n[2, 2]\n"


# STEP_RANK WORD...: prints the step of its pass, and then fails if a word says so.
STEP_RANK = """
    import sys
    with muster.open("val") as out:
        out.push(id=[0])
    out.flush()
    print(out.step, flush=True)
    sys.exit("fails" in sys.argv)
"""


def script_rank(server, rank):
    """The variables of a rank of two that a script has started inside a step of Slurm."""
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    return server.variables | step | {"SLURM_PROCID": str(rank)}


def test_a_ranks_success_outlasts_a_restart_of_the_aggregator(launch, serve):
    server = serve("--data-dir", "journal")
    staying = """
        import sys
        for _ in range(2):
            muster.open("val").finish()
        print("opened", flush=True)
        sys.stdin.readline()
        muster.open("own", ranks=1).finish()
        print("back", flush=True)
        sys.stdin.read()
    """
    first = launch.start(sys.executable, launch.script(staying), **script_rank(server, 0))
    assert first.stdout.readline() == "opened\n"
    command = sys.executable, launch.script(STEP_RANK)
    second = launch.start(*command, **script_rank(server, 1))
    assert second.communicate(timeout=DEADLINE_SECONDS) == ("0\n", "")
    server.kill()
    server.start()
    print(file=first.stdin, flush=True)
    assert first.stdout.readline() == "back\n"
    second = launch.start(*command, **script_rank(server, 1))
    assert second.communicate(timeout=DEADLINE_SECONDS) == ("1\n", "")


def test_the_ranks_commands_outlast_a_restart_of_the_aggregator(launch, serve):
    server = serve("--data-dir", "journal")
    script = Path(launch.script(STEP_RANK))
    for rank, word in (0, "first"), (1, "fails"), (0, "second"):
        launch.python(script, word, status=rank, **script_rank(server, rank))
    server.kill()
    server.start()
    done = launch.python(script, "fails", status=1, **script_rank(server, 1))
    assert "rank 1 is repeating a command that failed, while rank 0 has gone on" in done.stderr


def test_a_refused_open_outlasts_a_restart_of_the_aggregator(launch, serve):
    server = serve("--data-dir", "journal")
    script = Path(launch.script(RANK_SCRIPT))

    def run(rank, attempt, end, status=0):
        variables = script_rank(server, rank) | {"MUSTER_RANK": str(rank), "MUSTER_WORLD_SIZE": "2"}
        return launch.python(script, attempt, end, status=status, **variables)

    run(0, "1", "ends")
    run(1, "1", "is refused", status=1)
    server.kill()
    server.start()
    run(0, "2", "ends")
    assert run(1, "2", "reads").stdout == "0 [2, 2]\n1 [2, 2]\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["gone", "hung"])
def test_a_rank_exits_quietly_if_its_report_of_success_gets_no_answer(launch, server, number):
    script = """
        import os
        class Pause:
            def __del__(self, write=os.write, read=os.read):  # after Muster has closed
                write(1, b"closed\\n")
                read(0, 1)
        pause = Pause()
        muster.open("val").finish()
    """
    rank = launch.start(sys.executable, launch.script(script), **script_rank(server, 1))
    assert rank.stdout.readline() == "closed\n"
    server.process.send_signal(number)
    try:
        assert rank.communicate(timeout=10) == ("", "")  # less than the usual connect timeout
        assert rank.returncode == 0
    finally:
        server.kill()
