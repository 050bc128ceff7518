"""Test hosts: network namespaces on two bridges, which lie in a namespace of their own."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, wait_until

RANK = Path(__file__).parent / "rank.py"
# With names from a file one_process_values, no name server is ever asked.
ENTER = """
mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf &&
hostname "$1" && shift && exec "$@"
"""


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


class Process(subprocess.Popen):
    def __init__(self, command, environment, log):
        self._log = log
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            super().__init__(command, env=environment, bufsize=0, start_new_session=True, **pipes)

    @property
    def log(self):
        return self._log.read_text()

    def read_report(self):
        """Waits for the next line of JSON that the process prints."""
        assert select.select([self.stdout], [], [], DEADLINE_SECONDS)[0], self.log
        line = self.stdout.readline()
        assert line, self.log
        return json.loads(line)

    def resume(self):
        """Lets a paused rank.py go on."""
        self.stdin.write(b"\n")

    def output(self, status=0):
        """Waits for an exit with `status`, and returns what the process printed."""
        printed, _ = self.communicate(timeout=DEADLINE_SECONDS)
        assert self.returncode == status, self.log
        return printed.decode()


class Host:
    """eth0 is on 192.0.2.0/24 and 2001:db8::/64, and eth1 on 198.51.100.0/24."""

    def __init__(self, cluster, number, ipv4=True):
        self.cluster = cluster
        self.name = f"node{number}"
        self.address = f"192.0.2.{number}"
        self.address6 = f"2001:db8::{number}"
        self.second_address = f"198.51.100.{number}"
        self.namespace = own = cluster.add_namespace(self.name)
        ip(f"-n {own} link set lo up")
        for net, address in enumerate([self.address, self.second_address]):
            port = f"{self.name}-{net}"
            ip(f"-n {own} link add eth{net} type veth peer name {port} netns {cluster.switch}")
            ip(f"-n {cluster.switch} link set {port} master bridge{net} up")
            ip(f"-n {own} link set eth{net} up")
            if ipv4:
                ip(f"-n {own} address add {address}/24 dev eth{net}")
        ip(f"-n {own} address add {self.address6}/64 dev eth0 nodad")
        wait_until(lambda: self.run("ip", "-brief", "link").count(" UP ") == 2)

    def wrapper(self):
        """A command that executes its arguments on this host."""
        enter = ["ip", "netns", "exec", self.namespace, "unshare", "--mount", "--uts"]
        return [*enter, "sh", "-c", ENTER, self.cluster.directory, self.name]

    def start(self, *command, **variables):
        cluster = self.cluster
        log = cluster.directory / f"{len(cluster.processes)}.log"
        command = list(map(str, [*self.wrapper(), *command]))
        cluster.processes.append(Process(command, os.environ | variables, log))
        return cluster.processes[-1]

    def run(self, *command, **variables):
        return self.start(*command, **variables).output()

    def serve(self, listen=None, lease=60, transport=None):
        """Starts an Aggregator on this host. It offers only `transport`, if that is given."""
        listen = listen or f"{self.address}:7117"
        flags = "--lease", lease, "--transports", transport or "auto"
        aggregator = self.cluster.serve(*flags, listen=listen, http=False, wrapper=self.wrapper())
        self.cluster.aggregators.append(aggregator)
        return aggregator

    def rank(self, rank=0, ranks=1, *, pauses=False, **variables):
        """Starts rank.py on this host."""
        variables |= {"MUSTER_RANK": str(rank), "MUSTER_WORLD_SIZE": str(ranks)}
        return self.start(sys.executable, RANK, *["--pause"] * pauses, **variables)

    def listening(self):
        """The addresses at which this host accepts TCP connections."""
        return sorted(line.split()[3] for line in self.run("ss", "-Hltn").splitlines())

    def drop(self, match):
        """Drops the packets that arrive and match, and counts those that open a connection."""
        rules = f"{match} tcp flags == syn counter; {match} drop;"
        chain = f"chain in {{ type filter hook input priority 0; {rules} }}"
        self.run("nft", f"table inet faults {{ {chain}; }}")

    def dropped_connections(self):
        return int(re.search(r"counter packets (\d+)", self.run("nft", "list", "ruleset"))[1])

    def stop_dropping(self):
        self.run("nft", "flush", "ruleset")


class Cluster:
    script = RANK

    def __init__(self, directory, serve):
        self.serve = serve
        self.directory = directory
        self.aggregators = []
        self.processes = []
        self.namespaces = []
        self._prefix = f"muster-{uuid.uuid4().hex[:8]}"
        (directory / "hosts").write_text("127.0.0.1 localhost\n")
        (directory / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")

    def add_switch(self):
        self.switch = self.add_namespace("switch")
        for net in range(2):
            ip(f"-n {self.switch} link add bridge{net} up type bridge mcast_snooping 0")

    def add_namespace(self, name):
        ip(f"netns add {self._prefix}-{name}")
        self.namespaces.append(f"{self._prefix}-{name}")
        return self.namespaces[-1]

    def hosts(self, count, **options):
        return [Host(self, number, **options) for number in range(1, count + 1)]

    def add_name(self, name, address):
        """Makes a name resolve to an address, on every host."""
        with (self.directory / "hosts").open("a") as hosts:
            hosts.write(f"{address} {name}\n")

    def close(self):
        """Kills every process in the namespaces, and deletes them."""
        for aggregator in self.aggregators:
            aggregator.kill()
        for namespace in self.namespaces:
            for pid in subprocess.check_output(["ip", "netns", "pids", namespace]).split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            ip(f"netns delete {namespace}")
        for process in self.processes:
            with process:
                process.kill()


@pytest.fixture(scope="session", autouse=True)
def only_in_a_private_network():
    if not Path("/run/private-network").exists():
        pytest.exit("this would add namespaces to the machine; use `tests/run.sh hosts`", 2)


@pytest.fixture
def cluster(tmp_path, monkeypatch, serve, private_home):
    # Between these hosts, the choice of interface is Muster's own.
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    monkeypatch.delenv("UCX_NET_DEVICES")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with contextlib.closing(Cluster(tmp_path, serve)) as made:
        made.add_switch()
        yield made


@pytest.fixture(params=["tcp", "ucx"])
def transport(request):
    return request.param


@pytest.fixture(scope="session")
def one_process_values():
    """What one process gets, with an aggregator of its own."""
    printed = subprocess.check_output([sys.executable, RANK], timeout=DEADLINE_SECONDS)
    return json.loads(printed)["values"]
