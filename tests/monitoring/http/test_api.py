"""What the JSON API says, and to whom."""

from pathlib import Path

import numpy as np
import pytest

from harness import run_muster, wait_until

LISTS = ["jobs", "workers", "datasets"]
NAMED = ["ranks", "result", "history", "rows"]


def test_a_token_shows_its_own_job_alone(server):
    other = run_muster("token", "hush-hush").stdout.strip()
    server.rank(token=other).do("open; push 0 0; finish; close")
    server.wait_for_state("sealed", token=other)
    for route in LISTS + NAMED:
        name = {"name": "val"} if route in NAMED else {}
        for token in None, "wrong", server.token[:-1], "@admin." + server.token.partition(".")[2]:
            refusal = server.request(f"/api/v1/{route}", token)
            assert refusal.status == 401
            assert refusal.headers["WWW-Authenticate"].startswith("Bearer")
        for job in "hush-hush", "absent":
            assert "only job" in server.api(route, status=403, job=job, **name)["error"]
        assert "error" not in server.api(route, server.admin_token, job="hush-hush", **name)
    for route in LISTS:
        assert server.api(route)[route] == []
        for token in other, server.admin_token:
            assert [item["job"] for item in server.api(route, token)[route]] == ["hush-hush"]
    for route in "ranks", "result", "rows":
        server.api(route, status=404, name="val")
        assert "name the job" in server.api(route, server.admin_token, 400, name="val")["error"]
    assert server.api("history", name="val")["history"] == []
    for path in "/metrics", "/api/v1/totals":
        assert "hush" not in server.request(path).text


def test_a_token_in_the_address_is_neither_taken_nor_repeated(server):
    assert server.request(f"/api/v1/jobs?token={server.token}").status == 401
    for query in f"token={server.token}", server.token:
        refusal = server.request(f"/api/v1/jobs?{query}", server.token)
        assert refusal.status == 400
        assert server.token not in refusal.text


@pytest.mark.parametrize(
    ("route", "name", "good", "bad"),
    [
        ("datasets", "limit", [1, 1000], [0, 1001, "", "many"]),
        ("datasets", "offset", [0, 2**32 - 1], [-1, 2**32]),
        ("datasets", "step", [0, 2**63 - 1], [-1, 2**63]),
        ("datasets", "name", ["n" * 255], ["n" * 256, "a\0b"]),
        ("datasets", "job", ["j" * 64], ["j" * 65]),
        ("datasets", "state", ["open", "stored"], ["opened"]),
    ],
)
def test_parameters_have_limits(server, route, name, good, bad):
    for value in good:
        server.api(route, server.admin_token, **{name: value})
    for value in bad:
        assert name in server.api(route, server.admin_token, 400, **{name: value})["error"]


def test_mistaken_parameters_are_named(server):
    for query, words in ("nmae=x", "takes job, name"), ("step=1&step=2", "twice"), ("name=%4", "%"):
        refusal = server.request(f"/api/v1/datasets?{query}", server.token)
        assert refusal.status == 400
        assert words in refusal.text


def test_pages_cover_a_long_list_once(serve):
    server = serve("--keep", "2")
    server.run_python("""
        for step in range(1001):
            with muster.open("val", metrics={"m": "mean(x)"}) as out:
                out.push(x=[step / 2])
        out.result()
    """)
    wait_until(lambda: server.api("datasets", state="sealed")["total"] == 1001)
    first = server.api("history", name="val", limit=1000)
    last = server.api("history", name="val", offset=first["next"])
    assert (first["total"], first["next"], last["next"]) == (1001, 1000, None)
    assert [(one["step"], one["metrics"]) for one in first["history"] + last["history"]] == [
        (step, {"m": {"value": step / 2}}) for step in reversed(range(1001))
    ]
    assert len(server.api("datasets")["datasets"]) == 100
    assert len(server.command("ls").stdout.splitlines()) == 1 + 1001
    assert not server.dataset(step=0)["has_rows"]
    assert "--keep" in server.api("rows", status=404, name="val", step=0)["error"]


def test_the_numbers_of_a_python_metrics_dict_have_a_history(server):
    server.run_python("""
        value = {"map": np.float32(0.5), "count": 3, "words": "text", 7: 1.0, "each": [1.0]}
        many = {f"n{i}": i for i in range(65)}
        with muster.open("val", metrics={"coco": lambda _: value, "many": lambda _: many}) as out:
            out.push(x=1)
        assert (out.result()["coco"], out.result()["many"]) == (value, many)
    """)
    (step,) = server.api("history", name="val")["history"]
    assert step["metrics"]["coco"] == {"parts": {"map": 0.5, "count": 3}}
    assert step["metrics"]["many"] == {"parts": {f"n{i}": i for i in range(64)}}


def test_large_python_metrics_keep_their_numbers_at_every_step(server):
    server.run_python("""
        for step in range(4):
            value = {"map": step, "report": "x" * (2_000_000 if step == 1 else 600_000)}
            with muster.open("val", step=step, metrics={"coco": lambda _: value}) as out:
                out.push(x=1)
            out.result()
    """)
    history = server.api("history", name="val")["history"]
    expected = [{"coco": {"parts": {"map": step}}} for step in (3, 2, 1, 0)]
    assert [step["metrics"] for step in history] == expected
    largest = server.api("result", name="val", step=1)["metrics"]["coco"]
    assert largest["parts"] == {"map": 1} and "published" not in largest
    assert "too large" in largest["note"]


def test_a_history_of_many_numbers_comes_whole_in_several_pages(server):
    server.run_python("""
        metrics = {f"m{i}": lambda _: {str(n): n for n in range(64)} for i in range(128)}
        for step in range(8):
            with muster.open("val", step=step, metrics=metrics) as out:
                out.push(x=1)
            out.result()
    """)
    first = server.api("history", name="val")
    rest = server.api("history", name="val", offset=first["next"] or 8)
    steps = first["history"] + rest["history"]
    assert [step["step"] for step in steps] == list(reversed(range(8)))
    whole = {f"m{i}": {"parts": {str(n): n for n in range(64)}} for i in range(128)}
    assert all(step["metrics"] == whole for step in steps)
    assert first["total"] == 8 and rest["history"] and rest["next"] is None


def test_results_hold_curves_and_matrices_within_bounds(server):
    server.run_python("""
        metrics = {
            "roc": "roc_curve(score, label)",
            "pr": "pr_curve(score, label)",
            "small": "confusion_matrix(label, label)",
            "large": "confusion_matrix(label, label, classes=513)",
            "sliced": "auroc(score, label, by=label)",
            "named": "count(label, by=name)",
            "broken": "mean(nothing)",
            "mine": lambda table: len(table) / 2,
            "huge": lambda table: np.zeros(1 << 18),
        }
        with muster.open("val", metrics=metrics) as out:
            out.push(score=np.arange(2000.0), label=np.arange(2000) % 2, nothing=np.nan,
                     name="a" + chr(0) + chr(10))
        out.result()
        with muster.open("matrix", metrics={"m": "confusion_matrix(x, x, classes=512)"}) as out:
            out.push(x=[0, 1])
        out.result()
    """)
    whole = server.api("result", name="val", points=10000)["metrics"]
    assert len(whole["roc"]["parts"]["fpr"]) == 2001
    assert whole["roc"]["parts"]["threshold"][:2] == ["inf", 1999]
    assert "abridged" not in whole["roc"]
    assert whole["small"]["value"] == [[1000, 0], [0, 1000]]
    assert whole["large"]["abridged"]
    assert "value" not in whole["large"]
    assert whole["sliced"]["slices"] == {"0": {"value": None}, "1": {"value": None}}
    assert whole["named"]["slices"] == {"a\0\n": {"value": 2000}}
    assert "nothing" in whole["broken"]["error"]
    assert whole["mine"]["value"] == 1000
    assert "too large" in whole["huge"]["note"]
    assert np.shape(server.api("result", name="matrix")["metrics"]["m"]["value"]) == (512, 512)

    thin = server.api("result", name="val", points=5)["metrics"]
    for curve in "roc", "pr":
        assert thin[curve]["abridged"]
        assert thin[curve]["parts"] == {
            part: numbers[::500] for part, numbers in whole[curve]["parts"].items()
        }
    for points in 1, 10001:
        server.api("result", status=400, name="val", points=points)
    assert server.api("history", name="val")["history"][0]["metrics"] == {
        "named": {"value": 2000},
        "sliced": {"value": whole["sliced"]["value"]},
        "mine": {"value": 1000},
    }


def test_rows_come_back_exactly_or_say_that_they_are_abridged(server):
    server.run_python(r"""
        with muster.open("val") as out:
            out.push(
                id=np.array([2**53 + 1, -(2**63), 2**53]),
                unsigned=np.array([2**64 - 1, 0, 7], "u8"),
                real=np.array([np.nan, -np.inf, 0.1]),
                single=np.array([0.1, -0.0, 3e38], "f4"),
                flag=[True, False, True],
                text=['"\\\0\x1b\x9b\u2028é😀', "t" * 4096, "é" * 2048 + "t"],
                raw=[b"\xff\0", b"", b"a"],
                ragged=[np.zeros(257, "i1"), np.zeros(256, "i1"), np.zeros(0, "i1")],
                nested={"box": np.arange(12).reshape(3, 2, 2), "maybe": [None, 1, None]},
            )
        out.result()
        with muster.open("wide") as out:
            out.push(text=["t" * 4096] * 1000)
        out.result()
    """)
    page = server.api("rows", name="val")
    names = [column["name"] for column in page["columns"]]
    assert dict(zip(names, map(list, zip(*page["rows"], strict=True)), strict=True)) == {
        "id": [str(-(2**63)), 2**53, str(2**53 + 1)],
        "unsigned": [0, 7, str(2**64 - 1)],
        "real": ["-inf", 0.1, None],
        "single": [-0.0, 3e38, 0.1],
        "flag": [False, True, True],
        "text": ["t" * 4096, {"abridged": "é" * 64, "shape": []}, '"\\\0\x1b\x9b\u2028é😀'],
        "raw": ["", "61", "ff00"],
        "ragged": [[0] * 256, [], {"abridged": "0,0,0,0,0,0,0,0", "shape": [257]}],
        "nested.box": [[[4, 5], [6, 7]], [[8, 9], [10, 11]], [[0, 1], [2, 3]]],
        "nested.maybe": [1, None, None],
    }
    assert server.api("rows", name="val", offset=1, limit=1)["rows"] == page["rows"][1:2]
    assert server.api("rows", name="val", offset=9)["rows"] == []
    wide = server.api("rows", name="wide", limit=1000)
    assert (len(wide["rows"]), wide["next"], wide["total"]) == (256, 256, 1000)


def test_a_restarted_aggregator_assembles_what_is_asked_for(serve):
    server = serve("--data-dir", "data")
    rank = server.rank().do("open").push([5, 4])
    assert server.api("rows", name="val")["rows"] is None
    assert server.api("result", name="val")["metrics"] is None
    rank.do("finish; close")
    opened_at = server.dataset()["opened_at"]
    server.stop()

    server = serve("--data-dir", "data")
    assert server.dataset()["state"] == "sealed"
    assert server.dataset()["opened_at"] == pytest.approx(opened_at, abs=1)
    assert wait_until(lambda: server.api("rows", name="val")["rows"]) == [[4, 0], [5, 0]]
    assert server.dataset()["state"] == "sealed"
    assert server.api("totals")["disk_used_bytes"] == 2 * 56


def test_states_and_metrics_are_shown_after_a_restart_without_reading_rows(serve):
    server = serve("--data-dir", "data")
    server.run_python("""
        for step in range(3):
            with muster.open("val", metrics={"m": "mean(x)", "own": lambda _: {"n": 7}}) as out:
                out.push(id=[0, 0, 1], x=[step, step, step + 1])
            out.result()
        with muster.open("short", expected_rows=2) as out:
            out.push(id=0)
        out.result(partial=True)
    """)

    def look():
        kept = "name", "step", "state", "problem", "rows", "duplicates", "metric_seconds"
        return (
            [{key: one[key] for key in kept} for one in server.api("datasets")["datasets"]],
            [one["metrics"] for one in server.api("history", name="val")["history"]],
            server.api("result", name="val", step=1)["metrics"],
        )

    before = look()
    assert [one["state"] for one in before[0]] == ["failed", "sealed", "sealed", "sealed"]
    assert before[1][0] == {"m": {"value": 2.5}, "own": {"parts": {"n": 7}}}
    for _ in range(2):
        server.stop()
        server = serve("--data-dir", "data")
        assert look() == before
        assert server.api("totals")["assembly_seconds"] == 0
        assert wait_until(lambda: server.api("rows", name="val")["rows"]) == [[0, 2], [1, 3]]  # noqa: B023


def test_a_journalled_result_is_not_shown_once_one_rank_too_many_has_come(serve):
    server = serve("--data-dir", "data")
    launch = {"WORLD_SIZE": "2", "MUSTER_LAUNCH": "first"}
    script = """
        with muster.open("val", ranks=1) as out:
            out.push(id=0)
        out.result()
    """
    server.run_python(script, RANK="0", **launch)
    server.stop()

    server = serve("--data-dir", "data")
    assert server.dataset()["state"] == "sealed"
    script = """
        import pytest
        with pytest.raises(muster.Mismatch, match="one more"):
            muster.open("val", ranks=1)
    """
    server.run_python(script, RANK="1", **launch)
    server.wait_for_state("failed")
    server.stop()
    (journal,) = Path("data").rglob("*.dataset")
    journal.write_bytes(journal.read_bytes()[:-8])  # as if killed while writing the new result

    server = serve("--data-dir", "data")
    assert server.dataset()["state"] == "stored"
    wait_until(lambda: server.api("result", name="val")["dataset"]["state"] == "failed")


def test_a_dataset_that_a_rank_never_opened_is_failed_again_after_a_restart(serve):
    flags = "--data-dir", "data", "--lease", "1s"
    server = serve(*flags)
    launch = {"WORLD_SIZE": "2", "MUSTER_LAUNCH": "first"}
    server.run_python("muster._session.current()", RANK="1", **launch)
    server.run_python("muster.open('val').finish()", RANK="0", **launch)
    server.wait_for_state("failed")
    problem = server.dataset()["problem"]
    server.stop()

    server = serve(*flags)

    def once_settled():
        shown = server.dataset()
        assert shown["state"] != "open" or shown["problem"] is None
        return shown["state"] != "open" and (shown["state"], shown["problem"])

    assert wait_until(once_settled) == ("failed", problem)
