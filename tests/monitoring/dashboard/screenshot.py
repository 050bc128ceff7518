"""Retakes docs/dashboard.png, from a live run: `SCREENSHOT=1 tests/run.sh watch`."""

from pathlib import Path

from harness import ROOT

HERE = Path(__file__).parent
PICTURE = ROOT / "docs/dashboard.png"


def on_a_node(rank):
    """Names its host, in a namespace of its own, so that the picture does not show this one's."""
    rename = 'hostname "$0" && exec "$@"'
    return ["unshare", "--map-root-user", "--uts", "sh", "-c", rename, f"node{rank // 2 + 1:02}"]


def test_retake_the_screenshot(page, aggregator, start_ranks):
    jobs = {"digits": 6, "digits-baseline": 2}
    ranks, baseline = (start_ranks(job, size, on_a_node) for job, size in jobs.items())
    for job in (ranks, baseline):
        job.run((HERE / "training.py").read_text())
    baseline.run("train(40, [0.01, 0.01])")
    for rank in ranks:
        rank.begin("train(140, [0.06, 0.13, 0.07, 0.06, 0.4, 0.15])")
    page.script("location.hash = 'job=digits'")
    page.sign_in(aggregator.admin_token)
    page.expect_words("#datasets", "step 100")
    page.expect_words("#dataset", "step 140")
    page.expect_words("#dataset", "Ranks finished 3 of 6")
    assert page.texts(".rank-bars .straggler .rank") == ["rank 4"]
    page.script("document.documentElement.style.overflow = 'hidden'")  # no scroll bar
    page.resize(1360, page.each("#workers", "it.offsetTop")[0])
    assert page.driver.save_screenshot(PICTURE)
