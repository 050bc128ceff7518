"""Rails that fail in mid-pass, under ranks that push from GPU memory with the default settings."""

import re

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness import wait_until_equal

ROWS = 1797
RAILS = [("verbs", f"rxe{number}:1", f"rxe{number}:1") for number in (0, 1)]
TCP = ("tcp", "", "")


def link(stats):
    return stats["transport"], stats["nic"], stats["aggregator_nic"]


def each(ranks, commands=""):
    return [rank.do(commands) for rank in ranks]


def push(ranks, first, end):
    """Shares those rows among the ranks, and returns their stats."""
    edges = np.linspace(first, end, len(ranks) + 1, dtype=int)
    return [rank.do(f"push {edges[i]} {edges[i + 1]}") for i, rank in enumerate(ranks)]


def assert_only_the_gpu_has_rows(stats):
    assert stats["unacknowledged_bytes"] > 0
    assert (stats["gpu_path"], stats["bytes_to_host"]) == ("dmabuf", 0)


@pytest.fixture
def finish(shared, digits):
    """Ends a pass, whose result must hold each row once, bit for bit. Returns its AUROC's bits."""

    def end_pass(ranks, name):
        each(ranks, "finish")
        ranks[0].do(f"result {shared / name}")
        for column, pushed in (digits | {"id": np.arange(ROWS)}).items():
            assert (shared / f"{name}.{column}").read_bytes() == pushed.tobytes(), column
        rows, duplicates, auroc = (shared / f"{name}.summary").read_text().split()
        assert (int(rows), int(duplicates)) == (ROWS, 0)
        assert abs(float.fromhex(auroc) - roc_auc_score(digits["label"], digits["score"])) < 1e-12
        return auroc

    return end_pass


def test_one_rail_goes_down_and_then_the_other(serve, rail, finish):
    cluster = serve()
    ranks = cluster.ranks(2)
    each(ranks, "open undisturbed")
    push(ranks, 0, ROWS)
    undisturbed = finish(ranks, "undisturbed")
    each(ranks, "open disturbed")
    push(ranks, 0, 500)
    links = [link(stats) for stats in each(ranks, "flush")]
    assert sorted(links) == RAILS
    on_rail_0 = links.index(RAILS[0])

    # A cut comes first each time, so that some rows are unacknowledged when the ports go down.
    rail("cut", 0)
    assert_only_the_gpu_has_rows(push(ranks, 500, 1000)[on_rail_0])
    rail("down", 0)
    assert [link(stats) for stats in each(ranks, "flush")] == [RAILS[1]] * 2

    rail("cut", 1)
    for stats in push(ranks, 1000, 1500):
        assert_only_the_gpu_has_rows(stats)
    rail("down", 1)
    assert [link(stats) for stats in each(ranks, "flush")] == [TCP] * 2
    assert [stats["gpu_path"] for stats in push(ranks, 1500, ROWS)] == ["pinned"] * 2
    assert finish(ranks, "disturbed") == undisturbed

    counted = [stats["failovers"] for stats in each(ranks)]
    assert (counted[on_rail_0], counted[1 - on_rail_0]) == (2, 1)
    totals = cluster.totals()
    assert totals["failovers"] == 3
    assert {nic["nic"]: (nic["state"], nic["errors"] > 0) for nic in totals["nics"]} == {
        "rxe0": ("down", True),
        "rxe1": ("down", True),
    }
    first, second = "verbs (rxe0:1 to rxe0:1)", "verbs (rxe1:1 to rxe1:1)"
    logged = re.findall(r"rank (\d) .* failed over from (.*?\)) to (tcp|.*?\)): \S", cluster.log)
    assert logged[0] == (str(on_rail_0), first, second), cluster.log
    assert sorted(logged[1:]) == [("0", second, "tcp"), ("1", second, "tcp")], cluster.log

    rail("up", 0)
    copied = [stats["bytes_to_host"] for stats in each(ranks, "open restored")]
    wait_until_equal(
        lambda: [(link(stats), stats["gpu_path"]) for stats in each(ranks)],
        [(RAILS[0], "dmabuf")] * 2,
    )
    push(ranks, 0, ROWS)
    assert finish(ranks, "restored") == undisturbed
    restored = each(ranks)
    assert [stats["bytes_to_host"] for stats in restored] == copied
    assert [stats["failovers"] for stats in restored] == counted


def test_a_rail_falls_silent(serve, rail, finish):
    cluster = serve()
    (rank,) = cluster.ranks(1)
    used = RAILS.index(link(rank.do("open val; push 0 900; flush")))
    rail("cut", used)
    assert_only_the_gpu_has_rows(rank.do(f"push 900 {ROWS}"))
    finish([rank], "val")
    stats = rank.do()
    assert (link(stats), stats["gpu_path"]) == (RAILS[1 - used], "dmabuf")
    assert (stats["failovers"], cluster.totals()["failovers"]) == (1, 1)


def test_a_rank_that_may_not_use_tcp_fails_and_says_why(serve, rail):
    any_transport, only_verbs = (
        serve("--lease", "10"),
        serve("--lease", "10", "--transports", "verbs"),
    )
    ranks = {
        "MUSTER_TRANSPORT": any_transport.ranks(1, MUSTER_TRANSPORT="verbs")[0],
        "MUSTER_GPUDIRECT": any_transport.ranks(1, MUSTER_GPUDIRECT="require")[0],
        "--transports": only_verbs.ranks(1)[0],
    }
    each(ranks.values(), "open val; push 0 900; flush")
    rail("down", 0)
    rail("down", 1)
    for setting, rank in ranks.items():
        failed = rank.answer(f"push 900 {ROWS}; flush")
        assert setting in (failed["error"] or ""), failed
        assert "rxe" in failed["error"], failed
        assert failed["transport"] != "tcp"
