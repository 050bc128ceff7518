from urllib.parse import unquote

from selenium.webdriver.common.keys import Keys

from harness import wait_until

METRICS = {
    "accuracy": "accuracy(guess, label)",
    "roc": "roc_curve(score, label)",
    "pr": "pr_curve(score, label)",
    "matrix": "confusion_matrix(guess, label)",
}
STRAGGLER = "#dataset .notice.straggler"


def score_a_step(ranks, step, wrong):
    ranks.run(f"""
with muster.open("val", {METRICS}, step={step}) as out:
    push(out, 100, wrong={wrong})
out.result()""")


def read_out(page, chart, *keys):
    """Presses keys in a chart, and returns the text of the point that they select."""
    page.script("arguments[0].focus()", page.find(f'.plot[aria-label="{chart}"]'))
    page.press(*keys)
    return page.texts(".plot:focus output")[0]


def test_totals_are_open_and_jobs_need_their_token(page, aggregator, start_ranks):
    page.allowed_console_errors = ["status of 401", "status of 403"]
    page.expect_texts("#status", "live")
    for job in ("ours", "theirs"):
        ranks = start_ranks(job, 1)
        ranks.run('out = muster.open("val"); push(out, 1500)')
    page.expect_words("#overview", "Rows received 3,000")
    page.expect_words("#overview", "Workers 2 2 local")
    wait_until(lambda: ranks.run("push(out, 100)") or page.texts("#throughput strong") != ["0"])
    assert "ours" not in page.driver.page_source

    token = aggregator.token_for("ours")
    for wrong in ("jeton erroné ☃", token[:-2]):
        page.sign_in(wrong)
        page.expect_words("#token-problem", "does not accept that token")
        assert page.texts("#jobs") == []

    page.sign_in(f" MUSTER_TOKEN={token} ")
    page.expect_texts("#jobs .name", "ours")
    page.driver.refresh()
    page.expect_texts("#dataset h2", "ours / val")
    page.script("location.hash = 'job=theirs'")
    page.expect_words("main .notice", "That cannot be shown")
    assert page.texts("#dataset") == []

    page.find("#sign-out").click()
    assert page.script("return [document.activeElement.id, sessionStorage.length]") == ["token", 0]
    assert "ours" not in page.driver.page_source
    page.sign_in(aggregator.admin_token)
    page.expect_texts("#jobs .name", "theirs", "ours")
    assert not any(token[-16:] in unquote(url) for url in page.urls())
    assert page.driver.get_cookies() == []


def test_no_token_is_asked_for_or_sent_over_plain_http_to_another_host(page, aggregator):
    page.expect_texts("#status", "live")
    page.urls()
    remote = aggregator.url.replace("127.0.0.1", "remote.test")
    page.driver.get(remote)
    page.script("sessionStorage.setItem('muster-token', arguments[0])", aggregator.admin_token)
    page.driver.refresh()
    page.expect_words("#overview", "Rows received 0")
    page.expect_words("#not-secure", "ssh -L 7118:127.0.0.1:")
    assert page.texts("input") == []
    page.driver.get(aggregator.url)
    page.find("#token")
    asked = {url.removeprefix(remote) for url in page.urls() if url.startswith(f"{remote}api/")}
    assert asked == {"api/v1/totals"}
    page.requests = [url for url in page.requests if not url.startswith(remote)]


def test_a_pass_from_its_straggler_to_its_metrics(page, aggregator, start_ranks):
    ranks = start_ranks("train", 3)
    page.sign_in(aggregator.token_for("train"))
    score_a_step(ranks, 100, wrong=40)
    score_a_step(ranks, 200, wrong=20)
    ranks.run(f'out = muster.open("val", {METRICS}, step=300, expected_rows=300)')
    ranks[0].run("push(out, 100, wrong=1); out.finish()")
    ranks[1].run("push(out, 25, wrong=1)")
    ranks[2].run("push(out, 80, wrong=1)")

    page.expect_texts(".rank-bars .rows", "100", "25", "80")
    page.expect_texts(".rank-bars .state", "finished", "behind", "pushing")
    page.expect_texts("#jobs .tag", "rank 1 behind")
    assert page.each(".rank-bars .bar span", "it.style.width") == ["100%", "25%", "80%"]
    assert page.texts(".rank-bars .straggler .rank") == ["rank 1"]
    assert page.texts("#workers .straggler td:first-child") == ["1"]
    page.expect_texts("#workers td:nth-child(6)", "300", "225", "280")
    page.expect_words(STRAGGLER, "Rank 1 on")
    page.expect_words(STRAGGLER, "is behind. It has pushed 25 rows, and the others 90 each")
    page.expect_words("#dataset", "Rows received 205 68% of 300")
    page.expect_words("#metrics", "of step 200, the last to be scored accuracy 0.8000")

    ranks[1].run("push(out, 75, first=25); out.finish()")
    ranks[2].run("push(out, 20, first=80); out.finish()")
    page.expect_texts("#dataset .badge", "sealed")
    page.expect_words("#metrics", "of step 300 accuracy 0.9900")
    assert page.texts(STRAGGLER) == []
    assert page.texts("table.confusion tbody td") == ["147", "3", "0", "150"]
    assert read_out(page, "accuracy over steps", Keys.HOME) == "step 100: 0.6000"
    assert read_out(page, "accuracy over steps", Keys.RIGHT) == "step 200: 0.8000"
    assert read_out(page, "The curve roc", Keys.HOME, Keys.RIGHT) == "tpr 1, fpr 0.02000 at 0.7500"
    assert read_out(page, "The curve pr", Keys.HOME, Keys.RIGHT).startswith("precision 0.9804,")
    page.point_at('[aria-label="accuracy over steps"]')
    page.expect_texts("output:not(:empty)", "step 200: 0.8000")
    roc = page.each('[aria-label="The curve roc"] .line', "it.getAttribute('d')")
    assert roc == ["M0.00,100.00 2.00,0.00 100.00,0.00h0"]

    ranks.run('out = muster.open("val", step=400); push(out, 10)')
    ranks[2].run('out.abort("out of memory")')
    page.expect_words(STRAGGLER, "is lost.")
    page.expect_words(STRAGGLER, "out of memory")


def test_a_notebook_is_listed_beside_a_run(page, aggregator, start_ranks):
    ranks = start_ranks("train", 2)
    ranks.run('out = muster.open("val"); push(out, 10)')
    ranks[1].run("out.finish()")
    notebook = start_ranks("train", 1)
    notebook.run('out = muster.open("look"); push(out, 1); out.finish()')
    page.sign_in(aggregator.token_for("train"))
    page.expect_texts("#workers td:nth-child(-n + 2)", "1", "0", "1", "1", "2", "0")
    page.expect_texts("#workers .straggler td:nth-child(-n + 2)", "1", "0")
    page.expect_words("#jobs", "3 of 3 workers")


def test_a_refresh_keeps_focus_scrolling_and_selection(page, aggregator, start_ranks):
    ranks = start_ranks("train", 1)
    score_a_step(ranks, 100, wrong=40)
    page.resize(1360, 500)
    page.sign_in(aggregator.token_for("train"))
    page.expect_words("#metrics", "0.6000")

    page.script("document.getElementById('sign-out').focus()")
    for _ in range(4):  # the throughput, the job, "Follow the job", and the dataset
        page.press(Keys.TAB)
    page.press(Keys.ENTER)
    page.expect_words('#datasets [aria-current="true"]', "step 100")
    page.script("getSelection().selectAllChildren(document.querySelector('.tile strong'))")
    page.script("scrollTo(0, 300)")
    probe = "return [document.activeElement.hash, String(getSelection()), scrollY]"
    before = ["#job=train&name=val&step=100&generation=1", "0.6000", 300]
    assert page.script(probe) == before

    score_a_step(ranks, 200, wrong=20)
    page.expect_texts("#datasets .badge", "sealed", "sealed")
    assert page.script(probe)[:2] == before[:2]
    assert page.script(probe)[2] >= 300  # more if the browser has kept the same row in view
    assert page.texts(".tile strong") == ["0.6000"]


def test_slices_that_differ_look_different(page, aggregator, start_ranks):
    ranks = start_ranks("job", 1)
    page.sign_in(aggregator.admin_token)
    sites = ["", '"a\\n"', "a", "a\0", "a\n", "a "]
    ranks.run(f"""
with muster.open("val", {{"m": "count(site, by=site)"}}) as out:
    out.push(site={sites!a})
out.result()""")
    page.expect_texts("#dataset .badge", "sealed")
    shown = ['""', r'"\"a\\n\""', "a", r'"a\u0000"', r'"a\n"', '"a "']
    assert page.each(".tile details th bdi", "it.textContent") == shown


def test_names_stay_text(page, aggregator, start_ranks):
    name = '<img src="x" onerror="alert(1)">&amp;#?=+%00/../' + "W" * 200
    labels = ["</h3><script>alert(2)</script>", "__proto__", "constructor", "${alert(4)}"]
    site = "<marquee>\u202egnp.exe"
    reason = '<a href="javascript:alert(3)">here</a>'
    metrics = dict.fromkeys(labels, "mean('<b>x</b>', by=site)") | {"<u>": "mean('<hr>')"}
    ranks = start_ranks("__proto__", 1)
    page.sign_in(aggregator.admin_token)
    ranks.run(f"""
with muster.open({name!r}, {metrics!a}) as out:
    out.push({{"id": [0], "<b>x</b>": [1.5], "<hr>": [np.nan], "site": [{site!a}]}})
out.result()
muster.open({name!r}).abort({reason!r})""")

    page.expect_words("#dataset .notice", reason)
    assert page.texts("#datasets .name") == ["Follow the job", name, name]
    page.find("#datasets li:last-child a").click()
    page.expect_texts("#dataset .badge", "sealed")
    assert page.texts("#dataset h2") == [f"__proto__ / {name}"]
    assert page.texts(".tile h3") == [*labels, "<u>"]
    assert page.texts(".tile strong") == ["1.500"] * 4
    assert page.each(".tile details th bdi", "it.textContent") == [site] * 4
    page.expect_words(".tile .problem", "<hr>")
    assert page.each("#page :is(script, b, u, hr, marquee, img, a:not([href^='#']))", "it.src") == [
        f"{aggregator.url}icon.svg"
    ]
    for width in (1360, 360):
        page.resize(width, 800)
        assert page.each("html", "it.scrollWidth - it.clientWidth") == [0]


def test_awkward_values_are_drawn(page, aggregator, start_ranks):
    ranks = start_ranks("train", 1)
    ranks.run("""
metrics = {
    "wild": "max(x)",
    "mean": "mean(id, ci=0.9)",
    "recalls": "recall(guess, label, average=none)",
    "matrix": "confusion_matrix(guess, label)",
    "huge": "confusion_matrix(guess, label, classes=600)",
}
label = np.arange(200) % 20
deep = {"NaN": np.nan, "all": np.zeros((2, 3))}
for step, x in enumerate([-1.7e308, 0.0, 5e-324, 1.7e308, np.inf], 2**63 - 5):
    if x == np.inf:
        metrics["mine"] = lambda table: {"rows": len(table), "deep": deep}
    with muster.open("val", metrics, step=step) as out:
        out.push(id=np.arange(200), x=x, label=label, guess=np.where(label == 13, 4, label))
    out.result()""")
    page.sign_in(aggregator.admin_token)

    page.expect_words("#metrics", f"of step {2**63 - 1} ")
    page.expect_texts(".tile header", "wild ∞", "mean 99.50", "recalls", "huge", "mine", "matrix")
    page.expect_words("#metrics", "3 values rows 200 deep.NaN NaN deep.all an array of 2 \u00d7 3")
    page.expect_words("#metrics", "13 predicted as 4: 10 (100.0%)")
    page.expect_words("#metrics", "too large for this page")
    page.expect_words("details[open]", "20 values 0 1 1 1")
    assert " to " in read_out(page, "mean over steps", Keys.END)
    assert "NaN" not in "".join(page.each(".plot", "it.innerHTML"))


def test_one_straggler_among_a_thousand_ranks(page, aggregator, start_ranks):
    process = start_ranks("large", 1, MUSTER_RING_SIZE="64k")
    process.run("outs = crowd(1024, lambda rank: 7 if rank == 1017 else 100 + rank % 9)")
    process.run("for out in outs[:600]: out.finish()")
    page.sign_in(aggregator.admin_token)

    page.expect_texts(".legend .key", "1 behind", "600 finished", "423 pushing")
    page.expect_words(STRAGGLER, "Rank 1017 on")
    assert page.texts(".rank-bars .rank")[:2] == ["rank 1017", "rank 603"]
    squares = page.each(".rank-squares i", "it.classList.contains('straggler')")
    assert (len(squares), squares.count(True), squares.index(True)) == (1024, 1, 1017)
    in_sight = "it.getBoundingClientRect().bottom < innerHeight"
    assert page.each("#dataset .straggler", in_sight) == [True] * 3  # its notice, square and bar

    page.find('[aria-label="Next workers"]').send_keys(Keys.ENTER)
    page.expect_words("#workers .pager", "17\u201332 of 1,024")
    assert page.texts("#workers td:first-child")[0] == "16"
    assert page.each(":focus", "it.ariaLabel") == ["Next workers"]

    page.resize(360, 800)
    assert page.each("html", "it.scrollWidth - it.clientWidth") == [0]
    light = page.each("body", "getComputedStyle(it).backgroundColor")
    page.prefer("dark")
    assert page.each("body", "getComputedStyle(it).backgroundColor") != light


def test_it_says_when_the_aggregator_is_away_and_then_recovers(page, aggregator, start_ranks):
    page.allowed_console_errors = [
        "net::ERR_CONNECTION_",
        "net::ERR_EMPTY_RESPONSE",
        "status of 503",
    ]
    ranks = start_ranks("train", 1)
    ranks.run('out = muster.open("val"); push(out, 100)')
    page.sign_in(aggregator.admin_token)
    page.expect_texts(".rank-bars .rows", "100")

    aggregator.kill()
    page.expect_texts("#status", "unreachable")
    page.expect_words("#banner", "The aggregator is not answering. What is shown is from")
    assert page.texts(".rank-bars .rows") == ["100"]

    aggregator.start()
    ranks.run("push(out, 50, first=100)")
    page.expect_texts(".rank-bars .rows", "150")
    page.expect_texts("#status, #banner", "live", "")
