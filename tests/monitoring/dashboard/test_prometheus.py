import json
import os
import re
import subprocess
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from harness import DEADLINE_SECONDS, MUSTER, ROOT, wait_until, wait_until_equal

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
def start_prometheus(aggregator, tmp_path, request):
    """Runs a configuration beside the shipped rules and a token, but faster, and returns a function
    that asks its API."""

    def start(text):
        text = text.replace("15s", "500ms") + "global: {evaluation_interval: 500ms}\n"
        (tmp_path / "prometheus.yml").write_text(text)
        (tmp_path / "alerts.yml").write_text(RULES)
        (tmp_path / "muster-token").write_text(aggregator.token_for("--metrics") + "\n")
        promtool("check", "config", tmp_path / "prometheus.yml")
        log = tmp_path / "prometheus.log"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
        with log.open("w") as file:
            command = ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=tmp_path, stderr=file)
        request.addfinalizer(process.wait)
        request.addfinalizer(process.kill)
        wait_until(lambda: "Server is ready" in log.read_text() or process.poll() is not None)
        listening = wait_until(
            lambda: re.search(r'"Listening on".* address=(\S+)', log.read_text())
        )

        def ask(route, **parameters):
            url = f"http://{listening[1]}/api/v1/{route}?{urlencode(parameters)}"
            with urlopen(url, timeout=DEADLINE_SECONDS) as response:
                return json.load(response)["data"]

        return ask

    return start


@pytest.fixture
def prometheus(start_prometheus, aggregator):
    text = (CONFIGURATION / "prometheus.yml").read_text()
    return start_prometheus(text.replace("127.0.0.1:7118", aggregator.http_address))


def test_each_alert_is_tested_and_documented():
    promtool("test", "rules", CONFIGURATION / "alerts.test.yml")
    tests = (CONFIGURATION / "alerts.test.yml").read_text()
    assert list(dict.fromkeys(re.findall(r'alertname="(\w+)"', tests))) == ALERTS != []
    assert (
        re.findall(r"^\| `(Muster\w+)`", (ROOT / "docs/dashboard.md").read_text(), re.M) == ALERTS
    )


def test_rules_and_panels_work_on_a_running_job(prometheus, aggregator, start_ranks, ports):
    def values(query):
        return [float(series["value"][1]) for series in prometheus("query", query=query)["result"]]

    def rules():
        return prometheus("rules")["groups"][0]["rules"]

    ports.set("mlx5_0", "4: ACTIVE")
    ports.set('no "cable"\\', "1: DOWN")
    wait_until_equal(lambda: sorted(values("muster_nic_up")), [0, 1])
    ranks = start_ranks("train", 2)
    ranks.run('out = muster.open("val"); push(out, 100)')
    ranks[0].run("out.finish()")
    wait_until_equal(lambda: values("muster_rows_received_total"), [200])
    wait_until_equal(lambda: values("muster_straggler_wait_seconds > bool 0"), [1])
    ranks[1].run("push(out, 50, first=100)")
    wait_until(lambda: values("rate(muster_rows_received_total[1m]) > 0"))
    of_job = 'muster_job_rows_received_total{job="muster", muster_job="train"}'
    wait_until_equal(lambda: values(of_job), [250])
    promtool("check", "metrics", input=aggregator.request("/metrics", aggregator.admin_token).text)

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
    # MusterDown is pending until the first scrape, and MusterDiskFull depends on the machine.
    wait_until(lambda: set(alerts()) <= {"MusterDiskFull"})
    ranks[1].run('out.abort("out of memory")')
    alert = wait_until(lambda: alerts().get("MusterDatasetsFailed"))[0]
    assert alert["state"] == "firing"
    assert alert["annotations"]["summary"] == f"A dataset on {aggregator.http_address} has failed."

    ports.set("mlx5_0", "1: DOWN")
    (alert,) = wait_until(lambda: alerts().get("MusterNicDown"))
    summary = f"Port mlx5_0:1 of {aggregator.http_address} has gone down."
    assert alert["annotations"]["summary"] == summary


def test_a_pod_that_vanishes_is_down_under_the_podmonitors_labels(
    start_prometheus, aggregator, tmp_path
):
    def discover(*namespaces):
        """Stands in for Kubernetes' discovery, with a pod in each namespace."""
        pod = {"__meta_kubernetes_pod_name": "muster-0"}
        labels = [pod | {"__meta_kubernetes_namespace": name} for name in namespaces]
        pods = [{"targets": [aggregator.http_address], "labels": each} for each in labels]
        (tmp_path / "draft").write_text(json.dumps(pods))
        (tmp_path / "draft").replace(tmp_path / "pods.json")

    def instances(query):
        found = prometheus("query", query=query)["result"]
        return sorted(series["metric"].get("instance", "") for series in found)

    monitor = (ROOT / "deploy/kubernetes/monitoring/podmonitor.yaml").read_text()
    relabelings = monitor.split("relabelings:\n")[1].replace("Label", "_label")
    # The operator copies the secret, as the manual makes it, into the configuration unchanged.
    manual = (ROOT / "docs/deploying.md").read_text()
    (command,) = re.findall(r"muster-0 -- muster (token --metrics.*)\|\n", manual)
    secret = subprocess.check_output(
        ["sh", "-c", f'"$0" {command}', MUSTER],
        env={"PATH": os.environ["PATH"], "HOME": aggregator.directory},
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    discover("a", "b")
    prometheus = start_prometheus(f"""
rule_files: [alerts.yml]
scrape_configs:
  - job_name: podMonitor/a/muster/0
    scrape_interval: 15s
    authorization: {{credentials: {json.dumps(secret)}}}
    file_sd_configs: [{{files: [pods.json], refresh_interval: 1s}}]
    relabel_configs:
{relabelings}""")
    down = 'ALERTS{alertname="MusterDown"}'
    wait_until_equal(lambda: instances("up == 1"), ["a/muster-0", "b/muster-0"])
    wait_until_equal(lambda: instances(down), [])
    discover("b")
    wait_until_equal(lambda: instances(down), ["a/muster-0"])
    assert instances("up") == ["b/muster-0"]
