"""Who is holding a dataset up."""

import signal

from harness import wait_until


def straggler(server):
    found = server.dataset()["straggler"]
    return found and (found["rank"], found["reason"])


def states(server):
    return [rank["state"] for rank in server.api("ranks", name="val")["ranks"]]


def test_the_straggler_changes_as_a_job_goes_on(serve):
    server = serve("--lease", "10m")
    ranks = [server.rank(rank, 3).do("open") for rank in (0, 1)]
    assert straggler(server) == (2, "not_connected")
    ranks.append(server.rank(2, 3))
    assert straggler(server) == (2, "not_opened")
    ranks[2].do("open")
    assert straggler(server) is None

    ranks[0].push(range(4))
    ranks[2].push(range(4, 8))
    ranks[1].push(range(8, 10))
    assert straggler(server) == (1, "behind")
    listed = server.api("ranks", name="val")["ranks"]
    assert [(rank["rows"], rank["straggler"]) for rank in listed] == [
        (4, False),
        (2, True),
        (4, False),
    ]
    assert "rank 1 behind" in server.command("ls").stdout
    ranks[1].push([10])  # exactly three quarters
    assert straggler(server) is None
    assert server.api("totals")["straggler_wait_seconds"] == 0

    ranks[1].do("finish; flush")
    ranks[0].push([11])
    assert straggler(server) == (2, "behind")
    assert states(server) == ["pushing", "finished", "pushing"]
    wait_until(lambda: server.api("totals")["straggler_wait_seconds"] > 0)

    ranks[0].process.kill()
    wait_until(lambda: straggler(server) == (0, "silent"))
    assert server.api("totals")["workers_disconnected"] == 1
    ranks[2].do("close")
    assert straggler(server) == (2, "lost")
    assert "exited without finishing" in server.command("ls", "val", "--ranks").stdout


def test_a_frozen_rank_is_silent_until_it_thaws(serve):
    server = serve("--lease", "9")
    frozen = server.rank().do("open")
    frozen.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: straggler(server) == (0, "silent"))
    worker = server.api("workers")["workers"][0]
    frozen.process.send_signal(signal.SIGCONT)
    assert worker["state"] == "connected"
    assert worker["last_contact_seconds"] > 3
    wait_until(lambda: straggler(server) is None)
    frozen.do("close")


def test_a_killed_rank_is_lost(serve):
    server = serve("--lease", "1")
    server.rank().do("open").process.kill()
    server.wait_for_state("failed")
    assert "lease of 1 s" in server.dataset()["problem"]
    assert states(server) == ["lost"]
    assert server.api("workers")["workers"][0]["state"] == "lost"
    totals = server.api("totals")
    assert totals["workers_lost"] == totals["ranks_lost"] == totals["datasets_failed"] == 1


def test_ranks_that_are_not_needed_hold_nothing_up(server):
    script = """
        with muster.open("val", ranks=1) as out:
            out.push(id=[0])
        out.result()
    """
    server.run_python(script, MUSTER_RANK="2", MUSTER_WORLD_SIZE="4")
    assert [rank["rank"] for rank in server.api("ranks", name="val")["ranks"]] == [2]
    assert straggler(server) is None


def test_workers_are_listed_until_the_next_launch(server):
    for number, rank in enumerate([server.rank(n, 2, MUSTER_TRANSPORT="tcp") for n in range(2)]):
        rank.do("open").push(range(number + 1)).do("finish; close")
    listed = server.api("workers")["workers"]
    assert [(w["rank"], w["state"], w["transport"], w["rows"]) for w in listed] == [
        (0, "left", "tcp", 1),
        (1, "left", "tcp", 2),
    ]
    server.rank(0, 2)
    assert [(w["launch"], w["rank"]) for w in server.api("workers")["workers"]] == [(2, 0)]
    assert [r["transport"] for r in server.api("ranks", name="val")["ranks"]] == ["tcp", "tcp"]
