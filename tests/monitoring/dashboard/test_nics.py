"""The aggregator's RDMA ports, from a mock of sysfs, and workers' ports."""

import re

from harness import ROOT, wait_until

# No link here is verbs, so this puts other values in the API's real answers: for the first worker,
# and for the aggregator's first port.
CHANGE_ANSWERS = """
const [changes] = arguments, realFetch = fetch;
window.fetch = async (...given) => {
  const answer = await (await realFetch(...given)).json();
  if (Array.isArray(answer.workers)) Object.assign(answer.workers[0], changes);
  if (answer.nics) {
    Object.assign(answer.nics[0], { received_bytes: 2048, links: 4, errors: 1 });
    answer.failovers += 3;
  }
  return Response.json(answer);
};
"""


def test_a_host_shows_nothing_of_rdma_until_it_has_a_port(page, aggregator, start_ranks, ports):
    start_ranks("default", 1).run('out = muster.open("val"); push(out, 10)')
    page.sign_in(aggregator.admin_token)
    page.expect_words("#workers", "Reconnects")
    for text in page.texts("#page")[0], aggregator.command("stats").stdout:
        assert "default" in text
        assert not re.search("NIC|GID|ailover|AILOVER", text)

    ports.set("mlx5_10", "4: ACTIVE")
    ports.set("mlx5_2", "1: DOWN")
    page.expect_texts("#nics dt", "mlx5_2:1 down", "mlx5_10:1 active")
    page.expect_words("#nics header", "0 failovers")
    for command in "stats", "top":
        text = " ".join(aggregator.command(command).stdout.split())
        assert "failovers 0" in text
        assert "ERRORS mlx5_2:1 down 0 0 B 0 mlx5_10:1 active 0 0 B 0" in text
    ports.set("mlx5_10", "1: DOWN")
    page.expect_texts("#nics .badge.bad", "down", "down")


def test_the_manual_lists_the_series_of_the_ports_that_may_be_used(serve, ports):
    for nic in "mlx5_0", "storage":
        ports.set(nic, "4: ACTIVE")
    server = serve(wrapper=ports.wrapper, MUSTER_NICS="^storage")
    listed = re.findall(r"`(muster_nic_\w+)`", (ROOT / "docs/monitoring.md").read_text())
    exposed = re.findall(r"^(muster_nic_\S+)", server.request("/metrics").text, re.M)
    assert exposed == [f'{name}{{nic="mlx5_0",port="1"}}' for name in listed] != []
    assert serve("--transports", "tcp", wrapper=ports.wrapper).api("totals")["nics"] == []


def test_a_workers_ports_are_shown_and_stay_text(page, aggregator, start_ranks, ports):
    nic, gid = '<img src="x" onerror="alert(1)">\u202e' + "W" * 28, '"><hr>'
    changes = {"nic": nic, "port": 2, "gid": gid, "failovers": 3}
    changes |= {"aggregator_nic": "<hr>", "aggregator_port": 1}
    ports.set("<hr>", "4: ACTIVE")
    wait_until(lambda: aggregator.api("totals")["nics"])
    start_ranks("default", 2).run('out = muster.open("val"); push(out, 10)')
    assert changes.keys() <= aggregator.api("workers")["workers"][0].keys()
    page.script(CHANGE_ANSWERS, changes)
    page.sign_in(aggregator.admin_token)

    page.expect_texts("#nics dl > div", "<hr>:1 active 2 KiB 4 links · 1 error")
    page.expect_words("#nics header", "3 failovers")
    wait_until(lambda: page.texts("#workers .nic"))
    cells = page.each("#workers tr > :nth-child(5)", "it.textContent")
    assert cells == ["NICs", f"{nic}:2 \u2192 <hr>:1", "\u2013"]
    assert page.each("#workers td:nth-child(5) .noted", "it.title") == [f"GID {gid}"]
    assert page.texts("#workers tr > :nth-last-child(2)") == ["Failovers", "3", "0"]
    assert page.each("#page :is(img, hr)", "it.src") == [f"{aggregator.url}icon.svg"]
    for width in (1360, 360):
        page.resize(width, 800)
        assert page.each("html", "it.scrollWidth - it.clientWidth") == [0]
