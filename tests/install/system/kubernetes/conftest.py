"""Kubernetes with no nodes, and stand-ins for the engine and the kubelet that would be on one."""

import base64
import json
import os
import re
import secrets
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, ROOT

HOME = Path("/run/kubernetes")


class Cluster:
    """etcd, the API server, and the controllers that make pods, on the copy's own loopback."""

    def __init__(self, sh):
        self.sh = sh
        HOME.mkdir()
        token = secrets.token_hex()
        (HOME / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        sh("openssl", "genrsa", "-out", HOME / "key", "2048")
        self.start("etcd", "--data-dir=etcd")
        self.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--cert-dir=.",
            "--token-auth-file=tokens",
            "--service-account-issuer=test",
            "--service-account-key-file=key",
            "--service-account-signing-key-file=key",
        )
        os.environ["KUBECONFIG"] = str(HOME / "config")
        server = [
            "--server=https://127.0.0.1:6443",
            f"--certificate-authority={HOME}/apiserver.crt",
        ]
        sh.wait_until((HOME / "apiserver.crt").exists, "the API server's certificate")
        sh("kubectl", "config", "set-cluster", "test", *server, "--tls-server-name=kubernetes")
        sh("kubectl", "config", "set-credentials", "admin", f"--token={token}")
        sh("kubectl", "config", "set-context", "test", "--cluster=test", "--user=admin")
        sh("kubectl", "config", "use-context", "test")
        sh.wait_until(
            lambda: sh("kubectl", "get", "--raw=/readyz", status=None) == "ok", "the API server"
        )
        self.start(
            "kube-controller-manager",
            "--kubeconfig=config",
            "--controllers=serviceaccount,statefulset,job",
            "--leader-elect=false",
            "--secure-port=0",
        )
        self.manifests = shutil.copytree(ROOT / "deploy/kubernetes", HOME / "manifests")
        (self.manifests / "base/secret").write_text(secrets.token_hex() + "\n")

    def start(self, *command):
        self.sh.daemon(*command, cwd=HOME, log=HOME / f"{command[0]}.log")

    def make_namespace(self, name, security):
        labels = {f"pod-security.kubernetes.io/{mode}": security for mode in ["enforce", "warn"]}
        body = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": labels},
        }
        self.sh("kubectl", "create", "-f", "-", input=json.dumps(body))
        self.sh("kubectl", "config", "set-context", "--current", f"--namespace={name}")
        self.sh.wait_until(lambda: self.get("serviceaccounts"), "the namespace's account")

    def apply(self, name, **options):
        strictly = ["--server-side", "--validate=strict", "--warnings-as-errors"]
        return self.sh("kubectl", "apply", *strictly, "-k", self.manifests / name, **options)

    def get(self, *arguments):
        return json.loads(self.sh("kubectl", "get", *arguments, "-o", "json"))["items"]

    def pods(self, selector, count):
        def made():
            pods = self.get("pods", "-l", selector)
            return len(pods) == count and pods

        return self.sh.wait_until(made, f"the pods of {selector}")


def build_image(sh):
    """Follows the Dockerfile, and returns the image's settings. The copy of the machine serves as
    every stage's base, and the checkout, with its build, as the copy of the context."""
    Path("/etc/apt/nothing").mkdir()
    Path("/etc/apt/apt.conf.d/offline").write_text(
        'Dir::Etc::SourceList "/dev/null"; Dir::Etc::SourceParts "nothing";'
    )
    text = (ROOT / "deploy/kubernetes/Dockerfile").read_text().replace("\\\n", "")
    image = {}
    for verb, rest in re.findall(r"^([A-Z]+) (.+)", text, re.M):
        if verb == "FROM":
            image = {"WORKDIR": "/"}
        elif (verb, rest) == ("COPY", ". ."):
            os.symlink(ROOT, image["WORKDIR"])
        elif verb == "COPY":
            _, *sources, target = rest.split()
            os.makedirs(target)
            sh("cp", "-r", *(f"{s}/." if os.path.isdir(s) else s for s in sources), target)
        elif verb == "RUN":
            sh("sh", "-c", rest, cwd=image["WORKDIR"])
        else:
            assert verb in ["WORKDIR", "ENV", "USER", "EXPOSE", "ENTRYPOINT", "CMD"], verb
            image[verb] = json.loads(rest) if rest.startswith("[") else rest
    return image


class Container:
    """A pod's one container, as a kubelet would set it up."""

    def __init__(self, cluster, image, pod):
        self.sh, self.cluster, self.image, self.pod = cluster.sh, cluster, image, pod
        (self.spec,) = pod["spec"]["containers"]
        self.security = pod["spec"]["securityContext"]
        self.home = HOME / "pods" / pod["metadata"]["uid"]
        self.log = self.home / "log"
        self.environment = dict([image["ENV"].split("="), ("PATH", "/usr/sbin:/usr/bin")])
        self.environment |= {entry["name"]: self.value_of(entry) for entry in self.spec["env"]}
        for volume in pod["spec"]["volumes"]:
            self.make_volume(volume)

    def value_of(self, entry):
        match entry:
            case {"value": value}:
                return value
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                table, key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", path).groups()
                return self.pod["metadata"][table][key]
            case {"valueFrom": {"resourceFieldRef": {"resource": resource}}}:
                table, key = resource.split(".")
                return self.spec["resources"][table][key]

    def make_volume(self, volume):
        """Root owns it, and fsGroup has access. A secret's keys are links to links."""
        path = self.home / volume["name"]
        path.mkdir(parents=True)
        os.chown(path, 0, self.security["fsGroup"])
        path.chmod(0o2775)
        if "secret" in volume:
            named = f"--field-selector=metadata.name={volume['secret']['secretName']}"
            (secret,) = self.cluster.get("secrets", named)
            (path / "..today").mkdir()
            (path / "..data").symlink_to("..today")
            for key, value in secret["data"].items():
                (path / key).symlink_to(f"..data/{key}")
                (path / key).write_bytes(base64.b64decode(value))
                (path / key).chmod(volume["secret"]["defaultMode"] | 0o440)

    def wrap(self, command):
        number, unit = re.fullmatch(
            r"(\d+)([MG])i", self.spec["resources"]["limits"]["memory"]
        ).groups()
        limit = int(number) << {"M": 20, "G": 30}[unit]
        steps = ["mount -t tmpfs none /sys/fs/cgroup", f"echo {limit} >/sys/fs/cgroup/memory.max"]
        for mount in self.spec["volumeMounts"]:
            os.makedirs(mount["mountPath"], exist_ok=True)
            mode = "ro" if mount.get("readOnly") else "rw"
            steps.append(f"mount --bind -o {mode} {self.home / mount['name']} {mount['mountPath']}")
        assert self.spec["securityContext"]["readOnlyRootFilesystem"]
        steps.append("mount -o remount,bind,ro /")
        user = "--reuid={runAsUser} --regid={runAsGroup} --groups={fsGroup}".format(**self.security)
        steps.append(
            f"exec setpriv {user} --no-new-privs --bounding-set=-all {shlex.join(command)}"
        )
        return ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", "\n".join(steps)]

    def start(self):
        default = self.image["ENTRYPOINT"] + self.spec.get("args", self.image["CMD"])
        command = [
            re.sub(r"\$\((\w+)\)", lambda name: self.environment[name[1]], word)
            for word in self.spec.get("command", default)
        ]
        self.process = self.sh.start(
            *self.wrap(command), env=self.environment, cwd="/", log=self.log
        )
        return self

    def execute(self, *command):
        return self.sh(*self.wrap(command), env=self.environment, cwd="/")

    def passes(self, probe):
        assert self.process.poll() is None, self.log.read_text()
        request = self.spec[probe]["httpGet"]
        (port,) = (p["containerPort"] for p in self.spec["ports"] if p["name"] == request["port"])
        url = f"http://127.0.0.1:{port}{request['path']}"
        ask = ["curl", "--noproxy", "*", "-so", "/dev/null", "-w", "%{http_code}", url]
        return self.sh(*ask, status=None) == "200"

    def stop(self):
        """SIGTERM goes to the container's first process."""
        first = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        os.kill(int(first), signal.SIGTERM)
        return self.wait()

    def wait(self):
        status = self.process.wait(DEADLINE_SECONDS)
        print(self.log.read_text())
        return status


@pytest.fixture(scope="session")
def cluster(sh):
    return Cluster(sh)


@pytest.fixture(scope="session")
def image(sh):
    return build_image(sh)


@pytest.fixture
def container(cluster, image):
    return lambda pod: Container(cluster, image, pod)
