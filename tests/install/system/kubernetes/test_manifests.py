import base64
import json
from pathlib import Path

from harness import DEADLINE_SECONDS

AGGREGATOR = "app.kubernetes.io/component=aggregator"
RANKS = "job-name=digits"


def selects(selector, resource):
    assert set(selector) <= {"matchLabels"}
    return selector.get("matchLabels", {}).items() <= resource["metadata"]["labels"].items()


def ports_open_to(cluster, pod):
    """The aggregator's ports that its NetworkPolicy opens to a pod. No network plugin runs here."""
    (policy,) = cluster.get("networkpolicies")
    (aggregator,) = cluster.pods(AGGREGATOR, 1)
    assert selects(policy["spec"]["podSelector"], aggregator)
    name = pod["metadata"]["namespace"]
    (namespace,) = cluster.get("namespaces", f"--field-selector=metadata.name={name}")

    def admits(source):
        if "namespaceSelector" in source:
            is_in_scope = selects(source["namespaceSelector"], namespace)
        else:
            is_in_scope = name == policy["metadata"]["namespace"]
        return is_in_scope and selects(source.get("podSelector", {}), pod)

    rules = [rule for rule in policy["spec"]["ingress"] if any(map(admits, rule["from"]))]
    return {port["port"] for rule in rules for port in rule["ports"]}


def scrape(cluster, aggregator):
    """Applies the PodMonitor as the manual says, and returns the /metrics that it describes."""
    sh = cluster.sh
    sh("kubectl", "create", "-f", Path(__file__).with_name("podmonitor_definition.yaml"))
    sh.wait_until(lambda: "podmonitors" in sh("kubectl", "api-resources"), "the definition")
    create = ["kubectl", "create", "secret", "generic", "muster-metrics-token"]
    made = aggregator.execute("muster", "token", "--metrics").replace("\n", "")
    sh(*create, "--from-file", "token=/dev/stdin", input=made)
    cluster.apply("monitoring")
    (monitor,) = cluster.get("podmonitors")
    assert selects(monitor["spec"]["selector"], aggregator.pod)
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    (port,) = (
        p["containerPort"] for p in aggregator.spec["ports"] if p["name"] == endpoint["port"]
    )
    credentials = endpoint["authorization"]["credentials"]
    (secret,) = cluster.get("secrets", f"--field-selector=metadata.name={credentials['name']}")
    token = base64.b64decode(secret["data"][credentials["key"]]).decode()
    url = f"http://127.0.0.1:{port}/metrics"
    return sh("curl", "--noproxy", "*", "-s", "--oauth2-bearer", token, url)


def test_the_sample_job_runs_against_the_statefulsets_pod(sh, cluster, container):
    cluster.make_namespace("plain", security="restricted")
    cluster.apply("base")
    (pod,) = cluster.pods(AGGREGATOR, 1)
    (service,) = cluster.get("services")
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    aggregator = container(pod).start()
    ports = {port["name"]: port["containerPort"] for port in aggregator.spec["ports"]}
    assert {port["targetPort"]: port["port"] for port in service["spec"]["ports"]} == ports
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost {service['metadata']['name']}\n")
    sh.wait_until(lambda: aggregator.passes("readinessProbe"), "the aggregator")
    assert aggregator.passes("livenessProbe")

    token = aggregator.execute("muster", "token", "digits")
    create = ["kubectl", "create", "secret", "generic", "digits-token"]
    sh(*create, "--from-file", "token=/dev/stdin", input=token)
    cluster.apply("example")
    ranks = [container(pod).start() for pod in cluster.pods(RANKS, 4)]
    assert ports_open_to(cluster, ranks[0].pod) == {ports["workers"]}
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert "797 rows, 3 duplicates removed" in "".join(rank.log.read_text() for rank in ranks)
    totals = json.loads(aggregator.execute("muster", "stats", "--json"))["totals"]
    assert totals["rows_received"] == 800
    assert totals["memory_budget_bytes"] == 2 << 30

    assert 'muster_job_rows_received_total{muster_job="digits"} 800\n' in scrape(
        cluster, aggregator
    )

    assert aggregator.stop() == 0
    aggregator.start()
    assert "accuracy" in ranks[0].execute("muster", "eval", "test")
    assert aggregator.stop() == 0


def test_another_namespace_reaches_only_the_port_that_it_is_labelled_for(sh, cluster):
    cluster.make_namespace("other", security="restricted")
    cluster.apply("example")
    pod = cluster.pods(RANKS, 4)[0]
    cluster.make_namespace("shared", security="restricted")
    cluster.apply("base")
    assert ports_open_to(cluster, pod) == set()
    sh("kubectl", "label", "namespace", "other", "muster/monitoring=true")
    assert ports_open_to(cluster, pod) == {7118}
    sh("kubectl", "label", "namespace", "other", "muster/monitoring-", "muster/workers=true")
    assert ports_open_to(cluster, pod) == {7117}


def pods_with_rdma(cluster, overlay):
    """Applies an overlay and its example, and returns their pods, which must each ask for a device.
    The ranks must find the aggregator by its Service, on whichever node it is."""
    cluster.apply(overlay)
    cluster.apply(f"example-{overlay}")
    aggregators, ranks = cluster.pods(AGGREGATOR, 1), cluster.pods(RANKS, 4)
    for pod in aggregators + ranks:
        (spec,) = pod["spec"]["containers"]
        assert set(spec["resources"]["limits"]) == {"memory", "rdma/hca"}
        assert spec["resources"]["requests"]["rdma/hca"] == "1"
        assert spec["image"].startswith("muster:")
        assert "nodeSelector" not in pod["spec"]
    (service,) = cluster.get("services")
    address = {"name": "MUSTER_ADDRESS", "value": f"{service['metadata']['name']}:7117"}
    assert address in ranks[0]["spec"]["containers"][0]["env"]
    return aggregators + ranks


def test_the_infiniband_overlays_add_a_device_and_stay_restricted(cluster):
    cluster.make_namespace("infiniband", security="restricted")
    pods = pods_with_rdma(cluster, "infiniband")
    assert ports_open_to(cluster, pods[-1]) == {7117}


def test_the_overlays_comment_attaches_a_second_network(cluster):
    cluster.make_namespace("attached", security="restricted")
    paths = cluster.manifests.glob("*infiniband/kustomization.yaml")
    texts = {path: path.read_text() for path in paths}
    for path, text in texts.items():
        path.write_text(text.replace("# metadata:", "metadata:"))
    try:
        for pod in pods_with_rdma(cluster, "infiniband"):
            assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "rdma-network"
    finally:
        for path, text in texts.items():
            path.write_text(text)


def test_the_rdma_overlays_give_pods_the_devices_and_the_hosts_network(cluster):
    cluster.make_namespace("rdma", security="privileged")
    for pod in pods_with_rdma(cluster, "rdma"):
        assert pod["spec"]["hostNetwork"]
        assert pod["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert cluster.get("networkpolicies") == []


def test_the_server_would_refuse_a_mistake(cluster):
    cluster.make_namespace("mistaken", security="restricted")
    assert "host namespaces" in cluster.apply("rdma", status=1)
    job = cluster.manifests / "example/job.yaml"
    text = job.read_text()
    job.write_text(text.replace("parallelism", "paralelism"))
    assert "paralelism" in cluster.apply("example", status=1)
    job.write_text(text)


def test_the_images_own_command_serves_and_its_tag_is_this_version(sh, cluster, image):
    user, group = image["USER"].split(":")
    run = ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
    environment = dict([image["ENV"].split("="), ("PATH", "/usr/bin")])
    log = Path("/run/image.log")
    process = sh.start(*run, *image["ENTRYPOINT"], *image["CMD"], env=environment, log=log)
    sh.wait_until(
        lambda: process.poll() is not None or "is serving" in log.read_text(), "its start"
    )
    process.terminate()
    assert process.wait(DEADLINE_SECONDS) == 0, log.read_text()

    tagged = ":".join(sh("/usr/bin/muster", "--version").split())
    for name in ["base", "example"]:
        assert f"image: {tagged}\n" in sh("kubectl", "kustomize", cluster.manifests / name)
