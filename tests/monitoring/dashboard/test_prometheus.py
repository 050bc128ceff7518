import json
import re
import subprocess
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from harness import DEADLINE_SECONDS, ROOT, wait_until, wait_until_equal

CONFIGURATION = ROOT / "deploy/prometheus"
RULES = (CONFIGURATION / "alerts.yml").read_text()
ALERTS = re.findall(r"- alert: (\w+)", RULES)
GRAFANA = json.loads((ROOT / "deploy/grafana/muster.json").read_text())


def promtool(*arguments, **options):
    done = subprocess.run(
        ["promtool", *arguments],
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def prometheus(aggregator, tmp_path, request):
    """Runs the shipped configuration, but faster, and returns a function that asks its API."""
    text = (CONFIGURATION / "prometheus.yml").read_text()
    text = text.replace("127.0.0.1:7118", aggregator.http_address).replace("15s", "500ms")
    text = text.replace("alerts.yml", str(CONFIGURATION / "alerts.yml"))
    (tmp_path / "prometheus.yml").write_text(text + "global: {evaluation_interval: 500ms}\n")
    log = tmp_path / "prometheus.log"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    with log.open("w") as file:
        command = ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"]
        process = subprocess.Popen(command, cwd=tmp_path, stderr=file)
    request.addfinalizer(process.wait)
    request.addfinalizer(process.kill)
    wait_until(lambda: "Server is ready" in log.read_text() or process.poll() is not None)
    address = wait_until(lambda: re.search(r'"Listening on".* address=(\S+)', log.read_text()))[1]

    def ask(route, **parameters):
        url = f"http://{address}/api/v1/{route}?{urlencode(parameters)}"
        with urlopen(url, timeout=DEADLINE_SECONDS) as response:
            return json.load(response)["data"]

    return ask


def test_each_alert_is_tested_and_documented():
    promtool("check", "config", CONFIGURATION / "prometheus.yml")
    promtool("test", "rules", CONFIGURATION / "alerts.test.yml")
    tests = (CONFIGURATION / "alerts.test.yml").read_text()
    assert re.findall(r'alertname="(\w+)"', tests) == ALERTS != []
    assert (
        re.findall(r"^\| `(Muster\w+)`", (ROOT / "docs/dashboard.md").read_text(), re.M) == ALERTS
    )


def test_rules_and_panels_work_on_a_running_job(prometheus, aggregator, start_ranks):
    def values(query):
        return [float(series["value"][1]) for series in prometheus("query", query=query)["result"]]

    def rules():
        return prometheus("rules")["groups"][0]["rules"]

    ranks = start_ranks("train", 2)
    ranks.run('out = muster.open("val"); push(out, 100)')
    ranks[0].run("out.finish()")
    wait_until_equal(lambda: values("muster_rows_received_total"), [200])
    wait_until_equal(lambda: values("muster_straggler_wait_seconds > bool 0"), [1])
    ranks[1].run("push(out, 50, first=100)")
    wait_until(lambda: values("rate(muster_rows_received_total[1m]) > 0"))
    with urlopen(f"{aggregator.url}metrics", timeout=DEADLINE_SECONDS) as response:
        promtool("check", "metrics", input=response.read().decode())

    queries = [target["expr"] for panel in GRAFANA["panels"] for target in panel["targets"]]
    variables = [variable["query"] for variable in GRAFANA["templating"]["list"]]
    expressions = [*queries, *variables, *(rule["query"] for rule in rules())]
    used = set(re.findall(r"\bmuster_\w+", " ".join(expressions)))
    assert len(used) > 20
    assert used - set(prometheus("label/__name__/values")) == set()
    assert values('up{job="muster"}') == [1]

    for panel in GRAFANA["panels"]:
        for target in panel["targets"]:
            assert panel["datasource"]["uid"] == target["datasource"]["uid"] == "${datasource}"
            query = target["expr"].replace("$instance", aggregator.http_address)
            found = prometheus("query", query=query.replace("$__rate_interval", "1m"))["result"]
            assert found, f"{query} finds nothing"
            for series in found:
                assert float(series["value"][1]) >= 0, query
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(
                    series["metric"]
                )

    def alerts():
        return {rule["name"]: rule["alerts"] for rule in rules() if rule["alerts"]}

    wait_until_equal(lambda: [rule["health"] for rule in rules()], ["ok"] * len(ALERTS))
    assert set(alerts()) <= {"MusterDiskFull"}  # which depends on the machine
    ranks[1].run('out.abort("out of memory")')
    alert = wait_until(lambda: alerts().get("MusterDatasetsFailed"))[0]
    assert alert["state"] == "firing"
    assert alert["annotations"]["summary"] == f"A dataset on {aggregator.http_address} has failed."
